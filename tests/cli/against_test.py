"""`diff --against`, held to a transformer block that is computed here in plain Python, with faults planted in it."""

import json
import math
import random
import struct
import unittest
import xml.etree.ElementTree as ElementTree

from harness import CommandTest

TIME, WIDTH, HEADS = 6, 16, 2
DEPTH = WIDTH // HEADS
PACKED = {"F32": "f", "F16": "e"}


def matrix(seed, rows, scale=1.0):
    draw = random.Random(seed)
    return [[rounded(draw.gauss(0, scale)) for _ in range(WIDTH)] for _ in range(rows)]


def rounded(x, code="f"):
    return struct.unpack(code, struct.pack(code, x))[0]


def as_tf32(x):
    return struct.unpack("f", struct.pack("I", struct.unpack("I", struct.pack("f", x))[0] & 0xFFFFE000))[0]


def each(function, *tensors):
    if not isinstance(tensors[0], list):
        return function(*tensors)
    return [each(function, *parts) for parts in zip(*tensors, strict=True)]


def transposed(rows):
    return [list(column) for column in zip(*rows, strict=True)]


def flat(tensor):
    return [x for part in tensor for x in flat(part)] if isinstance(tensor, list) else [tensor]


def shape_of(tensor):
    return [len(tensor), *shape_of(tensor[0])] if isinstance(tensor, list) else []


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


X = matrix(0, TIME)
WEIGHTS = {name: matrix(name, WIDTH, 0.3) for name in ("wq", "wk", "wv", "wo", "up", "down")}
BIAS = matrix("bias", 1)[0]

BLOCK = {
    "inputs": {"x": {"shape": [1, TIME, WIDTH]}},
    "params": WEIGHTS | {"bias": BIAS},
    "nodes": {
        "norm": "layer_norm(x)",
        **{name: f"linear(norm, w{name})" for name in "qkv"},
        **{f"{n}h": f"transpose(reshape({n}, shape=[1, {TIME}, {HEADS}, -1]), perm=[0, 2, 1, 3])" for n in "qkv"},
        "qr": "rope(qh)",
        "kr": "rope(kh)",
        "attn": "attention(qr, kr, vh, causal=true)",
        "mixed": f"reshape(transpose(attn, perm=[0, 2, 1, 3]), shape=[1, {TIME}, -1])",
        "out": "linear(mixed, wo)",
        "sum": "x + out",
        "wide": "linear(sum, up, bias)",
        "act": "gelu(wide)",
        "y": "linear(act, down)",
    },
    "outputs": ["y"],
}


def other_runtime(fault=None, store=rounded, operand=float, weights=WEIGHTS):
    """The block's values, with no batch axis."""
    values = {"x": X}

    def keep(name, value):
        values[name] = each(store, value)
        return values[name]

    def linear(name, x, weight, bias=(0,) * WIDTH):
        w = transposed(weights[weight]) if fault == f"transposed {weight}" else weights[weight]
        w = each(lambda v: v * 1.001, w) if fault == f"nudged {weight}" else w
        w = matrix("stale", WIDTH, 0.3) if fault == f"stale {weight}" else w
        rows = each(operand, x)
        return keep(name, [[dot(row, each(operand, to)) + b for to, b in zip(w, bias, strict=True)] for row in rows])

    def normalised(row):
        centred = [v - sum(row) / WIDTH for v in row]
        return [v / math.sqrt(dot(centred, centred) / WIDTH + (1e-3 if fault == "eps" else 1e-5)) for v in centred]

    def turned(row, position):
        result = list(row)
        for i in range(DEPTH // 2):
            a, b = (2 * i, 2 * i + 1) if fault == "rope pairs" else (i, i + DEPTH // 2)
            angle = position * 10000 ** (-2 * i / DEPTH) * (-1 if fault == "rope halves" else 1)
            result[a] = row[a] * math.cos(angle) - row[b] * math.sin(angle)
            result[b] = row[b] * math.cos(angle) + row[a] * math.sin(angle)
        return result

    def attended(q, k, v):
        q, k = ([turned(row, t) for t, row in enumerate(rows)] for rows in (q, k))
        shares = [[math.exp(dot(q[t], key) / math.sqrt(DEPTH)) for key in k[: t + 1]] for t in range(TIME)]
        return [[dot(p, column[: len(p)]) / sum(p) for column in transposed(v)] for p in shares]

    def gelu(v):
        tanh = math.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))
        return v / 2 * (1 + (tanh if fault == "gelu" else math.erf(v / math.sqrt(2))))

    norm = keep("norm", [normalised(row) for row in X])
    qkv = [linear(name, norm, f"w{name}") for name in "qkv"]
    heads = [attended(*([row[h * DEPTH : (h + 1) * DEPTH] for row in part] for part in qkv)) for h in range(HEADS)]
    attn = keep("attn", heads)
    out = linear("out", [flat([head[t] for head in attn]) for t in range(TIME)], "wo")
    total = keep("sum", each(lambda a, b: a + b, X, out))
    wide = linear("wide", total, "up", [0] * WIDTH if fault == "bias" else BIAS)
    linear("y", keep("act", each(gelu, wide)), "down")
    return values


def disguised(values):
    """Under names that say nothing, in another order, and with some in other layouts."""
    values = values | {"act": transposed(values["act"])}
    values["v"] = [[row[h * DEPTH : (h + 1) * DEPTH] for row in values["v"]] for h in range(HEADS)]
    names = sorted(set(values) - {"x"}, key=lambda name: name[::-1])
    return {"x": X} | {f"t{i}": values[name] for i, name in enumerate(names)}


def only(values, *names):
    return {name: values[name] for name in ("x", *names)}


class AgainstTest(CommandTest):
    def save(self, values, dtype="F32", name="values.safetensors"):
        header, data = {}, b""
        for key, value in values.items():
            packed = struct.pack(f"<{len(flat(value))}{PACKED[dtype]}", *flat(value))
            header[key] = {"dtype": dtype, "shape": shape_of(value), "data_offsets": [len(data), len(data + packed)]}
            data += packed
        text = json.dumps(header).encode()
        (self.folder / name).write_bytes(struct.pack("<Q", len(text)) + text + data)
        return name

    def diff(self, against, *flags, graph=BLOCK, device="cpu", status=0):
        against = against if isinstance(against, str) else self.save(against)
        model = self.write("g.json", graph)
        return self.json("diff", model, "--against", against, "--device", device, *flags, status=status)

    def blamed(self, against, *flags, **options):
        fault = self.diff(against, *flags, status=1, **options)["fault"]
        return fault["node"], fault["cause"]


class Matching(AgainstTest):
    def test_every_device_agrees_by_name(self):
        for device in ("cpu", "ref", "vulkan"):
            found = self.diff(other_runtime(), device=device)
            self.assertEqual(
                (found["passed"], found["fault"], found["matched"], found["unmatched"]), (True, None, 10, [])
            )
            self.assertTrue(all(row["node"] == row["against"] and row["own_error"] < 1e-6 for row in found["ranking"]))

    def test_by_content_through_layouts_among_params_and_junk(self):
        found = self.diff(
            disguised(other_runtime()) | {"wq": WEIGHTS["wq"], "p": WEIGHTS["up"], "junk": matrix(9, TIME)}
        )
        self.assertEqual((found["matched"], found["unmatched"]), (10, ["junk"]))
        self.assertEqual({row["node"] for row in found["ranking"] if row["layout"] == "transposed"}, {"v", "act"})

    def test_names_as_other_tools_spell_them(self):
        found = self.diff({f"/{name.upper()}:0": value for name, value in other_runtime().items()})
        self.assertEqual({row["matched_by"] for row in found["ranking"]}, {"name"})

    def test_too_few_matches_is_an_error(self):
        for values in ({"x": X}, {"x": X, "a": matrix(8, TIME), "b": matrix(9, TIME)}, only(other_runtime(), "norm")):
            self.assertIn("too few values match", str(self.diff(values, status=2)["error"]))

    def test_an_input_that_is_not_theirs_is_named(self):
        given = self.save({"x": [matrix(7, TIME)]}, name="x.safetensors")
        self.assertEqual(self.diff(other_runtime(), "--input", given, status=1)["fault"]["kind"], "input")

    def test_an_output_must_be_in_order(self):
        graph = {"inputs": {"x": {"shape": [WIDTH, WIDTH]}}, "nodes": {"y": "x * 2"}, "outputs": ["y"]}
        x = WEIGHTS["up"]
        self.assertEqual(self.blamed({"x": x, "y": transposed(each(lambda v: 2 * v, x))}, graph=graph)[0], "y")


class Faults(AgainstTest):
    CAUSES = {
        "eps": ("norm", "eps"),
        "gelu": ("act", "gelu"),
        "transposed wq": ("q", "transposed_weight"),
        "transposed up": ("wide", "transposed_weight"),
        "rope pairs": ("qr", "rope"),
        "rope halves": ("qr", "rope"),
        "bias": ("wide", "bias"),
    }

    def test_node_and_cause_however_the_values_come(self):
        for fault, expected in self.CAUSES.items():
            values = other_runtime(fault)
            for form, dump in {"named": values, "disguised": disguised(values), "output": only(values, "y")}.items():
                with self.subTest(fault=fault, form=form):
                    self.assertEqual(self.blamed(dump), expected)

    def test_own_error_is_made_and_total_error_is_inherited(self):
        found = self.diff(other_runtime("eps"), status=1)
        first, *rest = found["ranking"]
        self.assertEqual((first["node"], found["fault"]["op"]), ("norm", "layer_norm"))
        self.assertIn("0.001", found["fault"]["explanation"])
        self.assertTrue(all(row["own_error"] < 1e-6 < 1e-4 < row["total_error"] for row in rest))

    def test_a_value_that_is_nothing_like_ours_is_matched_by_its_effect(self):
        for weight, node in {"wk": "k", "wo": "out", "down": "y"}.items():
            self.assertEqual(self.blamed(disguised(other_runtime(f"stale {weight}"))), (node, None))

    def test_an_unusual_fault_is_narrowed(self):
        fault = self.diff(only(other_runtime("stale up"), "sum", "y"), status=1)["fault"]
        self.assertEqual((fault["after"], fault["nodes"]), (["sum"], ["wide", "act", "y"]))

    def test_their_params_explain_it(self):
        self.assertEqual(
            self.blamed(other_runtime("stale up") | {"up": matrix("stale", WIDTH, 0.3)}), ("wide", "param")
        )

    def test_another_padding(self):
        image, kernel = matrix(1, WIDTH), [row[:3] for row in matrix(2, 3)]
        graph = {
            "inputs": {"x": {"shape": [1, 1, WIDTH, WIDTH]}},
            "params": {"w": [[kernel]]},
            "nodes": {"y": "conv2d(x, w, padding=1)"},
            "outputs": ["y"],
        }

        def convolved(rows):
            spots = range(len(rows) - 2)
            return [[dot(flat([r[j : j + 3] for r in rows[i : i + 3]]), flat(kernel)) for j in spots] for i in spots]

        repeated = [[row[0], *row, row[-1]] for row in [image[0], *image, image[-1]]]
        for rows, kind in ((repeated, "wrong_node"), (image, "shape")):
            fault = self.diff({"x": image, "y": convolved(rows)}, graph=graph, status=1)["fault"]
            self.assertEqual((fault["kind"], fault["node"], fault["cause"]), (kind, "y", "padding"))


class Rounding(AgainstTest):
    def test_f16_passes_however_it_is_stored_and_hides_no_fault(self):
        def half(v):
            return rounded(v, "e")

        for dtype in PACKED:
            self.diff(self.save(disguised(other_runtime(store=half, operand=half)), dtype))
        self.assertEqual(self.blamed(other_runtime("rope halves", store=half, operand=half)), ("qr", "rope"))

    def test_tf32_passes_and_hides_no_fault(self):
        values = other_runtime(operand=as_tf32)
        self.assertIn("TF32", self.diff(values)["notes"][0])
        self.diff(only(values, "y"))
        self.assertEqual(self.blamed(other_runtime("gelu", operand=as_tf32)), ("act", "gelu"))

    def test_one_product_that_is_a_little_off_is_not_tf32(self):
        self.assertEqual(self.blamed(other_runtime("nudged wo")), ("out", "scale"))

    def test_a_sum_of_a_few_params_may_cancel(self):
        w = [rounded(v) for v in (0.7, 0.9, -0.8, -0.79)]
        graph = {"params": {"w": w}, "nodes": {"h": "sin(w)", "y": "sum(h)"}, "outputs": ["y"]}
        self.diff({"h": each(math.sin, w), "y": sum(each(math.sin, w))}, graph=graph)

    def test_a_given_tolerance_decides(self):
        self.diff(other_runtime("gelu"), "--rtol", 0.1)
        self.assertIsNone(self.diff(other_runtime(operand=as_tf32), "--rtol", 1e-6, status=1)["fault"])


def graph_of(x, nodes, outputs=("y",), dtype="f32"):
    return {"inputs": {"x": {"data": x, "dtype": dtype}}, "nodes": nodes, "outputs": list(outputs)}


class HiddenFaults(AgainstTest):
    """Those that a root mean square of the finite elements does not show."""

    def fault_kind(self, expression, x, y):
        return self.diff({"y": y}, graph=graph_of(x, {"y": expression}), status=1)["fault"]["kind"]

    def test_a_large_negative_number_is_no_mask(self):
        self.assertEqual(self.fault_kind("x * -1000", [250.0], [-5e5]), "wrong_node")
        self.assertEqual(self.fault_kind("x * -1000", [250.0], [-math.inf]), "not_finite")
        self.assertEqual(self.fault_kind("x * -1000", [100.0], [-0.98e5]), "wrong_node")

    def test_infinities_and_nan_must_be_alike(self):
        for theirs in (math.nan, -math.inf):
            self.assertEqual(self.fault_kind("1 / x", [0.0, 2.0], [theirs, 0.5]), "not_finite")
        self.diff({"y": [math.inf, 0.5]}, graph=graph_of([0.0, 2.0], {"y": "1 / x"}))
        self.assertEqual(self.fault_kind("1 / x", [0.0, 0.0], [math.inf, math.inf]), "nothing_compared")

    def test_beside_a_mask(self):
        def values(scale, mask):
            scores = [[rounded(v * scale + (mask if j > i else 0)) for j, v in enumerate(X[i])] for i in range(TIME)]
            shares = each(math.exp, scores)
            return {"scores": scores, "y": [[v / sum(row) for v in row] for row in shares]}

        graph = graph_of(X, {"scores": "x * 0.25 + mask", "y": "softmax(scores)"})
        graph["constants"] = {"mask": values(0, -1e4)["scores"]}
        for mask in (-1e4, -1e9, -math.inf):
            self.diff(values(0.25, mask), graph=graph)
            self.assertEqual(self.blamed(values(0.255, mask), graph=graph)[1], "constant")

    def test_one_element_among_many(self):
        x = matrix(0, 1024)
        y = each(math.tanh, x)
        self.diff(self.save({"y": y}, "F16"), graph=graph_of(x, {"y": "tanh(x)"}))
        y[5][5] += 0.05
        self.assertEqual(self.blamed(self.save({"y": y}, "F16"), graph=graph_of(x, {"y": "tanh(x)"}))[0], "y")

    def test_the_ends_of_wide_types(self):
        for x, dtype, theirs in (([1e-200] * 4, "f64", "x * 2.01"), ([2**60] * 4, "i64", "x * 2 + 1")):
            other = self.write("other.json", graph_of(x, {"y": theirs}, dtype=dtype))
            self.assertEqual(self.blamed(other, graph=graph_of(x, {"y": "x * 2"}, dtype=dtype)), ("y", None))


class Results(AgainstTest):
    """Our output is held to their result, though the names differ and an inner value is more like it."""

    def model(self, **last):
        nodes = {"h": "tanh(x)", "z": "h @ x"} | last
        return graph_of(WEIGHTS["up"], nodes, outputs=list(nodes)[-1:])

    def test_a_last_node_that_one_side_lacks(self):
        short, long = self.model(y="z * 2"), self.model(scores="z * 2", p="softmax(scores)")
        self.assertEqual(self.blamed(self.write("other.json", short), graph=long), ("p", "last_node"))
        self.assertEqual(self.blamed(self.write("other.json", long), graph=short), ("y", "last_node"))

    def test_a_captured_result(self):
        values = other_runtime()
        y = values.pop("y")
        self.diff(values | {"output": y})
        self.assertEqual(self.blamed(values | {"last": y, "output": each(math.tanh, y)}), ("y", "last_node"))
        self.assertEqual(self.diff(values | {"output": y[1:]}, status=1)["fault"]["kind"], "shape")

    def test_another_order(self):
        other = self.write("other.json", self.model(out="transpose(z * 2)"))
        self.diff(other, graph=self.model(y="z * 2"), status=1)

    def test_a_pass_names_an_output_that_it_did_not_check(self):
        values = self.save(only(other_runtime(), "sum", "act"))
        text = self.gradc("diff", self.write("g.json", BLOCK), "--against", values, "--device", "cpu").stdout
        self.assertIn("nothing checks the output 'y'", text.splitlines()[-1])


def network(dtype="f32", gain=1, step=None):
    def weight(name):
        return WEIGHTS[name] if step is None else each(lambda v: round(v / step[name]) * step[name], WEIGHTS[name])

    return {
        "inputs": {"x": {"shape": [TIME, WIDTH], "data": X, "dtype": dtype}},
        "params": {name: {"data": weight(name), "dtype": dtype} for name in ("up", "wo", "down")},
        "nodes": {
            "a": "linear(x, up)",
            "loud": f"a * {gain}",
            "b": "linear(loud, wo)",
            "c": "tanh(b)",
            "y": "linear(c, down)",
            "loss": "sum(y * y)",
        },
        "outputs": ["y"],
        "loss": "loss",
    }


class Models(AgainstTest):
    def test_f16_against_f32_in_both_directions(self):
        for ours, theirs in (("f16", "f32"), ("f32", "f16")):
            self.diff(self.write("other.json", network(theirs)), "--grad", graph=network(ours))
            found = self.diff(self.write("other.json", network(theirs, 5e4)), graph=network(ours, 5e4), status=1)
            self.assertEqual((found["fault"]["kind"], found["fault"]["node"]), ("overflow", "loud"))
            self.assertEqual([row["node"] for row in found["ranking"] if row["verdict"] == "overflow"], ["loud"])

    def test_a_node_draws_the_same_random_numbers_each_time(self):
        graph = graph_of(X, {"h": "tanh(x)", "kept": "dropout(h, p=0.5)", "y": "exp(kept)"})
        for device in ("cpu", "vulkan"):
            found = self.diff(self.write("other.json", graph), "--training", graph=graph, device=device)
            self.assertTrue(found["results"]["y"]["passed"])

    def test_the_ranking_of_a_quantised_model(self):
        graph = network()
        graph["constants"] = {"zero": {"data": 0, "dtype": "i8"}}
        for name, scale in {"up": 0.01, "wo": 0.1, "down": 0.02}.items():
            graph["constants"][f"{name}_scale"] = scale
            levels = f"onnx.QuantizeLinear({name}, {name}_scale, zero)"
            graph["nodes"] = {key: text.replace(f", {name})", f", {name}8)") for key, text in graph["nodes"].items()}
            graph["nodes"][f"{name}8"] = f"onnx.DequantizeLinear({levels}, {name}_scale, zero)"
        for ours, theirs in ((graph, network()), (network(), graph)):
            found = self.diff(self.write("other.json", theirs), graph=ours, status=1)
            self.assertEqual([row["node"] for row in found["ranking"][:3]], ["b", "y", "a"])
            self.assertEqual((found["fault"]["kind"], found["fault"]["node"]), ("quantisation", "b"))
            self.diff("other.json", "--rtol", 0.9, graph=ours)


class Gradients(AgainstTest):
    def values(self, slope=lambda c: 1 - c * c):
        def times(a, b):
            return [[dot(row, column) for column in transposed(b)] for row in a]

        up, wo, down = (WEIGHTS[name] for name in ("up", "wo", "down"))
        a = times(X, transposed(up))
        c = each(math.tanh, times(a, transposed(wo)))
        y = times(c, transposed(down))
        dy = each(lambda v: 2 * v, y)
        dc = times(dy, down)
        db = each(lambda d, v: d * slope(v), dc, c)
        gradients = {"y": dy, "c": dc, "b": db, "down": times(transposed(dy), c), "wo": times(transposed(db), a)}
        gradients["up"] = times(transposed(times(db, wo)), X)
        return {"a": a, "c": c, "y": y} | {f"grad.{name}": value for name, value in gradients.items()}

    def test_from_the_loss_or_from_their_gradient_of_the_output(self):
        for graph in (network(), {key: value for key, value in network().items() if key != "loss"}):
            found = self.diff(self.values(), graph=graph)
            self.assertLessEqual({"grad.up", "grad.wo", "grad.down"}, {row["node"] for row in found["ranking"]})
            fault = self.diff(self.values(slope=lambda c: 1 - abs(c)), graph=graph, status=1)["fault"]
            self.assertEqual((fault["node"], fault["pass"]), ("c", "backward"))

    def test_a_wrong_gradient_under_another_name_is_said_to_be_unchecked(self):
        values = self.values()
        del values["grad.up"]
        found = self.diff(values | {"grad.fc.weight": matrix("wrong", WIDTH)}, graph=network())
        self.assertEqual((found["unchecked_outputs"], found["unmatched"]), (["loss", "grad.up"], ["grad.fc.weight"]))

    def test_a_gradient_that_is_a_node(self):
        graph = graph_of(X, {"h": "tanh(x)", "total": "sum(h * h)", "y": "grad(total, x)"})
        values = {"h": each(math.tanh, X), "y": each(lambda v: 2 * math.tanh(v) / math.cosh(v) ** 2, X)}
        self.diff(values, graph=graph)
        self.assertEqual(self.blamed(values | {"y": each(lambda v: 2 * v, values["y"])}, graph=graph), ("y", "scale"))

    def test_grad_needs_some(self):
        found = self.diff({"y": self.values()["y"]}, "--grad", graph=network(), status=2)
        self.assertIn("holds no gradients", str(found["error"]))


class Reports(AgainstTest):
    def test_the_page_plots_each_value_and_keeps_names_as_text(self):
        values = other_runtime("eps")
        values["<script>"] = values.pop("act")
        self.diff(values, "--report", "r.html", "--junit", "j.xml", status=1)
        page = (self.folder / "r.html").read_text()
        self.assertNotIn("<script", page)
        plot = ElementTree.fromstring(page[page.index("<svg") : page.index("</svg>") + len("</svg>")])
        heights = {float(mark.find("circle").get("cy")): mark.get("class") for mark in plot.iter("g")}
        self.assertEqual(heights[min(heights)], "wrong")
        self.assertEqual(len(plot.find("polyline").get("points").split()), 10)
        self.assertIn("'norm'", ElementTree.parse(self.folder / "j.xml").find(".//failure").get("message"))

    def test_bad_usage(self):
        values = self.save(other_runtime())
        for flags in (["--report", values], ["--devices", "ref,cpu"], ["--repeat", 2]):
            self.gradc("diff", self.write("g.json", BLOCK), "--against", values, *flags, status=2)
        self.assertIn("missing.npz", self.gradc("diff", "g.json", "--against", "missing.npz", status=2).stderr)
        self.assertIn("--devices", self.gradc("diff", "g.json", "--device", "cpu", status=2).stderr)


if __name__ == "__main__":
    unittest.main()
