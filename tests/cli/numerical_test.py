"""Linear algebra, Fourier transforms and the CTC loss, against their definitions at sizes that are cut into parts."""

import cmath
import itertools
import math
import random

from harness import CommandTest


def node(op, *args, **attributes):
    return {"op": op, "args": list(args), **attributes}


def matrix(rows, columns, seed=0):
    draws = random.Random(seed)
    return [[draws.gauss(0, 1) for _ in range(columns)] for _ in range(rows)]


class NumericalTest(CommandTest):
    def graph(self, params, nodes, outputs, indices=None, dtype="f64"):
        graph = {
            "params": {name: {"dtype": dtype, "data": data} for name, data in params.items()},
            "inputs": {name: {"dtype": "i64", "data": data} for name, data in (indices or {}).items()},
            "nodes": nodes,
            "outputs": outputs,
        }
        return self.write("g.json", graph | ({"loss": "loss"} if "loss" in nodes else {}))

    def results(self, graph, *flags, device="cpu"):
        reply = self.json("run", graph, f"--device={device}", *flags)
        gradients = {f"grad.{name}": value for name, value in reply.get("gradients", {}).items()}
        return {name: list(map(float, value["data"])) for name, value in (reply["outputs"] | gradients).items()}

    def assert_close(self, got, want, delta):
        self.assertEqual(len(got), len(want))
        self.assertTrue(all(abs(x - y) <= delta for x, y in zip(got, want, strict=True)), (got[:9], want[:9]))

    def assert_refused(self, graph, message):
        for device in ("ref", "cpu", "vulkan"):
            error = self.gradc("run", graph, f"--device={device}", status=2).stderr
            self.assertIn(message, error)
            self.assertIn("'y'", error)


class LinearAlgebra(NumericalTest):
    def test_a_large_system_is_solved_and_its_gradient_solves_the_transpose(self):
        b, weights = matrix(131, 2, 1), matrix(131, 2, 2)
        nodes = {
            "x": node("solve", "a", "b"),
            "again": node("matmul", "a", "x"),
            "terms": node("mul", "x", "w"),
            "loss": node("sum", "terms"),
            "slope": node("grad", "loss", "b"),
            "at": node("transpose", "a"),
            "back": node("matmul", "at", "slope"),
        }
        got = self.results(self.graph({"a": matrix(131, 131), "b": b, "w": weights}, nodes, ["again", "back"]))
        self.assert_close(got["again"], list(itertools.chain(*b)), 1e-10)
        self.assert_close(got["back"], list(itertools.chain(*weights)), 1e-10)

    def test_triangles_are_solved_in_panels_and_in_halves(self):
        params = {"a": {"shape": [530, 530], "dtype": "f64", "normal": [0, 0.01]}}
        nodes = {"t": "a + triu(tril(a * 0 + 1))"}
        for columns in (1, 3, 19):
            params[f"b{columns}"] = {"shape": [530, columns], "dtype": "f64", "normal": [0, 1]}
            for part, upper in (("triu", "true"), ("tril", "false")):
                solved = f"solve_triangular(t, b{columns}, upper={upper})"
                nodes[f"{part}{columns}"] = f"max(abs({part}(t) @ {solved} - b{columns}))"
        graph = self.write("g.json", {"params": params, "nodes": nodes, "outputs": list(nodes)[1:]})
        for flags in ([], ["--limits=portable"]):
            self.assert_close([x for [x] in self.results(graph, *flags).values()], [0] * 6, 1e-13)

    def test_many_small_systems_are_solved(self):
        a, b = [matrix(5, 5, seed) for seed in range(19)], [matrix(5, 1, seed + 19) for seed in range(19)]
        graph = self.graph({"a": a, "b": b}, {"x": node("solve", "a", "b"), "y": node("matmul", "a", "x")}, ["y"])
        self.assert_close(self.results(graph)["y"], [row[0] for side in b for row in side], 1e-11)

    def test_the_factor_of_a_nearly_singular_kernel_leaves_a_small_residual(self):
        a = [[math.exp(-(((i - j) / 20) ** 2)) + 2e-5 * (i == j) for j in range(150)] for i in range(150)]
        nodes = {"l": node("cholesky", "a"), "u": node("transpose", "l"), "y": node("matmul", "l", "u")}
        got = self.results(self.graph({"a": a}, nodes, ["l", "y"], dtype="f32"))
        self.assert_close(got["y"], list(itertools.chain(*a)), 2e-6)
        self.assertFalse(any(got["l"][150 * i + j] for i in range(150) for j in range(i + 1, 150)))

    def test_the_gradient_of_a_singular_determinant_is_its_cofactors(self):
        graph = self.graph({"a": [[1, 2], [2, 4]]}, {"loss": node("det", "a")}, ["loss"])
        self.assert_close(self.results(graph, "--grad")["grad.a"], [4, -2, -2, 1], 1e-12)

    def test_bad_matrices_fail_the_call(self):
        params = {"flat": [[1, 2], [2, 4]], "hollow": [[1, 2], [2, 0]], "wide": [[1, 2, 3]], "b": [[1], [2]]}
        for bad, message in (
            (node("cholesky", "flat"), "not positive-definite"),
            (node("solve", "flat", "b"), "the matrix is singular"),
            (node("solve_triangular", "hollow", "b", upper=True), "the matrix is singular"),
            (node("solve", "wide", "b"), "must be square"),
            (node("solve", "hollow", "wide"), "b needs 2 rows"),
        ):
            self.assert_refused(self.graph(params, {"y": bad}, ["y"], dtype="f32"), message)


class Fourier(NumericalTest):
    def test_each_kind_of_length_follows_the_definition(self):
        for length in (1, 12, 67, 120, 131, 1024, 2310):
            signal = matrix(length, 2)
            nodes = {"y": node("fft", "x"), "back": node("ifft", "y")}
            got = self.results(self.graph({"x": signal}, nodes, ["y", "back"]))
            self.assert_close(got["back"], list(itertools.chain(*signal)), 1e-13)
            for k in random.Random(0).choices(range(length), k=20):
                turns = (cmath.exp(-2j * math.pi * (j * k % length) / length) for j in range(length))
                want = sum(complex(*x) * turn for x, turn in zip(signal, turns, strict=True))
                self.assert_close(got["y"][2 * k : 2 * k + 2], [want.real, want.imag], 1e-11)

    def test_lines_of_every_layout_agree_with_the_reference(self):
        shapes = {"rows": [19, 30], "columns": [2, 21, 17], "long": [1, 4500], "long_columns": [1, 4200, 2]}
        params = {name: {"shape": [*shape, 2], "normal": [0, 1]} for name, shape in shapes.items()}
        nodes = {
            f"{op}_{name}": node(op, name, axis=1, n=shape[1] // 3 * 4)
            for name, shape in shapes.items()
            for op in ("ifft", "rfft", "irfft")
        }
        graph = self.write("g.json", {"params": params, "nodes": nodes, "outputs": list(nodes)})
        for flags in ([], ["--limits=avx2"], ["--limits=sse4"], ["--limits=portable"]):
            self.gradc("diff", graph, "--devices=ref,cpu", "--poison", *flags)

    def test_bad_signals_are_refused(self):
        for bad, message in (
            (node("fft", "x"), "need a last axis of 2"),
            (node("rfft", "x", n=0), "at least 1 point"),
            (node("rfft", "x", n=2**40), "past the limit of 2^24"),
            (node("rfft", "x", axis=2), "attribute 'axis'"),
        ):
            self.assert_refused(self.graph({"x": matrix(2, 3)}, {"y": bad}, ["y"]), message)


class Alignment(NumericalTest):
    def ctc(self, scores, targets, steps, lengths, **attributes):
        nodes = {"y": node("ctc_loss", "x", "t", "steps", "lengths", reduction="none", **attributes)}
        indices = {"t": targets, "steps": steps, "lengths": lengths}
        return self.graph({"x": scores}, nodes | {"loss": node("sum", "y")}, ["y"], indices)

    def test_the_loss_adds_up_every_path(self):
        scores = matrix(6, 3)
        total = sum(
            math.exp(sum(row[label] for row, label in zip(scores, path, strict=True)))
            for path in itertools.product(range(3), repeat=6)
            if [label for label, _ in itertools.groupby(path) if label != 0] == [1, 1, 2]
        )
        self.assert_close(self.results(self.ctc(scores, [1, 1, 2], 6, 3))["y"], [-math.log(total)], 1e-12)

    def test_no_nan_comes_from_padding_or_from_what_is_impossible(self):
        scores = [[[-1, -1, "-inf"]] * 2] * 2 + [[["nan"] * 3] * 2]
        for device in ("ref", "cpu", "vulkan"):
            got = self.results(self.ctc(scores, [[1], [2]], [2, 2], [1, 1]), "--grad", device=device)
            self.assert_close(got["y"][:1], [2 - math.log(3)], 1e-12)
            self.assertEqual(got["y"][1], math.inf)
            self.assertTrue(all(map(math.isfinite, got["grad.x"])))

    def test_bad_targets_fail_the_call(self):
        scores = [matrix(2, 3)] * 4
        for targets, steps, lengths, message in (
            ([[1], [3]], 4, 1, "a target must be a class from 0 to 2"),
            ([[1], [2]], 5, 1, "input_lengths must be from 0 to 4"),
            ([[1], [2]], 4, [1, -1], "target_lengths must be from 0 to 1"),
            ([1, 2, 1], 4, 1, "must add up to the length of targets"),
        ):
            self.assert_refused(self.ctc(scores, targets, steps, lengths), message)
