"""--loss, --train-only and adapters, against closed forms and against graphs that spell out the same."""

import array
import json
import math
import random
import struct

import gguf_files
from training_harness import CLASSIFIER, TrainingTest

DEVICES = ("cpu", "ref", "vulkan")


def matrix(rows, columns, seed):
    draw = random.Random(seed)
    return [[draw.randrange(-8, 9) / 8 for _ in range(columns)] for _ in range(rows)]


def transposed(a):
    return [list(column) for column in zip(*a, strict=True)]


def times(a, b):
    return [[sum(x * y for x, y in zip(row, column, strict=True)) for column in transposed(b)] for row in a]


def plus(a, b, scale=1):
    return [[x + scale * y for x, y in zip(*rows, strict=True)] for rows in zip(a, b, strict=True)]


def flat(a):
    return [number for row in a for number in row]


def rows_of(numbers, width):
    return [numbers[i : i + width] for i in range(0, len(numbers), width)]


W, X, Y = matrix(3, 4, "w"), matrix(5, 4, "x"), matrix(5, 3, "y")
LINEAR = {
    "inputs": {"x": {"shape": ["batch", 4]}},
    "params": {"w": W, "b": [0, 0, 0]},
    "nodes": {"y": "linear(x, w, b)"},
    "outputs": ["y"],
}


class TuningTest(TrainingTest):
    def setUp(self):
        super().setUp()
        self.write("linear.json", LINEAR)
        self.inputs = [f"--input=x={self.npy('small.npy', flat(X), (5, 4))}"]
        self.fit = ["linear.json", "--loss=mse:y", *self.inputs, f"--input=labels={self.npy('y.npy', flat(Y), (5, 3))}"]

    def header(self, name):
        (size,) = struct.unpack_from("<Q", self.bytes(name))
        return json.loads(self.bytes(name)[8 : 8 + size])

    def tensors(self, name, matrices, **metadata):
        header, data = {"__metadata__": {"gradc.adapters": json.dumps(metadata)}} if metadata else {}, b""
        for key, rows in matrices.items():
            start, data = len(data), data + array.array("f", flat(rows)).tobytes()
            header[key] = {"dtype": "F32", "shape": [len(rows), len(rows[0])], "data_offsets": [start, len(data)]}
        text = json.dumps(header).encode()
        (self.folder / name).write_bytes(struct.pack("<Q", len(text)) + text + data)
        return name

    def output(self, name, *args, device="cpu"):
        return self.json(*args, f"--device={device}")["outputs"][name]["data"]

    def assert_close(self, got, want):
        self.assertEqual(len(got), len(want))
        for one, other in zip(got, want, strict=True):
            self.assertAlmostEqual(one, other, delta=2e-5 * max(1, abs(other)))


class Losses(TuningTest):
    def test_each_has_its_closed_form(self):
        y = times(X, transposed(W))
        pairs = list(zip(flat(y), flat(Y), strict=True))
        wanted = {
            "mse": [(a - b) ** 2 for a, b in pairs],
            "huber": [(a - b) ** 2 / 2 if abs(a - b) < 1 else abs(a - b) - 0.5 for a, b in pairs],
            "bce_with_logits": [math.log1p(math.exp(a)) - a * b for a, b in pairs],
        }
        for op, terms in wanted.items():
            (epoch,) = self.train("linear.json", f"--loss={op}", *self.fit[2:])
            self.assert_close([epoch["loss"]], [sum(terms) / len(terms)])

    def test_ignored_labels_count_in_neither_the_loss_nor_the_accuracy(self):
        y, labels = times(X, transposed(W)), [0, 2, -100, 1, 1]
        counted = [(row, label) for row, label in zip(y, labels, strict=True) if label >= 0]
        data = [*self.inputs, f"--input=labels={self.npy('l.npy', labels, code='q')}", "--batch-size=2", "--lr=0"]
        (epoch,) = self.train("linear.json", "--loss=cross_entropy:y", *data)
        loss = sum(math.log(sum(map(math.exp, row))) - row[label] for row, label in counted) / 4
        right = sum(row.index(max(row)) == label for row, label in counted)
        self.assert_close([epoch["loss"], epoch["metrics"]["accuracy"]], [loss, right / 4])

    def test_it_trains_as_the_same_loss_in_the_graph_does(self):
        nodes = {name: CLASSIFIER["nodes"][name] for name in ("h", "n", "d", "logits")}
        bare = CLASSIFIER | {"inputs": {"x": CLASSIFIER["inputs"]["x"]}, "nodes": nodes, "outputs": ["logits"]}
        del bare["loss"]
        self.assertIn("--loss OP:OUTPUT", self.error(self.write("bare.json", bare), self.data[0]))
        self.train("g.json", *self.data, "--save=own.safetensors")
        for graph in ("bare.json", "g.json"):
            self.train(graph, "--loss=cross_entropy:logits", *self.data, "--save=added.safetensors")
            self.assertEqual(self.bytes("added.safetensors"), self.bytes("own.safetensors"))

    def test_labels_follow_the_dimensions_of_the_output(self):
        nodes = {"y": "x * w", "half": "slice(y, axis=1, step=2)"}
        self.write("t.json", {"inputs": {"x": {"shape": ["rows", "time"]}}, "params": {"w": 1}, "nodes": nodes})
        for output, width in (("y", 4), ("half", 2)):
            labels = f"--input=labels={self.npy('l.npy', [0] * 5 * width, (5, width))}"
            (epoch,) = self.train("t.json", f"--loss=mse:{output}", *self.inputs, labels)
            self.assert_close([epoch["loss"]], [sum(x * x for x in flat(X)[:: 4 // width]) / 5 / width])
        # A column would broadcast.
        column = f"--input=labels={self.npy('l.npy', [0] * 5, (5, 1))}"
        self.assertIn("labels", self.error("t.json", "--loss=mse:y", *self.inputs, column))

    def test_mistakes(self):
        for loss, cause in (("mes:y", "did you mean 'mse'"), ("mse:z", "unknown name 'z'"), ("next_token", "tokens")):
            self.assertIn(cause, self.error("linear.json", f"--loss={loss}", *self.inputs))
        self.assertIn("--input labels=FILE", self.error(*self.fit[:3]))


class TrainOnly(TuningTest):
    def test_it_is_the_reverse_of_freeze(self):
        self.train(*self.fit, "--train-only=b", "--save=only.safetensors", "--checkpoint=c.safetensors")
        self.train(*self.fit, "--freeze=w", "--save=frozen.safetensors")
        self.assertEqual(self.bytes("only.safetensors"), self.bytes("frozen.safetensors"))
        self.assertEqual(self.saved("only.safetensors")["w"], flat(W))
        self.assertNotEqual(self.saved("only.safetensors")["b"], [0, 0, 0])
        self.assertEqual([name for name in self.header("c.safetensors") if name.endswith("/w")], [])

    def test_a_pattern_must_match(self):
        self.assertIn("no param matches 'c*'", self.error(*self.fit, "--train-only=c*"))
        self.assertIn("no param matches 'c*'", self.error(*self.fit, "--train-only=c*", "--lora=1"))


class Adapters(TuningTest):
    def test_sgd_follows_its_closed_form(self):
        flags = [*self.fit, "--lora=2", "--lora-alpha=6", "--optimizer=sgd", "--lr=0.1", "--save=a.safetensors"]
        self.train(*flags, "--epochs=0")
        a, b = rows_of(self.saved("a.safetensors")["w.lora_a"], 4), [[0, 0]] * 3
        self.assertTrue(0.25 < max(map(abs, flat(a))) <= 0.5)
        for _ in range(3):
            error = plus(times(X, transposed(plus(W, times(b, a), 3))), Y, -1)
            slope, rate = times(transposed(error), X), -0.1 * 3 * 2 / 15
            a, b = plus(a, times(transposed(b), slope), rate), plus(b, times(slope, transposed(a)), rate)
        for device in DEVICES:
            self.train(*flags, "--epochs=3", device=device)
            saved = self.saved("a.safetensors")
            self.assertEqual(list(saved), ["w.lora_a", "w.lora_b"])
            self.assert_close(saved["w.lora_a"] + saved["w.lora_b"], flat(a) + flat(b))
        merged = plus(W, times(b, a), 3)
        for command in ("run", "predict"):
            got = self.output("y", command, "linear.json", *self.inputs, "--params=a.safetensors")
            self.assert_close(got, flat(times(X, transposed(merged))))
        self.gradc("diff", "linear.json", *self.inputs, "--params=a.safetensors", "--devices=cpu,ref")
        merge = ["merge", "linear.json", "--params=a.safetensors", "--out=m.safetensors"]
        self.gradc(*merge)
        self.assertEqual(list(self.saved("m.safetensors")), ["w", "b"])
        self.assert_close(self.saved("m.safetensors")["w"], flat(merged))
        self.assertIn("--overwrite", self.gradc(*merge, status=2).stderr)
        self.gradc(*merge[:3], "--out=a.safetensors", "--overwrite", status=2)

    def test_every_reader_sees_the_adapted_matrix(self):
        w, a, b = matrix(4, 4, 1), matrix(2, 4, 2), matrix(4, 2, 3)
        self.tensors("a.safetensors", {"w.lora_a": a, "w.lora_b": b}, alpha=1)
        blocks = {
            "step": {"args": ["h"], "nodes": {"next": "tanh(linear(h, w))"}, "outputs": ["next"]},
            "outer": {"args": ["w2"], "nodes": {"next": "scan(w2, body=step, steps=2)"}, "outputs": ["next"]},
            "shadow": {"args": ["w"], "nodes": {"next": "w * 2"}, "outputs": ["next"]},
        }
        # With whether the first product reads it as [in, out].
        readers = {
            "linear(x, w)": False,
            "x @ w": True,
            "x @ transpose(w)": False,
            "linear(x, transpose(w))": True,
            "w @ transpose(x)": False,
            "linear(x, w) @ w + sum(w) + take(w, [3, 1, 0, 0, 2])": False,
            "take(w, [1], axis=1)": False,
            "linear(w, w)": False,
            "einsum(x, w, equation='bi,oi->bo')": False,
            "linear(cast(x, dtype=f64), cast(w, dtype=f64))": False,
            "scan(x, body=outer, steps=2)": False,
            "linear(scan(x, body=shadow, steps=2), w)": False,
            "scan(w, body=step, steps=1)": False,
        }
        for reader, is_flipped in readers.items():
            with self.subTest(reader):
                change = transposed(times(b, a)) if is_flipped else times(b, a)
                graph = {"inputs": {"x": X}, "blocks": blocks, "nodes": {"y": reader}, "outputs": ["y"]}
                self.write("base.json", graph | {"params": {"w": w}})
                self.write("merged.json", graph | {"params": {"w": plus(w, change, 0.5)}})
                got = self.output("y", "run", "base.json", "--params=a.safetensors")
                self.assert_close(got, self.output("y", "run", "merged.json"))

    def test_state_that_copies_a_matrix_gets_the_adapted_one(self):
        a, b = matrix(2, 4, 2), matrix(3, 2, 3)
        self.tensors("a.safetensors", {"w.lora_a": a, "w.lora_b": b})
        self.write("g.json", LINEAR | {"state": {"copy": {"shape": [3, 4], "data": 0, "next": "w"}}})
        steps = '{}\n{"outputs": ["copy"]}\n'
        flags = ["g.json", *self.inputs, "--params=a.safetensors", "--device=cpu", "--steps=-", "--json"]
        last = json.loads(self.gradc("run", *flags, input=steps).stdout.splitlines()[-1])
        self.assert_close(last["outputs"]["copy"]["data"], flat(plus(W, times(b, a))))

    def test_a_matrix_that_the_graph_differentiates_by_takes_none(self):
        self.write("linear.json", LINEAR | {"nodes": LINEAR["nodes"] | {"slope": "grad(sum(y), w)"}})
        self.assertIn("it is a gradient by 'w'", self.error(*self.fit, "--lora=1"))

    def test_nothing_is_as_large_as_a_frozen_matrix(self):
        graph = {
            "inputs": {"x": {"shape": [2, 512], "normal": [0, 1]}},
            "params": {"w": {"shape": [512, 512], "normal": [0, 0.05]}},
            "blocks": {"step": {"args": ["h"], "nodes": {"next": "tanh(h @ w)"}, "outputs": ["next"]}},
            "nodes": {"loss": "sum(scan(linear(x, w), body=step, steps=3) ** 2)"},
            "loss": "loss",
        }
        (epoch,) = self.train(self.write("wide.json", graph), "--lora=2", "--checkpoint=c.safetensors")
        self.assertLess(epoch["stats"]["unplanned_bytes"], 512 * 512 * 4)
        self.assertLess(len(self.bytes("c.safetensors")), 512 * 512 // 4)

    def test_a_checkpoint_remembers_the_settings(self):
        flags = ["--loss=cross_entropy:logits", "--lora=2", "--lora-on=w", "--lora-alpha=5", "--train-only=head"]
        self.train("g.json", *self.data, *flags, "--seed=3", "--epochs=3", "--save=whole.safetensors")
        self.train("g.json", *self.data, *flags, "--seed=3", "--checkpoint=c.safetensors")
        resume = ["g.json", *self.data, "--resume=c.safetensors", "--epochs=3"]
        self.train(*resume, "--save=resumed.safetensors")
        self.assertEqual(self.bytes("resumed.safetensors"), self.bytes("whole.safetensors"))
        self.assertEqual(set(self.saved("whole.safetensors")), {"head", "mean", "var", "w.lora_a", "w.lora_b"})
        self.assertIn("has rank 2 and alpha 5", self.error(*resume, "--lora=3"))
        self.assertIn("other frozen weights", self.error(*resume, f"--input=w={self.npy('w.npy', [0] * 24, (6, 4))}"))
        # The frozen weights are drawn from the seed of the training.
        for params in ("--params=c.safetensors", "--params=whole.safetensors"):
            losses = [
                self.output("loss", "predict", "g.json", *self.data, params, *seed) for seed in ([], ["--seed=3"])
            ]
            self.assertEqual(losses[0], losses[1])

    def test_weights_that_were_given_must_be_given_again(self):
        self.train(*self.fit, "--lr=0.5", "--save=base.safetensors")
        base = "--params=base.safetensors"
        self.gradc("train", *self.fit, base, "--lora=1", "--save=base.safetensors", status=2)
        first = self.train(*self.fit, base, "--lora=1", "--epochs=2", "--optimizer=sgd", "--lr=0.1")
        self.train(*self.fit, base, "--lora=1", "--optimizer=sgd", "--lr=0.1", "--save=a.safetensors")
        self.assertIn("lacks 'w', 'b'", self.error(*self.fit, "--params=a.safetensors"))
        (again,) = self.train(*self.fit, base, "--params=a.safetensors", "--save=a.safetensors")
        self.assert_close([again["loss"]], [first[1]["loss"]])
        self.assertEqual(list(self.saved("a.safetensors")), ["w.lora_a", "w.lora_b"])

    def test_adapters_never_replace_the_weights_beneath_them(self):
        self.train(*self.fit, "--checkpoint=c.safetensors")
        before, start = self.bytes("c.safetensors"), [*self.fit, "--params=c.safetensors"]
        for flags in (["--checkpoint=c.safetensors"], ["--save=c.safetensors"]):
            for more in ([], ["--overwrite"], ["--overwrite", "--train-only=b"]):
                self.assertIn("which is being read", self.error(*start, "--lora=1", *flags, *more))
        self.assertEqual(self.bytes("c.safetensors"), before)
        # Without adapters every param is saved, even those that are not trained.
        weights = self.saved("c.safetensors")["w"]
        self.train(*start, "--train-only=b", "--checkpoint=c.safetensors", "--overwrite")
        self.assertEqual(self.saved("c.safetensors")["w"], weights)

    def test_steps_save_adapters_alone(self):
        self.train(*self.fit, "--lora=1", "--lora-alpha=7", "--save=a.safetensors")
        step = json.dumps({"update": {"optimizer": "sgd"}, "save": "b.safetensors", "checkpoint": "c.safetensors"})
        self.gradc("run", *self.fit, "--params=a.safetensors", "--steps=-", input=step)
        for name in ("b.safetensors", "c.safetensors"):
            self.assertNotIn("w", self.header(name))
            self.assertEqual(json.loads(self.header(name)["__metadata__"]["gradc.adapters"])["alpha"], {"w": 7})

    def test_mistakes(self):
        self.assertIn("no matrix matches 'b'", self.error(*self.fit, "--lora=1", "--lora-on=b"))
        self.assertIn("need --lora", self.error(*self.fit, "--lora-on=w"))
        self.assertIn("--lora takes", self.error(*self.fit, "--lora=0"))
        self.assertIn("there is none", self.error("mean.json", "--lora=1"))
        files = {
            "lacks 'w.lora_b'": {"w.lora_a": matrix(2, 4, 0)},
            "must be [rank, 4] and [3, rank]": {"w.lora_a": matrix(2, 3, 0), "w.lora_b": matrix(4, 2, 0)},
            "'v', which is no matrix": {"v.lora_a": matrix(2, 4, 0), "v.lora_b": matrix(3, 2, 0)},
        }
        for cause, matrices in files.items():
            self.assertIn(cause, self.error(*self.fit, f"--params={self.tensors('bad.safetensors', matrices)}"))


class LanguageModels(TuningTest):
    IDS = [(3 * i + 1) % gguf_files.VOCAB for i in range(70)]

    def setUp(self):
        super().setUp()
        self.stream = [f"--tokens-file={self.write('ids.txt', self.IDS)}"]

    def model(self, architecture="llama", kind=gguf_files.Q8_0):
        (self.folder / "m.gguf").write_bytes(gguf_files.encode(*gguf_files.tiny_model(architecture, kind)))
        return "m.gguf"

    def test_adapters_teach_a_quantised_model_to_decode_a_sequence(self):
        self.train(self.model(), *self.stream, "--lora=4", "--lr=0.02", "--epochs=40", "--save=a.safetensors")
        self.assertEqual(len(self.saved("a.safetensors")), 2 * 7 * gguf_files.LAYERS)
        self.assertEqual(len(self.header("a.safetensors")), len(self.saved("a.safetensors")) + 1)
        self.gradc("merge", "m.gguf", "--params=a.safetensors", "--out=m.safetensors")
        self.assertEqual(self.header("m.safetensors")["token_embd.weight"]["dtype"], "U8")
        decode = ["decode", "m.gguf", "--device=cpu", f"--tokens={self.IDS[0]}", "--count=12"]
        self.assertNotEqual(self.json(*decode)["tokens"], self.IDS[1:13])
        for params in ("--params=a.safetensors", "--params=m.safetensors"):
            self.assertEqual(self.json(*decode, params)["tokens"], self.IDS[1:13])

    def test_merging_changes_no_logit(self):
        for architecture, kind, device in (("gpt2", gguf_files.Q4_0, "ref"), ("phi3", gguf_files.F16, "cpu")):
            flags = ["--lora=2", "--lora-on=*", "--lr=0.05", "--save=a.safetensors"]
            self.train(self.model(architecture, kind), *self.stream, *flags, device=device)
            self.gradc("merge", "m.gguf", "--params=a.safetensors", "--out=m.safetensors", "--overwrite")
            adapted = self.output("logits", "run", "m.gguf", "--params=a.safetensors")
            self.assert_close(adapted, self.output("logits", "run", "m.gguf", "--params=m.safetensors"))
            self.assertNotEqual(adapted, self.output("logits", "run", "m.gguf"))

    def test_a_stream_is_cut_into_rows(self):
        rows = f"--input=tokens={self.npy('rows.npy', self.IDS[:64], (4, 16), 'q')}"
        wanted = self.output("loss", "predict", self.model(), rows, "--output=loss")
        for stream in (self.stream, [f"--tokens-file={self.npy('flat.npy', self.IDS, code='q')}"]):
            self.assertEqual(self.output("loss", "predict", "m.gguf", *stream, "--output=loss"), wanted)
        (epoch,) = self.train("m.gguf", *self.stream, "--validation=tokens=ids.txt", "--lr=0", "--loss=next_token")
        self.assert_close([epoch["loss"], epoch["val_loss"]], wanted * 2)
        (epoch,) = self.train("m.gguf", *self.stream, "--dim=time=7", "--batch-size=1")
        self.assertEqual(epoch["steps"], 10)
        for text, cause in (("Once upon a time", "tokenizer"), ("1 2 99", "holds 99"), ("", "no token ids")):
            self.assertIn(cause, self.error("m.gguf", f"--tokens-file={self.write('bad.txt', text)}"))

    def test_frozen_halves_are_not_widened(self):
        flags = [self.model(kind=gguf_files.F16), *self.stream, "--checkpoint=c.safetensors"]
        (epoch,) = self.train(*flags, "--train-only=output_norm", device="vulkan")
        self.assertLess(epoch["stats"]["upload_bytes"], 3 * sum(map(len, self.saved("c.safetensors").values())))
        before = self.saved("c.safetensors")["blk.0.ffn_up.weight"]
        self.train(*flags, "--resume=c.safetensors", "--unset=train-only", "--epochs=2")
        self.assertNotEqual(self.saved("c.safetensors")["blk.0.ffn_up.weight"], before)

    def test_the_alpha_of_a_gguf_adapter_counts(self):
        name, width = "blk.0.attn_q.weight", gguf_files.WIDTH
        a, b = gguf_files.seeded([2, width], seed=1), gguf_files.seeded([width, 2], seed=2)
        stored = {f"{name}.lora_a": a, f"{name}.lora_b": b}
        w = rows_of(gguf_files.tiny_model()[1][name].values, width)
        merge = ["merge", self.model(), "--out=m.safetensors", "--overwrite"]
        for file, alpha, scale in (("a.gguf", 6.0, 3), ("a.bin", 6.0, 3), ("a.gguf", 0.0, 1)):
            keys = {"adapter.type": "lora", "adapter.lora.alpha": alpha}
            (self.folder / file).write_bytes(gguf_files.encode(keys, stored))
            self.gradc(*merge, f"--params={file}")
            wanted = plus(w, times(rows_of(b.values, 2), rows_of(a.values, width)), scale)
            self.assert_close(self.saved("m.safetensors")[name], flat(wanted))
        (self.folder / "a.gguf").write_bytes(gguf_files.encode({"adapter.alora.invocation_tokens": [1, 2]}, stored))
        self.assertIn("'adapter.alora.invocation_tokens'", self.gradc(*merge, "--params=a.gguf", status=2).stderr)
