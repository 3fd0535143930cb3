"""--memory: the arena fits, and no bit changes. GRADC_RANDOM_GRAPHS sets how many random graphs are tried."""

import json
import os
import re

from harness import ROOT, CommandTest

MIB = 2**20
DEVICES = ("cpu", "vulkan")
TRAINING = ("--grad", "--training")


def normal(*shape, spread=0.3):
    return {"shape": list(shape), "normal": [0, spread]}


def transformer(layers):
    graph = json.loads((ROOT / "graphs/byte_transformer.json").read_text())
    graph["nodes"]["layers"] = f"layer(embedded, repeat={layers})"
    graph["dims"] |= {"batch": 8, "window": 17, "width": 16, "heads": 2, "depth": 8, "hidden": 64}
    return graph


def looping(cell, nodes, steps=50, rows=8, width=16, **blocks):
    return {
        "inputs": {"xs": normal(steps, rows, width), "h0": normal(rows, width)},
        "params": {"w": normal(width, width), "gain": normal(width)},
        "blocks": {"cell": {"args": ["h", "x"], "nodes": {"next": cell}, "outputs": ["next", "next"]}} | blocks,
        "nodes": nodes,
        "outputs": ["loss"],
        "loss": "loss",
    }


def simulation(steps):
    """No product takes a gradient, so nothing needs a whole stack."""
    step = {"args": ["h"], "nodes": {"next": "h + 0.01 * dropout(sin(h * gain), p=0.2)"}, "outputs": ["next"]}
    return looping("h + x", {"last": f"scan(h0, body=step, steps={steps})", "loss": "mean(last ** 2)"}, step=step)


def repeated(nodes, count=6, **blocks):
    layer = {"args": ["v"], "nodes": nodes, "outputs": ["y"]}
    top = {"deep": f"layer(xs, repeat={count})", "loss": "mean(deep ** 2)"}
    return looping("tanh(h @ w + x)", top, steps=5, layer=layer, **blocks)


def one_value(node, *more):
    return {"args": ["a"], "nodes": {"b": node, "more": "mean(b * b) > 9"}, "outputs": ["b", *more]}


LOOPS = {
    "simulation": simulation(100),
    "both ways, with rows that need padding": looping(
        "tanh(h @ w + dropout(x, p=0.1)) * gain",
        {
            "a": "scan(h0, xs, body=cell, results=[forth])",
            "b": "scan(h0, xs, body=cell, reverse=true, results=[back])",
            "c": "scan(a, forth * back, body=cell, results=[top])",
            "loss": "mean(top ** 2) + mean(b * c)",
        },
        steps=37,
        rows=3,
        width=7,
    ),
    "a scan in each layer": repeated({"last": "scan(h0, v, body=cell, results=[hs])", "y": "v + hs"}),
    "a while in each layer": repeated(
        {"y": "while(v, body=settle, max_steps=3)"}, settle=one_value("tanh(a @ w)", "more")
    ),
    "a branch in each layer": repeated(
        {"y": "if(mean(v) > 0, v, then=one, else=other)"}, one=one_value("tanh(a @ w)"), other=one_value("sin(a @ w)")
    ),
    "a scan in a scan": looping(
        "scan(h + x, body=inner, steps=3)",
        {"last": "scan(h0, xs, body=cell)", "loss": "mean(last ** 2)"},
        inner=one_value("tanh(a * gain)"),
    ),
}


class Budgets(CommandTest):
    def arena(self, path, *flags):
        return self.json("plan", path, *flags)["arena_bytes"]

    def least(self, path, *flags):
        refusal = self.gradc("plan", path, *flags, "--memory", 0, status=2).stderr
        return re.search(r"the least that it can take is (\S+) MiB, with --memory \1\n", refusal)[1]

    def results(self, path, *flags):
        """The bytes of all the results, and the arena's size."""
        stats = self.json("run", path, *flags, "--stats", "--out", "results.safetensors")["stats"]
        return (self.folder / "results.safetensors").read_bytes(), stats["arena_bytes"]

    def check_bits(self, path, *flags):
        """At the least arena, and halfway to it. Returns the least, as a share of the usual."""
        want, usual = self.results(path, *flags)
        least = float(self.least(path, *flags))
        for budget in (least, (least + usual / MIB) / 2) if least * MIB < usual else ():
            got, arena = self.results(path, *flags, "--memory", budget)
            self.assertLessEqual(arena, budget * MIB)
            self.assertTrue(got == want, f"the bits differ with --memory {budget}")
        return least * MIB / usual

    def test_a_deep_transformer_takes_a_third_of_its_arena_for_less_than_one_more_forward_pass(self):
        path = self.write("net.json", transformer(20))
        for device in DEVICES:
            flags = (*TRAINING, "--device", device)
            want, usual = self.results(path, *flags)
            budget = ("--memory", usual / 3 / MIB)
            got, arena = self.results(path, *flags, *budget)
            self.assertTrue(got == want)
            self.assertLessEqual(arena, usual / 3)
            kernels = self.json("plan", path, *flags, *budget)["kernels"]
            again = [kernel for kernel in kernels if "repeats" in kernel]
            forward = self.json("plan", path, "--training", "--device", device)["kernels"]
            self.assertTrue(0 < len(again) < len(forward))
            self.assertEqual(len(kernels) - len(again), len(self.json("plan", path, *flags)["kernels"]))
            for kernel in again:
                self.assertEqual(kernel["nodes"], kernels[kernel["repeats"]]["nodes"])

    def test_training_gives_the_same_params(self):
        path = self.write("net.json", transformer(4))
        flags = ("--device", "cpu", "--dim", "batch=16", "--batch-size", 4, "--epochs", 2, "--clip-norm", 1)
        for name, more in (("plain", ()), ("accumulating", ("--accumulate", 2))):
            self.gradc("train", path, *flags, *more, "--save", f"{name}.safetensors")
            refused = self.gradc("train", path, *flags, *more, "--memory", 0, "--save", "no.safetensors", status=2)
            self.assertEqual((refused.stdout, (self.folder / "no.safetensors").exists()), ("", False))
            least = re.search(r"--memory (\S+)", refused.stderr)[1]
            self.gradc("train", path, *flags, *more, "--memory", least, "--save", f"{name}-least.safetensors")
            saved = {(self.folder / f"{name}{end}.safetensors").read_bytes() for end in ("", "-least")}
            self.assertEqual(len(saved), 1)

    def test_the_least_is_the_least(self):
        flags = (self.write("net.json", transformer(4)), *TRAINING, "--device", "cpu")
        least = self.least(*flags)
        smallest = self.arena(*flags, "--memory", least)
        self.assertIn(
            f"--memory {least}\n", self.gradc("run", *flags, "--memory", smallest * 0.998 / MIB, status=2).stderr
        )
        self.assertEqual(self.gradc("plan", *flags, "--memory", 1000).stdout, self.gradc("plan", *flags).stdout)
        self.assertIn("with no reuse", self.gradc("run", *flags, "--memory", least, "--no-reuse", status=2).stderr)
        for bad in ("-1", "nan", "inf", "much"):
            self.assertIn("--memory takes", self.gradc("run", *flags, "--memory", bad, status=2).stderr)

    def test_a_diff_blames_no_device_for_a_budget_that_is_too_small(self):
        flags = (self.write("net.json", transformer(1)), "--devices", "ref,cpu", "--memory", 0)
        self.assertIn("the arena cannot fit", self.gradc("diff", *flags, status=2).stderr)

    def test_loops(self):
        for index, (name, graph) in enumerate(LOOPS.items()):
            for device in DEVICES[: 2 - index % 2]:
                with self.subTest(name, device=device):
                    self.assertLess(self.check_bits(self.write("g.json", graph), *TRAINING, "--device", device), 0.9)

    def test_a_long_scan_keeps_a_small_part_of_its_stack(self):
        self.assertLess(self.check_bits(self.write("g.json", simulation(1000)), *TRAINING, "--device", "cpu"), 0.2)

    def test_a_long_scan_that_trains_a_matrix_does_too(self):
        nodes = {"last": "scan(h0, xs, body=cell)", "loss": "mean(last ** 2)"}
        graph = looping("h + 0.01 * tanh(h @ w + x)", nodes, steps=256, rows=128, width=8)
        flags = (self.write("g.json", graph), "--grad")
        self.assertLess(self.check_bits(*flags, "--device", "cpu"), 0.35)
        self.gradc("diff", *flags, "--devices", "cpu,ref", "--memory", self.least(*flags, "--device", "cpu"))
        # Rows do not meet, so a narrow scan, whose gradient is one product, must agree on their mean.
        graph["inputs"] = {"xs": {"shape": [256, "rows", 8], "data": 0.3}, "h0": {"shape": ["rows", 8], "data": 0.1}}
        for rows in (1, 128):
            self.gradc("run", self.write("g.json", graph), "--grad", "--dim", f"rows={rows}", "--out", rows)
        self.gradc("compare", 1, 128)

    def test_a_scan_in_pieces_names_its_passes_as_before(self):
        graph = looping("sin(h * take(gain, x))", {"last": "scan(h0, xs, body=cell)", "loss": "mean(last ** 2)"})
        graph["inputs"]["xs"] = {"dtype": "i64", "data": [1] * 77 + [99] + [1] * 22}
        flags = (self.write("g.json", graph), "--grad", "--device", "cpu")
        self.assertIn("in pass 77", self.gradc("run", *flags, "--memory", self.least(*flags), status=2).stderr)

    def test_poison_and_diff_find_nothing_wrong(self):
        for name, graph in (LOOPS | {"transformer": transformer(3)}).items():
            with self.subTest(name):
                flags = (self.write("g.json", graph), *TRAINING, "--device", "cpu")
                budget = ("--memory", self.least(*flags))
                self.assertTrue(self.results(*flags, *budget, "--poison")[0] == self.results(*flags)[0])
                self.gradc("run", *flags, *budget, "--check-finite")
                self.gradc("diff", "g.json", *TRAINING, *budget, "--devices", "cpu,ref", "--report", "report.html")

    def test_state_and_updates_in_place(self):
        graph = repeated({"y": "tanh(v @ w + take(cache, 0))"})
        graph["state"] = {
            "cache": {"shape": [5, 8, 16], "data": 0.1, "next": "written"},
            "total": {"shape": [5, 8, 16], "data": 0, "next": "sum"},
            "rows": {"shape": [10, 8, 16], "data": 0, "next": "grown"},
            "at": {"dtype": "i64", "shape": [], "data": 0, "next": "later"},
        }
        graph["nodes"] |= {"written": "deep / 2", "sum": "total + deep", "later": "at + 1"}
        graph["nodes"] |= {"grown": "update_slice(rows, deep, at)"}
        update = {"optimizer": "adam", "lr": 0.1}
        self.write("steps.jsonl", "\n".join(json.dumps({"update": update, "save": f"{i}.npz"}) for i in range(3)))
        flags = (self.write("g.json", graph), "--steps", "steps.jsonl", "--device", "cpu")
        least = re.search(r"--memory (\S+)", self.gradc("run", *flags, "--memory", 0, status=2).stderr)[1]
        saved = set()
        for budget in ((), ("--memory", least)):
            saved.add((self.gradc("run", *flags, *budget).stdout, (self.folder / "2.npz").read_bytes()))
        self.assertEqual(len(saved), 1)

    def test_random_graphs(self):
        count = int(os.environ.get("GRADC_RANDOM_GRAPHS", 16))
        self.gradc("fuzz", "--write-only", "--count", count, "--ops", 40, "--largest", 500, "--out", ".")
        shrunk = 0
        for seed in range(count):
            path = f"random-{seed}.json"
            flags = ["--seed", seed, "--training", "--device", "vulkan" if seed % 8 == 7 else "cpu"]
            flags += ["--grad"] * ("loss" in json.loads((self.folder / path).read_text()))
            flags += ["--no-fuse"] * (seed % 3 == 0)
            with self.subTest(seed=seed):
                shrunk += self.arena(path, *flags) > 0 and self.check_bits(path, *flags) < 0.9
        self.assertGreater(shrunk, count // 4)
