"""Loop, Scan and the If inside one, held to plain Python that follows the specification."""

import math

import protos
from case import OnnxTest
from protos import BOOL, INT64, graph, model, node, port, scalar

BODY_INPUTS = [port("i", [], INT64), port("c", [], BOOL), port("v", None)]
DOUBLING = [node("Add", "v v", "next"), node("Less", "next limit", "more")]


class LoopTest(OnnxTest):
    def loop(self, inputs, body, body_outputs, outputs="y"):
        ports = [port("x", ["width"]), port("limit", []), port("n", [], INT64), port("go", [], BOOL)]
        return self.save(model([node("Loop", inputs, outputs, body=graph(body, BODY_INPUTS, body_outputs))], ports))

    def test_a_condition_or_a_trip_count_ends_it(self):
        path = self.loop("n go x", DOUBLING, "more next")
        for n, go, want in [(9, True, 32), (2, True, 4), (0, True, 1), (9, False, 1), (2**63 - 1, True, 32)]:
            self.assertEqual(self.result(path, x=[1], limit=20, n=n, go=go), [want])

    def test_with_no_condition_the_body_cannot_end_it(self):
        self.assertEqual(self.result(self.loop("n - x", DOUBLING, "more next"), x=[1], limit=20, n=7), [128])

    def test_a_stack_is_as_long_as_the_loop_ran(self):
        path = self.loop("- go x", DOUBLING, "more next v", "last y")
        steps = [{"set": {"x": [1], "limit": limit, "go": True}} for limit in (5, 20)]
        self.assertEqual(
            [call["outputs"]["y"]["data"] for call in self.calls(path, *steps)], [[1, 2, 4], [1, 2, 4, 8, 16]]
        )

    def test_an_endless_loop_is_stopped(self):
        path = self.loop("- go x", [node("Less", "v limit", "more")], "more v")
        step = self.write("steps", {"set": {"x": [0], "limit": 1, "go": True}})
        self.assertIn('"max_steps" of 65536', self.gradc("run", path, "--steps", step, "--device=cpu", status=2).stderr)

    def test_a_loop_of_no_passes_hands_the_gradient_back(self):
        body = graph([node("Mul", "v v", "next"), node("Less", "i three", "more")], BODY_INPUTS, "more next")
        counts = [protos.tensor(name, [], [count], INT64) for name, count in (("none", 0), ("three", 3))]
        nodes = [node("Loop", "none go x", "last", body=body), node("ReduceSum", "last", "y", keepdims=0)]
        path = self.save(model(nodes, [port("go", [], BOOL)], stored=[protos.tensor("x", [2], [3, 4]), *counts]))
        [call] = self.calls(path, {"set": {"go": True}, "grad": True, "loss": "y"})
        self.assertEqual(call["gradients"]["x"]["data"], [1, 1])

    def test_a_carried_value_may_grow(self):
        path = self.loop("n go x", [node("Concat", "v x", "next", axis=0)], "c next")
        self.assertEqual(self.result(path, x=[1, 2], n=2, go=True), [1, 2] * 3)

    def test_a_branch_follows_each_pass_and_the_model_imports(self):
        halve = graph([scalar("two", 2), node("Div", "v two", "out")], outputs="out")
        grow = graph([scalar("three", 3), node("Mul", "v three", "out")], outputs="out")
        body = [node("Greater", "v limit", "big"), node("If", "big", "next", then_branch=halve, else_branch=grow)]
        path = self.loop("n - x", body, "c next next", "last y")
        self.gradc("import", path, "--out", "graph.json")
        self.assertIn('"big": "v > limit"', (self.folder / "graph.json").read_text())
        for file in (path, "graph.json"):
            self.assertEqual(self.result(file, x=[1], limit=5, n=5), [3, 9, 4.5, 13.5, 6.75])
        steps = [{"set": {"x": [1], "limit": 5, "n": n}} for n in (5, 500)]
        self.assertEqual(len({call["stats"]["kernels"] for call in self.calls(path, *steps)}), 1)

    def test_scan_takes_axes_and_directions(self):
        body = graph([node("Add", "s a", "t"), node("Sin", "t", "u")], [port("s", None), port("a", None)], "t u")
        settings = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]}
        scan = node("Scan", "first x", "last y", body=body, num_scan_inputs=1, **settings)
        path = self.save(model([scan], [port("x", [2, 3])], stored=[protos.tensor("first", [2], [0, 10])]))
        self.assert_close(self.result(path, x=[[1, 2, 3], [4, 5, 6]]), [math.sin(t) for t in (3, 5, 6, 16, 21, 25)])
