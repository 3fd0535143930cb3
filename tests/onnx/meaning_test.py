"""Operators at their edges, against values worked out from the specification or from PyTorch's rules."""

import json
import math

from case import OnnxTest
from protos import BOOL, DOUBLE, FLOAT16, INT32, INT64, function, graph, integers, model, node, port, scalar, tensor

INF, NAN = math.inf, math.nan


class Meaning(OnnxTest):
    def outputs(self, nodes, stored, names="y", opset=21, **options):
        results = self.calls(self.save(model(nodes, outputs=names, stored=stored, opset=opset, **options)), {})[0]
        return [results["outputs"][name]["data"] for name in names.split()]

    def gradients(self, nodes, stored, opset=21):
        """Of the sum of y."""
        nodes = [*nodes, node("ReduceSum", "y", "loss")]
        imported = self.imported(model(nodes, outputs="loss", stored=stored, opset=opset))
        self.write("trained.json", json.dumps(imported | {"loss": "loss"}))
        return {
            name: entry["data"] for name, entry in self.calls("trained.json", {"grad": True})[0]["gradients"].items()
        }

    def test_a_newer_opset_runs_what_has_not_changed(self):
        self.assertEqual(self.outputs([node("Neg", "x", "y")], [tensor("x", [1], [2])], opset=99), [[-2]])
        changed = model([node("Neg", "x", "y", twice=1)], stored=[tensor("x", [1], [2])], opset=99)
        self.assertIn("attribute 'twice' of Neg", self.refusal(changed))

    def test_integer_reductions_are_exact_where_their_sums_overflow(self):
        top = 2**63 - 1
        for op, kind, values, want in (
            ("ReduceMean", INT64, [top, top, top - 3], top - 1),
            ("ReduceMean", INT64, [6, -1], 2),
            ("ReduceMean", INT32, [-6, 1], -2),
            ("ReduceL2", INT32, [2**30 + 1, 0], 2**30 + 1),
            ("ReduceL2", INT64, [3 * (10**10 + 1), 4 * (10**10 + 1) + 1], 5 * (10**10 + 1)),
            ("ReduceL2", INT32, [3, 3], 4),
            ("ReduceL2", INT32, [0, 0], 0),
            ("ReduceLogSum", INT32, [10, 11], 3),
            ("ReduceLogSumExp", INT32, [2**30 + 1] * 3, 2**30 + 2),
        ):
            stored = [tensor("x", [len(values)], values, kind)]
            self.assertEqual(self.outputs([node(op, "x", "y")], stored), [[want]], (op, values))

    def test_a_range_whose_span_overflows(self):
        for step, want in ((2**62, [-3 * 2**61, -(2**61), 2**61]), (-(2**62), [])):
            stored = [
                tensor(name, [], [at], INT64) for name, at in zip("abc", (-3 * 2**61, 3 * 2**61, step), strict=True)
            ]
            self.assertEqual(self.outputs([node("Range", "a b c", "y")], stored), [want])

    def test_top_k_puts_nan_above_infinity(self):
        for length in (4, 600):  # Each way of finding them.
            stored = [tensor("x", [length], [INF, NAN, INF, NAN] + [0] * (length - 4)), integers("k", 2)]
            self.assertEqual(self.outputs([node("TopK", "x k", "y at")], stored, "at"), [[1, 3]])
            stored[0] = tensor("x", [length], [NAN, INF, NAN, INF] + [NAN] * (length - 4))
            self.assertEqual(self.outputs([node("TopK", "x k", "y at", largest=0)], stored, "at"), [[1, 3]])

    def test_float_attributes_are_f32_in_f64_arithmetic(self):
        stored = [tensor("x", [1], [-1], DOUBLE)]
        self.assertEqual(self.outputs([node("LeakyRelu", "x", "y", alpha=0.1)], stored), [[-13421773 / 2**27]])
        self.assertEqual(self.outputs([node("HardSigmoid", "x", "y")], stored), [[0.5 - 13421773 / 2**26]])

    def test_the_sign_of_nan_is_nan(self):
        self.assertEqual(self.outputs([node("Sign", "x", "y")], [tensor("x", [2], [NAN, -2])]), [["nan", -1]])

    def test_clip_passes_no_gradient_on_a_bound(self):
        nodes = [scalar("low", 0), scalar("high", 6), node("Clip", "x low high", "y")]
        self.assertEqual(self.gradients(nodes, [tensor("x", [3], [0, 1, 6])])["x"], [0, 1, 0])

    def test_a_size_past_the_limit_is_refused_by_its_own_value(self):
        stored = [integers("size", 2**41), integers("zero", 0)]
        for given in ("size", "computed"):
            nodes = [node("Add", "size zero", "computed"), node("ConstantOfShape", given, "x"), node("Shape", "x", "y")]
            self.assertIn(f"{2**41} is past the limit", self.refusal(model(nodes, stored=stored)))

    def test_a_bound_of_clip_that_is_left_out_is_finite(self):
        [got] = self.outputs([scalar("low", 0), node("Clip", "x low", "y")], [tensor("x", [2], [-INF, INF])])
        self.assert_close(got, [0, 3.4028235e38])

    def test_a_mask_of_one_column_is_broadcast_and_from_opset_24_padded(self):
        stored = [tensor("q", [1, 1, 1, 1], [0]), tensor("v", [1, 1, 2, 1], [1, 3]), tensor("mask", [1, 1], [0])]
        for opset, want in ((23, 2), (24, 1)):
            self.assertEqual(self.outputs([node("Attention", "q v v mask", "y")], stored, opset=opset), [[want]])

    def test_a_query_that_sees_no_key_gives_zeros_whatever_its_scores(self):
        stored = [tensor("q", [1, 1, 1, 1], [NAN]), tensor("v", [1, 1, 2, 1], [1, 3])]
        stored.append(tensor("mask", [1, 2], [False, False], BOOL))
        for cap in (0.0, 2.0):
            nodes = [node("Attention", "q v v mask", "y", softcap=cap)]
            self.assertEqual(self.outputs(nodes, stored, opset=24), [[0]])

    def test_a_cast_to_f16_rounds_masked_scores(self):
        values = {"q": ([1, 1], [1]), "kt": ([1, 2], [0, 4]), "mask": ([2], [-65504] * 2), "v": ([2, 1], [0, 1])}
        nodes = [node("MatMul", "q kt", "a"), node("Add", "a mask", "b"), node("Cast", "b", "c", to=FLOAT16)]
        nodes += [node("Softmax", "c", "p"), node("MatMul", "p v", "y")]
        self.assertEqual(self.outputs(nodes, [tensor(name, *each, FLOAT16) for name, each in values.items()]), [[0.5]])

    def test_each_stage_of_attention(self):
        stored = [tensor("q", [1, 1, 1, 1], [1]), tensor("k", [1, 1, 2, 1], [0, 4]), tensor("mask", [1, 2], [1, -1])]
        capped = 2 * math.tanh(2)
        first = 1 / (1 + math.exp(capped - 2))
        for mode, want in enumerate(([0, 4], [0, capped], [1, capped - 1], [first, 1 - first])):
            nodes = [node("Attention", "q k k mask", "y - - shown", softcap=2.0, qk_matmul_output_mode=mode)]
            self.assert_close(self.outputs(nodes, stored, "shown", opset=24)[0], want)

    def test_recurrent_activations_take_the_alphas_in_turn(self):
        stored = [tensor("x", [1, 1, 1], [-2]), tensor("w", [2, 1, 1], [1, 1])]
        cell = node(
            "RNN",
            "x w w",
            "y",
            direction="bidirectional",
            activations=["leakyrelu", "Affine"],
            activation_alpha=[0.5, 3.0],
            activation_beta=[1.0],
        )
        self.assertEqual(self.outputs([cell], stored), [[-1, -5]])

    def test_withdrawn_operators(self):
        stored = [tensor("x", [1, 1, 2, 2], [1, 2, 3, 4])]
        for op, attributes, want in (
            ("Affine", {"alpha": 2.0, "beta": 1.0}, [3, 5, 7, 9]),
            ("Scale", {"scale": 2.0}, [2, 4, 6, 8]),
            ("Crop", {"border": [1, 0, 0, 0]}, [2, 4]),
            ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}, [2 * math.tanh(x / 2) for x in (1, 2, 3, 4)]),
            (
                "ParametricSoftplus",
                {"alpha": 2.0, "beta": 0.5},
                [2 * math.log1p(math.exp(x / 2)) for x in (1, 2, 3, 4)],
            ),
            ("MeanVarianceNormalization", {"normalize_variance": 0}, [-1.5, -0.5, 0.5, 1.5]),
        ):
            self.assert_close(self.outputs([node(op, "x", "y", **attributes)], stored, opset=7)[0], want)

    def test_a_long_chain_of_branches(self):
        nodes = [scalar("x0", 0), scalar("one", 1)]
        for i in range(3000):
            sides = {
                f"{side}_branch": graph([node(op, f"x{i} one", "y")]) for side, op in (("then", "Add"), ("else", "Sub"))
            }
            nodes.append(node("If", "yes", f"x{i + 1}", **sides))
        self.assertEqual(self.outputs(nodes, [tensor("yes", [], [True], BOOL)], "x3000"), [[3000]])

    def test_nested_functions_may_use_the_same_names(self):
        functions = [function("local.F0", "a", "b", [node("Identity", "a", "b")])]
        for i in range(50):
            body = [node("Add", "a a", "twice"), node(f"local.F{i}", "twice", "b")]
            functions.append(function(f"local.F{i + 1}", "a", "b", body))
        nodes = [node("local.F50", "y/twice", "y")]
        [got] = self.outputs(nodes, [tensor("y/twice", [1], [1])], functions=functions)
        self.assert_close(got, [2**50])

    def test_gradients_at_zeros_knees_and_ties(self):
        for op, attributes, values, want in (
            ("GlobalLpPool", {"p": 3}, [0, 0], [0, 0]),
            ("GlobalMaxPool", {}, [1, 1], [1, 0]),
            ("HardSigmoid", {"alpha": 0.25}, [-2, 0, 2], [0, 0.25, 0]),
        ):
            got = self.gradients([node(op, "x", "y", **attributes)], [tensor("x", [1, 1, len(values)], values)])
            self.assertEqual(got["x"], want, op)
            for name in ("graph.json", "graph.safetensors"):
                (self.folder / name).unlink()

    def test_statistics_move_once_for_each_use_that_runs(self):
        stored = [tensor(name, [1], [1]) for name in ("scale", "shift", "mean", "var")]
        stored += [tensor("x", [2, 1], [0, 0])]

        def norm(name):
            return node("BatchNormalization", "x scale shift mean var", name)

        sides = {"then_branch": graph([norm("y")]), "else_branch": graph([node("Identity", "x", "y")])}
        nodes = [norm("a"), node("If", "again", "b", **sides), norm("c"), node("Sum", "a b c", "y")]
        self.save(model(nodes, [port("again", [], BOOL)], stored=stored))
        for again, uses in ((True, 3), (False, 2)):
            calls = self.calls("model.onnx", {"set": {"again": again}, "training": True}, {"outputs": ["mean"]})
            self.assert_close(calls[1]["outputs"]["mean"]["data"], [0.9**uses])
