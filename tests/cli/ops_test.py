"""Ops against Python's own arithmetic at sizes that a case cannot hold, and what they say to bad arguments."""

import math
import random
import struct

from harness import CommandTest

DEVICES = ("cpu", "ref", "vulkan")


def op(name, *args, **attributes):
    return {"op": name, "args": list(args), **attributes}


def as_f32(x):
    return struct.unpack("f", struct.pack("f", x))[0]


def tensor(data, dtype="f32"):
    return {"dtype": dtype, "data": [x if math.isfinite(x) else str(x) for x in data]}


class Ops(CommandTest):
    def result(self, node, device, **inputs):
        graph = self.write("g.json", {"inputs": inputs, "nodes": {"y": node}, "outputs": ["y"]})
        return self.json("run", graph, f"--device={device}")["outputs"]["y"]["data"]

    def test_long_lines_sort_stably_with_nan_on_top(self):
        dice = random.Random(1)
        odd = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0]
        reals = [dice.choice(odd) if dice.random() < 0.2 else as_f32(dice.gauss(0, 100)) for _ in range(3000)]
        wholes = [dice.choice([dice.randint(-9, 9), dice.randint(-(2**31), 2**31 - 1)]) for _ in range(3000)]
        for data, dtype in ((reals, "f32"), (reals, "f64"), (wholes, "i32"), ([x << 32 for x in wholes], "i64")):
            keys = [(math.isnan(x), 0 if math.isnan(x) else x) for x in data]
            for device, descending in (("cpu", False), ("cpu", True), ("vulkan", True)):
                got = self.result(op("argsort", "x", descending=descending), device, x=tensor(data, dtype))
                self.assertEqual(got, sorted(range(len(data)), key=keys.__getitem__, reverse=descending))

    def test_a_float_remainder_is_exact(self):
        dice = random.Random(2)
        divisors = [as_f32(dice.uniform(0.1, 3) * 2.0 ** dice.randint(-20, 20)) for _ in range(1500)]
        # Near multiples, whose quotient rounds to a whole number, and last some that are too large for that.
        times = [dice.randint(0, 2 ** (20 if i < 1400 else 40)) for i in range(len(divisors))]
        dividends = [as_f32(b * n) for b, n in zip(divisors, times, strict=True)]
        for device in DEVICES:
            got = self.result(op("mod", "a", "b"), device, a=tensor(dividends), b=tensor(divisors))
            self.assertEqual(list(map(as_f32, got)), list(map(math.fmod, dividends, divisors)), device)

    def test_series_keep_their_relative_accuracy(self):
        points = [as_f32(1.013**n) for n in range(-500, 500, 3)] + [1e-30, 0.9999, 1.0001, 1.9999, 2.0001, 1e30]
        points = [as_f32(x) for x in points]
        others = [(-1) ** i * x for i, x in enumerate(reversed(points))]
        for dtype, tolerance in (("f32", 2e-6), ("f64", 1e-13)):
            for device in DEVICES:
                inputs = {"x": tensor(points, dtype), "z": tensor(others, dtype)}
                for node, wanted in (
                    (op("lgamma", "x"), map(math.lgamma, points)),
                    (op("atan2", "x", "z"), map(math.atan2, points, others)),
                ):
                    for got, want in zip(self.result(node, device, **inputs), wanted, strict=True):
                        # Python's own lgamma is only this good near its zeros.
                        self.assertAlmostEqual(got, want, delta=tolerance * abs(want) + 2e-15, msg=(node, device))

    def refusal(self, node, device="cpu"):
        inputs = {
            "x": {"shape": [3, 4], "data": 1},
            "heads": {"shape": [3, 4, 4], "data": 1},
            "pair": {"shape": [2, 4, 4], "data": 1},
            "n": tensor([1, 0, 3], "i32"),
        }
        graph = self.write("g.json", {"inputs": inputs, "nodes": {"y": node}, "outputs": ["y"]})
        message = self.gradc("run", graph, f"--device={device}", status=2).stderr
        self.assertIn("'y'", message)
        return message

    def test_bad_attributes_and_shapes_are_named(self):
        for node, cause in (
            (op("top_k", "x", k=5), "k is 5, but the axis has 4"),
            (op("scatter", "x", "n", "heads"), "updates"),
            (op("update_slice", "pair", "heads", 0), "does not fit"),
            (op("einsum", "x", "x", equation="ij,jk"), "had size 4 before"),
            (op("einsum", "x", equation="ij,jk"), "2 term(s)"),
            (op("arange", 0, 5, 0), "step cannot be 0"),
            (op("arange", 0, 1, 0.5, dtype="i32"), "0.5 does not fit i32"),
            (op("arange", 0, 5, end=6), "both as an argument"),
            (op("arange", end=1e30), "past the limit"),
            (op("stack", "x", "heads"), "cannot stack"),
            (op("split", "x", sizes=[1, 1]), "do not make up an axis of 3"),
            (op("roll", "x", shifts=[1, 2]), "one shift for each axis"),
            (op("huber", "x", "x", delta=0), "must be positive"),
            (op("resize", "heads"), "either 'size' or 'scale_factor'"),
            (op("resize", "heads", scale_factor=0.1), "cannot scale an axis of 4"),
            (op("attention", "heads", "pair", "pair"), "3 heads of queries do not divide among 2"),
            (op("attention", "pair", "pair", "pair", None, None, "n"), "key_length has shape [3]"),
        ):
            self.assertIn(cause, self.refusal(node))

    def test_bad_values_fail_the_call(self):
        for node, cause in (
            (op("mod", "n", "n"), "divided by zero"),
            (op("floor_div", "n", 0), "divided by zero"),
            (op("scatter", "x", "n", 0), "out of range"),
            (op("update_slice", "heads", "pair", 2), "does not fit into an axis of 3"),
            (op("attention", "x", "x", "x", None, None, 4), "key_length must be from 0 to"),
        ):
            for device in DEVICES:
                self.assertIn(cause, self.refusal(node, device))
