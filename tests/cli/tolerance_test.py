"""The default tolerance, in compare and in steps: it fits the values, and still allows for rounding."""

import json
import random
import unittest

from harness import CommandTest

LOWEST = -3.4028234663852886e38


def gaussian(count, scale, seed=0):
    dice = random.Random(seed)
    return [dice.gauss(0, scale) for _ in range(count)]


def scaled(values, factor):
    return [value * factor for value in values]


class CompareTest(CommandTest):
    def compare(self, got, want, *flags, dtype="f32", status=0):
        for path, tensors in (("got.npz", got), ("want.npz", want)):
            named = tensors if isinstance(tensors, dict) else {"a": tensors}
            params = {name: {"dtype": dtype, "data": data} for name, data in named.items()}
            graph = self.write("g.json", {"params": params, "nodes": {}, "outputs": list(params)})
            self.gradc("run", graph, "--device", "cpu", "--out", path)
        return self.gradc("compare", "got.npz", "want.npz", *flags, status=status).stdout

    def test_a_mask_excuses_nothing(self):
        for dtype, mask in [("f32", -1e4), ("f32", -1e9), ("f32", LOWEST), ("f32", 1e9), ("f16", -65504)]:
            for count in [1, 60]:
                with self.subTest(dtype=dtype, mask=mask, count=count):
                    masks = [mask] * count
                    self.compare([*masks, 1, 2, 3.1], [*masks, 1, 2, 3], dtype=dtype, status=1)
                    self.compare([*masks, 0.1], [*masks, 0], dtype=dtype, status=1)
                    self.compare([*masks, 1, 2, 1e-5], [*masks, 1, 2, 0], dtype=dtype)
        self.compare([LOWEST, -1e4, 1.1], [LOWEST, -1e4, 1], status=1)

    def test_a_large_row_or_column_excuses_nothing(self):
        large, small = gaussian(500, 2000), gaussian(500, 1, seed=1)
        for factor, status in [(1.01, 1), (1.00001, 0)]:
            got, want = [large, scaled(small, factor)], [large, small]
            self.compare(got, want, status=status)
            self.compare(list(zip(*got, strict=True)), list(zip(*want, strict=True)), status=status)
        self.compare([900, 700, 0.01, 0.02, 0.04], [900, 700, 0.01, 0.02, 0.03], status=1)

    def test_what_is_left_of_a_cancellation_passes(self):
        large = gaussian(50, 1)
        self.compare([large, gaussian(50, 1e-7, seed=1)], [large, gaussian(50, 1e-16, seed=2)])
        self.compare([large, gaussian(50, 1e-7, seed=1)], [large, [0] * 50])
        self.compare([large, gaussian(50, 2e-4, seed=1)], [large, gaussian(50, 2e-4, seed=2)], dtype="f16")

    def test_a_given_tolerance_is_taken_as_it_is(self):
        self.compare([-1e9, 1.5], [-1e9, 1], "--atol", 0.5)
        self.compare([-1e9, 1.5], [-1e9, 1], "--atol", 0.4, status=1)
        self.compare([-1e9, 1.5], [-1e9, 1], "--rtol", 0.01, status=1)

    def test_nothing_compared_is_no_pass(self):
        for values in [["nan", "nan"], ["nan", "inf"], ["inf"], []]:
            self.assertIn("nothing to compare", self.compare(values, values, status=1))
        both = {"loss": [1], "grad": ["nan"]}
        self.compare(both, both, status=1)
        both = {"y": [1, "nan"], "mask": ["-inf"], "none": []}
        self.assertIn("1 of 2 are NaN", self.compare(both, both))


class StepTest(CommandTest):
    def expect(self, values, expected, *flags, dtype="f32", status=0):
        graph = {
            "params": {"w": {"dtype": dtype, "data": values}},
            "nodes": {"y": {"op": "mul", "args": ["w", 1]}},
            "outputs": ["y"],
            "steps": [{"expect": {"outputs": {"y": expected}}}],
        }
        self.gradc("test", self.write("g.json", graph), "--device", "cpu", *flags, status=status)

    def test_tiny_results_are_checked(self):
        for scale in [1e-6, 1e-12, 1e-30]:
            values = [scale, 2 * scale]
            self.expect(values, scaled(values, 1.00001))
            for wrong in [scaled(values, 1.01), [5 * scale, 0], 0]:
                self.expect(values, wrong, status=1)
        self.expect([1e-4, 5e-5], [1e-4, 1e-4], dtype="f16", status=1)
        self.expect([-1e9, 1e-6], [-1e9, 3e-6], status=1)
        self.expect([1e-6], [5e-6], "--atol", 1e-5)

    def test_large_results_are_allowed_no_more_than_their_rounding(self):
        self.expect([1000, 0], [1000, 0.001], status=1)

    def test_a_gradient_that_cancels_passes_as_zero(self):
        graph = {
            "inputs": {"x": {"shape": [8, 50], "normal": [0, 1]}, "t": {"shape": [8, 50], "normal": [0, 1]}},
            "params": {"shift": {"shape": [8, 1], "data": 0}},
            "nodes": {
                "s": {"op": "add", "args": ["x", "shift"]},
                "p": {"op": "softmax", "args": ["s"]},
                "weighted": {"op": "mul", "args": ["p", "t"]},
                "loss": {"op": "sum", "args": ["weighted"]},
            },
            "outputs": ["loss"],
            "loss": "loss",
        }
        # The update leaves the noise in the param, where the next step finds it.
        steps = [{"grad": True}, {"update": {"optimizer": "sgd", "lr": 0.1}}, {"outputs": ["shift"]}]
        self.gradc("test", self.write("g.json", graph | {"steps": steps}), "--update", "--device", "ref")
        golden = json.loads((self.folder / "g.json").read_text())["steps"][0]["expect"]["gradients"]["shift"]
        self.assertLess(max(abs(row[0]) for row in golden), 1e-15)
        self.gradc("test", "g.json")
        self.gradc("test", "g.json", "--device", "cpu", "--atol", 1e-12, status=1)
        for expected, status in [(0, 0), (9e-6, 1)]:
            steps = [{"grad": True, "expect": {"gradients": {"shift": expected}}}]
            self.gradc("test", self.write("g.json", graph | {"steps": steps}), status=status)


if __name__ == "__main__":
    unittest.main()
