"""Inputs of unknown rank, and a dimension's name that stands for two sizes."""

from case import OnnxTest
from harness import ENVIRONMENT
from protos import model, node, port, tensor

JOINED = model([node("Concat", "a b", "y", axis=1)], [port("a", ["batch", "n"]), port("b", ["batch", "n"])])
NEGATED = model([node("Neg", "x", "y")], [port("x", None)])


class OpenShapes(OnnxTest):
    def shapes(self, path, *values):
        return [call["outputs"]["y"]["shape"] for call in self.calls(path, *({"set": each} for each in values))]

    def test_an_input_of_unknown_rank_takes_each_shape_in_turn(self):
        self.imported(NEGATED)
        values = [[[1, 2, 3], [4, 5, 6]], [1, 2], {"shape": [], "data": 1}, {"shape": [2, 1, 2], "normal": [0, 1]}]
        for path in ("model.onnx", "graph.json"):
            self.assertEqual(self.shapes(path, *({"x": x} for x in values)), [[2, 3], [2], [], [2, 1, 2]])

    def test_no_axis_of_unknown_rank_is_taken_for_the_last(self):
        self.save(model([node("Softmax", "x", "y", axis=0)], [port("x", None)], opset=11))
        self.assert_close(self.result("model.onnx", x=[[0, 0], [0, 0]]), [0.25] * 4)

    def test_a_default_may_be_replaced_at_another_size(self):
        self.save(model([node("Neg", "x", "y")], [port("x", ["n"])], stored=[tensor("x", [2], [1, 2])]))
        self.assertEqual(self.shapes("model.onnx", {}, {"x": [1, 2, 3]}), [[2], [3]])

    def test_a_name_may_stand_for_two_sizes(self):
        wide, narrow = [[1, 2, 3]], [[4]]
        steps = [{"a": wide, "b": narrow}, {"a": wide, "b": wide}, {"a": narrow, "b": wide}]
        self.assertEqual(self.shapes(self.save(JOINED), *steps), [[1, 4], [1, 6], [1, 4]])

    def test_a_name_may_stand_for_two_sizes_in_one_input(self):
        self.save(model([node("Neg", "x", "y")], [port("x", ["n", "n"])]))
        self.assertEqual(self.shapes("model.onnx", {"x": [[1], [2]]}), [[2, 1]])

    def test_a_size_that_the_user_states_still_binds(self):
        self.write("a.csv", "1.5,2,3\n")
        flags = ["--input", "a=a.csv", "--input", "b=a.csv", "--dim", "n=2"]
        self.assertIn("--dim", self.gradc("run", self.save(JOINED), *flags, status=2).stderr)

    def test_commands_that_rework_the_graph(self):
        self.write("a.csv", "1.5,2\n3,4\n5,6\n")
        self.write("b.csv", "7.5,8,9\n7,8,9\n7,8,9\n")
        for contents, inputs, shape in ((JOINED, ["a=a.csv", "b=b.csv"], [3, 5]), (NEGATED, ["x=a.csv"], [3, 2])):
            flags = [
                self.save(contents, f"{len(inputs)}.onnx"),
                *(word for each in inputs for word in ("--input", each)),
            ]
            want = self.json("run", *flags, "--device", "cpu")["outputs"]["y"]
            self.assertEqual(want["shape"], shape)
            self.assertEqual(self.json("predict", *flags, "--device", "cpu", "--batch-size", 2)["outputs"]["y"], want)
            self.gradc("diff", *flags, "--devices", "ref,cpu", "--every-kernel")
            self.gradc("test", *flags, "--update", "--device", "cpu")
            self.gradc(
                "shrink",
                *flags,
                "--command",
                "gradc run {} --device cpu && false",
                "--out",
                f"{len(inputs)}.json",
                env=ENVIRONMENT,
            )
