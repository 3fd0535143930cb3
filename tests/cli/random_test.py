"""The random ops: their distributions, and that a draw is fresh, independent and the same on every device."""

import json
import math
import statistics

from harness import CommandTest

COUNT = 40000
LOGITS = [1e6 + 2, "-inf", 1e6, 1e6 + 1, 1e6 - 3]
NOISY_FIT = {
    "dims": {"batch": 4},
    "inputs": {"x": {"shape": ["batch", 3]}},
    "params": {"w": {"shape": [3], "normal": [0, 1]}},
    "nodes": {
        "noise": {"op": "random_normal", "shape": ["batch", 3]},
        "y": {"op": "mul", "args": ["noise", "w"]},
        "loss": {"op": "mse", "args": ["y", "x"]},
    },
    "outputs": ["y"],
    "loss": "loss",
}


def draws(size, **attributes):
    return {op: {"op": op, "shape": [size], **attributes} for op in ("random_uniform", "random_normal")}


class Random(CommandTest):
    def calls(self, nodes, *flags, count=1, device="cpu", **sections):
        graph = self.write("g.json", {"nodes": nodes, "outputs": list(nodes), **sections})
        done = self.gradc("run", graph, f"--device={device}", "--json", "--steps=-", *flags, input="{}\n" * count)
        replies = map(json.loads, done.stdout.splitlines())
        return [{name: output["data"] for name, output in reply["outputs"].items()} for reply in replies]

    def assert_follows(self, values, probability_below):
        """By Kolmogorov's test, at a level of 1 in 1,000."""
        gap = max(abs(probability_below(x) - i / len(values)) for i, x in enumerate(sorted(values)))
        self.assertLess(gap, 1.95 / math.sqrt(len(values)))

    def test_uniform_and_normal_follow_their_distributions(self):
        for dtype in ("f32", "f64"):
            nodes = {
                "u": {"op": "random_uniform", "shape": [COUNT], "low": -3, "high": 5, "dtype": dtype},
                "z": {"op": "random_normal", "shape": [COUNT], "mean": 2, "std": 3, "dtype": dtype},
            }
            [drawn] = self.calls(nodes)
            self.assert_follows(drawn["u"], lambda x: (x + 3) / 8)
            self.assert_follows(drawn["z"], statistics.NormalDist(2, 3).cdf)

    def test_the_normal_has_its_tails(self):
        size = 4_000_000
        nodes = {"z": {"op": "random_normal", "shape": [size]}, "size": {"op": "abs", "args": ["z"]}}
        for bound in (2, 3, 4):
            nodes[f"is_past{bound}"] = {"op": "gt", "args": ["size", bound]}
            nodes[f"past{bound}"] = {"op": "sum", "args": [f"is_past{bound}"]}
        [counts] = self.calls(nodes, outputs=["past2", "past3", "past4"])
        for bound in (2, 3, 4):
            expected = size * math.erfc(bound / math.sqrt(2))
            self.assertAlmostEqual(counts[f"past{bound}"][0], expected, delta=4 * math.sqrt(expected))

    def test_uniform_never_reaches_high(self):
        for dtype, low, high in (("f16", 0, 1), ("bf16", -1, 0), ("f32", 2**23, 2**23 + 2), ("f64", 2**52, 2**52 + 2)):
            [drawn] = self.calls({"u": draws(COUNT, low=low, high=high, dtype=dtype)["random_uniform"]})
            self.assertGreaterEqual(min(drawn["u"]), low)
            self.assertLess(max(drawn["u"]), high)

    def test_integers_are_equally_likely(self):
        [drawn] = self.calls({"u": draws(COUNT, low=-2, high=3, dtype="i8")["random_uniform"]})
        self.assertEqual(set(drawn["u"]), {-2, -1, 0, 1, 2})
        for value in range(-2, 3):
            self.assertAlmostEqual(drawn["u"].count(value), COUNT / 5, delta=4 * math.sqrt(COUNT / 5))

    def test_classes_follow_the_softmax(self):
        nodes = {
            "rows": {"op": "broadcast", "args": ["logits"], "shape": [COUNT, 5]},
            "y": {"op": "categorical", "args": ["rows"]},
        }
        [drawn] = self.calls(nodes, inputs={"logits": {"data": LOGITS}}, outputs=["y"])
        weights = [math.exp(float(logit) - 1e6) for logit in LOGITS]
        for index, weight in enumerate(weights):
            expected = COUNT * weight / sum(weights)
            self.assertAlmostEqual(drawn["y"].count(index), expected, delta=4 * math.sqrt(expected))

    def test_draws_are_independent_across_nodes_calls_seeds_and_neighbours(self):
        size = 5000
        nodes = {name + suffix: node for name, node in draws(size).items() for suffix in "12"}
        calls = self.calls(nodes, count=2) + self.calls(nodes, "--seed=1")
        series = [values for call in calls for values in call.values()]
        for index, values in enumerate(series):
            for other in [*series[:index], values[1:] + values[:1]]:
                self.assertLess(abs(statistics.correlation(values, other)), 4 / math.sqrt(size))

    def test_every_device_draws_the_same_bits(self):
        nodes = {"class": {"op": "categorical", "args": ["logits"]}}
        for dtype in ("f32", "f64", "f16"):
            nodes[f"u.{dtype}"] = draws(3000, low=0.1, high=7.3, dtype=dtype)["random_uniform"]
            nodes[f"z.{dtype}"] = draws(3000, mean=0.1, std=7.3, dtype=dtype)["random_normal"]
        nodes["i"] = draws(3000, high=10**15, dtype="i64")["random_uniform"]
        inputs = {"logits": {"shape": [300, 10], "normal": [0, 2]}}
        wanted = self.calls(nodes, count=2, device="ref", inputs=inputs)
        for device, flags in (("cpu", ["--training"]), ("cpu", ["--eager"]), ("vulkan", [])):
            self.assertTrue(self.calls(nodes, *flags, count=2, device=device, inputs=inputs) == wanted, device)

    def test_each_pass_of_nested_loops_draws_anew_and_the_gradient_sees_the_same(self):
        inner = {
            "args": ["total", "w"],
            "nodes": {
                "u": {"op": "random_uniform", "shape": [], "dtype": "f64"},
                "term": {"op": "mul", "args": ["u", "w"]},
                "next": {"op": "add", "args": ["total", "term"]},
                "kept": {"op": "dropout", "args": ["ones"]},
            },
            "constants": {"ones": {"shape": [40], "data": 1}},
            "outputs": ["next", "w", "u", "kept"],
        }
        scan = {"op": "scan", "carry": 2, "steps": 3, "results": ["same", "us", "masks"]}
        outer = {
            "args": ["total", "w"],
            "nodes": {"sum": scan | {"body": "inner", "args": ["total", "w"]}},
            "outputs": ["sum", "same", "us", "masks"],
        }
        graph = {
            "blocks": {"inner": inner, "outer": outer},
            "inputs": {"zero": {"dtype": "f64", "shape": [], "data": 0}},
            "params": {"w": {"dtype": "f64", "shape": [], "data": 2}},
            "outputs": ["us", "masks", "slope"],
        }
        nodes = {
            "sum": scan | {"body": "outer", "args": ["zero", "w"]},
            "slope": {"op": "grad", "args": ["sum", "w"]},
        }
        wanted = self.calls(nodes, "--training", count=2, device="ref", **graph)
        self.assertEqual(len({u for call in wanted for u in call["us"]}), 18)
        self.assertEqual(len({tuple(call["masks"][i : i + 40]) for call in wanted for i in range(0, 360, 40)}), 18)
        for device in ("cpu", "vulkan"):
            for got, want in zip(self.calls(nodes, "--training", count=2, device=device, **graph), wanted, strict=True):
                self.assertEqual((got["us"], got["masks"]), (want["us"], want["masks"]))
                self.assertAlmostEqual(got["slope"][0], sum(want["us"]), delta=1e-12)

    def test_gradcheck_and_diff_hold_the_draw_fixed(self):
        graph = self.write("g.json", NOISY_FIT | {"inputs": {"x": {"shape": ["batch", 3], "data": 1}}})
        self.gradc("gradcheck", graph, "--device=cpu")
        self.gradc("diff", graph, "--grad", "--devices=ref,cpu", "--repeat=3")

    def test_a_resumed_run_draws_what_an_unbroken_one_does(self):
        self.write("x.csv", "".join(f"{i},0.5,2\n" for i in range(8)))
        train = ["train", self.write("g.json", NOISY_FIT), "--device=cpu", "--input=x=x.csv", "--batch-size=4"]
        self.gradc(*train, "--epochs=4", "--save=whole.npz")
        self.gradc(*train, "--epochs=2", "--checkpoint=half.safetensors")
        self.gradc(*train, "--epochs=4", "--resume=half.safetensors", "--save=resumed.npz")
        self.assertEqual((self.folder / "whole.npz").read_bytes(), (self.folder / "resumed.npz").read_bytes())

    def test_predict_draws_anew_for_each_batch(self):
        self.write("x.csv", "0.5,0.5,0.5\n" * 8)
        nodes = NOISY_FIT["nodes"] | {"class": {"op": "categorical", "args": ["x"]}}
        graph = self.write("g.json", NOISY_FIT | {"nodes": nodes, "outputs": ["noise", "class"]})
        reply = self.json("predict", graph, "--device=cpu", "--input=x=x.csv", "--batch-size=3", "--partial-params")
        self.assertEqual(len(set(reply["outputs"]["noise"]["data"])), 24)
        self.assertEqual(reply["outputs"]["class"]["shape"], [8])

    def test_bad_settings_are_refused(self):
        for node, message in (
            ({"op": "random_uniform", "shape": [2], "low": 2}, "low is 2, which is above high, 1"),
            ({"op": "random_uniform", "shape": [2], "high": 1e6, "dtype": "f16"}, "not finite in f16"),
            ({"op": "random_uniform", "shape": [2], "high": 300, "dtype": "u8"}, "does not fit u8"),
            ({"op": "random_normal", "shape": [2], "std": -1}, "is negative"),
            ({"op": "random_normal", "shape": [-2]}, "negative size"),
            ({"op": "random_normal", "shape": [2], "dtype": "i32"}, "must be floating-point"),
            ({"op": "categorical", "args": ["masked"]}, "nothing but -infinity"),
        ):
            graph = {"inputs": {"masked": {"data": ["-inf", "-inf"]}}, "nodes": {"y": node}, "outputs": ["y"]}
            error = self.gradc("run", self.write("g.json", graph), "--device=cpu", status=2).stderr
            self.assertIn(message, error)
            self.assertIn("'y'", error)
