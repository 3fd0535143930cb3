"""Reading ONNX files: their structure, their data, and what is refused."""

import math
import os
import tempfile

from case import OnnxTest
from protos import (
    BOOL,
    COMPLEX,
    FLOAT8,
    FLOAT16,
    INT64,
    STRING,
    Reference,
    external,
    function,
    graph,
    integers,
    message,
    model,
    node,
    noise,
    pack,
    port,
    scalar,
    tensor,
)

X = [port("x", ["batch", 2])]


class Reading(OnnxTest):
    def test_a_tensor_proto_binds_named_and_unnamed_dimensions(self):
        self.save(model([node("Neg", "x", "y")], [port("x", ["batch", None])]))
        self.save(tensor("", [1, 3], [1, 2, 3]), "x.pb")
        y = self.json("run", "model.onnx", "--device", "cpu", "--input", "x=x.pb")["outputs"]["y"]
        self.assertEqual(y, {"dtype": "f32", "shape": [1, 3], "data": [-1, -2, -3]})

    def test_typed_fields_hold_numbers_and_the_bits_of_halves(self):
        halves = message((1, 2), (2, FLOAT16), (8, "y"), (5, 0x3C00, 0xC000))
        self.assertEqual(self.result(self.save(model([], stored=[halves]))), [1, -2])
        short = message((1, 3), (2, INT64), (8, "y"), (7, 1, 2))
        self.assertIn("has 2 values, but its shape is [3]", self.refusal(model([], stored=[short])))

    def test_large_weights_are_read_from_any_alignment(self):
        for name in ("w", "ww", "www", "wwww"):
            self.save(model([node("ReduceSum", name, "y")], stored=[tensor(name, [5000], range(5000))]))
            self.assertEqual(self.result("model.onnx"), [sum(range(5000))])

    def test_shape_arithmetic_leaves_no_kernel(self):
        nodes = [
            node("Shape", "x", "shape"),
            node("Gather", "shape first", "rows"),
            node("Mul", "rows two", "count"),
            node("Reshape", "x count", "flat"),
            node("Exp", "flat", "y"),
        ]
        self.save(model(nodes, X, stored=[integers("first", 0), integers("two", 2)]))
        for call, rows in zip(
            self.calls("model.onnx", {"set": {"x": [[0, 0]]}}, {"set": {"x": [[0, 0]] * 3}}), (1, 3), strict=True
        ):
            self.assertEqual(call["outputs"]["y"]["shape"], [2 * rows])
            self.assertEqual(call["stats"]["kernels"], 1)

    def test_shape_arithmetic_rounds_as_f32_does(self):
        nodes = [
            node("Shape", "x", "shape"),
            node("Cast", "shape", "real", to=1),
            node("Mul", "real scale", "scaled"),
            node("Floor", "scaled", "whole"),
            node("Cast", "whole", "size", to=INT64),
            node("ConstantOfShape", "size", "y"),
        ]
        self.save(model(nodes, [port("x", [10])], stored=[tensor("scale", [], [0.7])]))
        self.assertEqual(len(self.result("model.onnx", x=0)), 7)

    def test_an_input_that_decides_a_shape_joins_the_key(self):
        self.save(model([node("Reshape", "x shape", "y")], [port("x", [6]), port("shape", [2], INT64)]))
        shapes = [[2, 3], [3, 2], [2, 3]]
        calls = self.calls("model.onnx", *({"set": {"x": i, "shape": shape}} for i, shape in enumerate(shapes)))
        self.assertEqual([call["outputs"]["y"]["shape"] for call in calls], shapes)
        self.assertEqual([call["stats"]["recorded"] for call in calls], [1, 1, 0])

    def test_only_the_taken_branch_is_built(self):
        squeezed = graph([node("Squeeze", "x axis", "out")], outputs="out", stored=[integers("axis", 0)])
        negated = graph([node("Neg", "x", "out")], outputs="out")
        self.save(
            model(
                [node("If", "single", "y", then_branch=squeezed, else_branch=negated)], [*X, port("single", [], BOOL)]
            )
        )
        self.assertEqual(self.result("model.onnx", x=[[1, 2]], single=True), [1, 2])
        self.assertEqual(self.result("model.onnx", x=[[1, 2], [3, 4]], single=False), [-1, -2, -3, -4])

    def test_functions_are_inlined_with_their_attributes_and_defaults(self):
        body = [node("Neg", "a", "inner"), node("LeakyRelu", "inner", "b", alpha=Reference("slope"))]
        leak = function("local.Leak", "a", "b", body, slope=0.5)
        nodes = [node("local.Leak", "x", "inner"), node("local.Leak", "inner", "y", slope=0.25)]
        self.assertEqual(self.result(self.save(model(nodes, X, functions=[leak])), x=[[8, -8]]), [4, -2])

    def test_softmax_before_opset_13_takes_all_later_axes(self):
        for opset, share in ((11, 1 / 4), (13, 1 / 2)):
            self.save(model([node("Softmax", "x", "y", axis=1)], [port("x", [1, 2, 2])], opset=opset))
            self.assertEqual(self.result("model.onnx", x=0), [share] * 4)

    def test_padding_from_inside_by_more_than_the_axis(self):
        stored = [tensor("x", [4], [1, 2, 3, 9]), integers("pads", 5, -1)]
        for mode, want in (("edge", [1] * 5), ("reflect", [2, 1, 2, 3, 2]), ("wrap", [2, 3, 1, 2, 3])):
            self.save(model([node("Pad", "x pads", "y", mode=mode)], stored=stored, opset=19))
            self.assertEqual(self.result("model.onnx"), [*want, 1, 2, 3])

    def test_the_last_of_repeated_updates_wins(self):
        stored = [
            tensor("x", [3], [9, 9, 9]),
            integers("at", 0, 2, 0, 2, 0),
            tensor("new", [5], [1, 2, 3, 4, math.inf]),
        ]
        self.assertEqual(
            self.result(self.save(model([node("ScatterElements", "x at new", "y")], stored=stored))), ["inf", 9, 4]
        )

    def test_top_k_of_a_long_axis_agrees_with_a_sort(self):
        x = [i * 37 % 500 for i in range(1000)]
        for k, largest in ((3, 1), (3, 0), (40, 1)):
            top = node("TopK", "x k", "values y", largest=largest)
            self.save(model([top], [port("x", [1000])], stored=[integers("k", k)]))
            want = sorted(range(1000), key=x.__getitem__, reverse=bool(largest))[:k]
            self.assertEqual(self.result("model.onnx", x=x), want)

    def test_inverse_and_hyperbolic_functions_hold_over_their_range(self):
        wide, unit = [-1e30, -30, -1.5, -1e-12, 0.3, 1, 1e5], [-1, -0.999, -1e-12, 0.3, 0.8]
        ranges = {"atan": wide, "asinh": wide, "asin": unit, "acos": unit, "atanh": unit[2:]}
        ranges |= {"acosh": [1.5, 30, 1e30], "sinh": [-89, -1e-12, 0.3], "cosh": [-89, 0, 2]}
        for name, points in ranges.items():
            self.save(model([node(name.title(), "x", "y")], [port("x", ["n"])]))
            for got, x in zip(self.result("model.onnx", x=points), points, strict=True):
                self.assertAlmostEqual(got / getattr(math, name)(x), 1, delta=2e-6, msg=f"{name}({x})")

    def test_gradc_test_runs_each_data_set(self):
        self.save(model([node("Neg", "x", "y")], X), "suite/neg/model.onnx")
        for number, answer in enumerate(([-1, -2], [-1, 2])):
            self.save(tensor("", [1, 2], [1, 2]), f"suite/neg/test_data_set_{number}/input_0.pb")
            self.save(tensor("", [1, 2], answer), f"suite/neg/test_data_set_{number}/output_0.pb")
            report = self.json("test", "suite", "--device", "cpu", status=number)
            self.assertEqual((report["passed"], report["failed"]), (1 - number, number))


class ExternalData(OnnxTest):
    def reading(self, **entries):
        return model([], stored=[external("y", [2], **entries)])

    def test_it_is_read_from_inside_the_folder(self):
        self.save(b"pad" + pack([3, 4]), "net/data/weights.bin")
        self.save(self.reading(location="data/weights.bin", offset=3, length=8), "net/model.onnx")
        self.assertEqual(self.result("net/model.onnx"), [3, 4])

    def test_links_into_one_folder_are_followed(self):
        self.save(pack([3, 4]), "blobs/1")
        self.save(self.reading(location="weights.bin"), "blobs/2")
        (self.folder / "net").mkdir()
        (self.folder / "net/weights.bin").symlink_to("../blobs/1")
        (self.folder / "net/model.onnx").symlink_to("../blobs/2")
        self.assertEqual(self.result("net/model.onnx"), [3, 4])

    def test_nothing_outside_the_folder_is_read(self):
        self.save(pack([3, 4]), "net-other/weights.bin")
        (self.folder / "net").mkdir()
        (self.folder / "net/link").symlink_to("../net-other/weights.bin")
        for location in ("../net-other/weights.bin", self.folder / "net-other/weights.bin", "link"):
            self.assertIn("outside the model's folder", self.refusal(self.reading(location=location), "net/model.onnx"))

    def test_a_model_from_standard_input_has_no_folder(self):
        with tempfile.NamedTemporaryFile(dir="/dev/shm") as weights:
            weights.write(pack([3, 4]))
            weights.flush()
            name = self.save(self.reading(location=os.path.relpath(weights.name, "/dev")))
            with open(self.folder / name, "rb") as given:
                refused = self.gradc("run", "/dev/stdin", "--device", "cpu", stdin=given, status=2)
        self.assertIn("outside the model's folder", refused.stderr)

    def test_missing_and_short_data_are_named(self):
        self.assertIn("'weights.bin' is not a file", self.refusal(self.reading(location="weights.bin")))
        self.save(pack([3, 4]), "weights.bin")
        self.assertIn("cut short", self.refusal(self.reading(location="weights.bin", offset=4)))
        self.assertIn("has 4 bytes", self.refusal(self.reading(location="weights.bin", length=4)))


class Refusing(OnnxTest):
    def test_one_message_lists_everything_unsupported(self):
        nodes = [
            node("ImageDecoder", "x", "a"),
            node("ImageDecoder", "a", "b"),
            node("com.example.Magic", "b", "c"),
            node("Relu", "c", "d", shine=1),
            node("Cast", "d", "e", to=COMPLEX),
            node("Relu", "small", "f"),
            node("Pad", "e pads", "y", mode="mirror"),
        ]
        stored = [tensor("w", [1], [0], COMPLEX), tensor("small", [1], [0], FLOAT8)]
        text = self.refusal(model(nodes, [*X, port("words", [1], STRING)], stored=stored))
        self.assertEqual(text.count("error"), 1)
        for line in (
            "op ImageDecoder: node 'a', node 'b'",
            "op com.example.Magic: node 'c'",
            "attribute 'shine' of Relu: node 'd'",
            "type complex64: initialiser 'w', node 'e'",
            "type float8e4m3fn in Relu: node 'f'",
            "attribute 'mode' = 'mirror' of Pad: node 'y'",
            "type string: input 'words'",
        ):
            self.assertIn(line, text)

    def test_a_function_that_calls_itself(self):
        endless = function("local.Again", "a", "b", [node("local.Again", "a", "b")])
        self.assertIn(
            "nest past the limit", self.refusal(model([node("local.Again", "x", "y")], X, functions=[endless]))
        )

    def test_functions_that_multiply_a_name_an_attribute_or_a_constant(self):
        bodies = {
            "name": node("Neg", "n" * 100_000, "b"),
            "attribute": node("Transpose", "a", "b", perm=[0] * 20_000),
            "constant": node("Constant", "", "b", value=tensor("", [25_000], [0] * 25_000)),
        }
        doublings = [
            function(f"local.F{i + 1}", "a", "b", [node(f"local.F{i}", "a", "c"), node(f"local.F{i}", "c", "b")])
            for i in range(18)
        ]
        for what, body in bodies.items():
            functions = [function("local.F0", "a", "b", [body]), *doublings]
            refusal = self.refusal(model([node("local.F18", "x", "y")], X, functions=functions))
            self.assertIn("expands past the limit of 512", refusal, what)

    def test_sizes_that_ask_for_endless_work_while_the_graph_is_built(self):
        long = [port("x", [2**30])]
        stored = [integers("one", 1), integers("huge", 2**31 - 1)]
        for nodes, cause in (
            ([node("HannWindow", "huge", "y")], "samples is past the limit"),
            ([node("Resize", "x - - huge", "y")], "positions is past the limit"),
            ([node("Resize", "x - - one", "y", mode="linear", antialias=1)], "taps are past the limit"),
        ):
            self.assertIn(cause, self.refusal(model(nodes, long, stored=stored)))

    def test_a_file_cut_short_anywhere(self):
        whole = model([scalar("two", 2), node("Mul", "w two", "y")], stored=[noise("w", [2])])
        for length in range(len(whole)):
            self.assertIn("model.onnx", self.refusal(whole[:length]))
