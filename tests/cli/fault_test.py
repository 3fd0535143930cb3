"""diff, shrink, gradcheck and --check-finite, on faults that need no planting."""

import json
import math
import shlex
import unittest

from harness import GRADC, ROOT, CommandTest


def node(op, *args, **attributes):
    return {"op": op, "args": list(args), **attributes}


def chain(length=40, special=None):
    """n0 to n39, each of the one before: n19 is large, n20 overflows f32, and n21 brings it back."""
    special = special or {19: ("mul", 1e20), 20: ("square",), 21: ("log1p",)}
    nodes = {}
    for i in range(length):
        op, *args = special.get(i, [("add", 0.5), ("sqrt",), ("mul", 1.25)][i % 3])
        nodes[f"n{i}"] = node(op, f"n{i - 1}" if i else "x", *args)
    return {"inputs": {"x": {"shape": [30, 20], "uniform": [1, 2]}}, "nodes": nodes, "outputs": [f"n{length - 1}"]}


def with_loss(params, nodes):
    return {"params": params, "nodes": nodes, "outputs": ["loss"], "loss": "loss"}


# The sum over each row of a softmax is 1, so the gradient is truly zero, and all noise.
NOISE = with_loss(
    {"w": {"shape": [8, 50], "normal": [0, 1]}},
    {"p": node("softmax", "w"), "scaled": node("mul", "p", 0.3), "loss": node("sum", "scaled")},
)


class DiffTest(CommandTest):
    def test_overflow_in_the_gradient_of_a_loop_is_named(self):
        body = {"big": "prod(row - state)", "next": "tanh(state + big)"}
        graph = with_loss(
            {"first": {"data": [1.5]}, "rows": {"shape": [2, 50], "uniform": [9, 11]}},
            {"last": node("scan", "first", "rows", body="step"), "loss": node("sum", "last")},
        ) | {"blocks": {"step": {"args": ["state", "row"], "nodes": body, "outputs": ["next"]}}}
        fault = self.json("diff", self.write("g.json", graph), "--grad", "--devices=ref,cpu", status=1)["fault"]
        self.assertEqual((fault["kind"], fault["op"]), ("overflow", "prod"))
        self.assertGreater(fault["element"]["reference"], 1e39)

    def test_overflow_is_named_and_shrinks(self):
        graph = self.write("chain.json", chain())
        fault = self.json("diff", graph, "--devices", "ref,vulkan", status=1)["fault"]
        self.assertEqual((fault["kind"], fault["node"], fault["op"]), ("overflow", "n20", "square"))
        self.assertEqual((fault["device"], fault["element"]["got"]), ("vulkan:0", "inf"))
        self.assertGreater(fault["element"]["reference"], 1e39)

        self.assertLessEqual(self.json("shrink", graph, "--devices", "ref,vulkan", "--out", "s.json")["nodes"], 3)
        (self.folder / graph).unlink()
        self.assertIn(
            "'n20' (square) overflows", self.gradc("diff", "s.json", "--devices", "ref,vulkan", status=1).stdout
        )
        self.gradc("test", "s.json", "--device", "ref")
        self.gradc("test", "s.json", "--device", "vulkan", status=1)

    def test_overflow_that_ends_in_a_finite_result(self):
        graph = self.write("g.json", chain(4, {0: ("mul", 1e20), 1: ("square",), 2: ("rsqrt",), 3: ("mul", 1e20)}))
        self.assertEqual(self.json("diff", graph, "--devices", "cpu,ref", status=1)["fault"]["node"], "n1")

    def test_rounding_passes_unless_a_tolerance_is_given(self):
        diff = ["diff", self.write("g.json", NOISE), "--grad", "--devices", "ref,cpu"]
        self.assertEqual(self.json(*diff)["calls"][0]["verdict"], "rounding")
        self.assertIn("only by rounding", self.gradc(*diff, "--rtol", "1e-4", status=1).stdout)
        self.gradc(*diff, "--atol", "1e-5")

    def test_a_number_or_a_cast_that_rounds_is_no_miscompilation(self):
        nodes = {
            "zero": node("sub", "x", 0.1),
            "l": node("log", "x"),
            "same": node("cast", "l", dtype="f32"),
            "nought": node("sub", "same", "l"),
        }
        graph = self.write("g.json", {"inputs": {"x": {"data": [0.1]}}, "nodes": nodes, "outputs": ["zero", "nought"]})
        self.assertEqual(self.json("diff", graph, "--devices", "ref,cpu")["calls"][0]["verdict"], "rounding")

    def test_finite_against_non_finite_is_never_rounding(self):
        graph = self.write("g.json", chain(3, {0: ("mul", 1e-30), 1: ("square",), 2: ("log",)}))
        fault = self.json("diff", graph, "--devices", "ref,cpu", status=1)["fault"]
        self.assertEqual((fault["kind"], fault["node"], fault["device"]), ("not_finite", "n2", "cpu"))
        self.assertIn("after 'n1' (square) underflows f32", fault["message"])
        self.assertEqual(float(fault["element"]["got"]), -math.inf)
        self.assertAlmostEqual(fault["element"]["reference"], 2 * math.log(1.5e-30), delta=1)

    def test_a_cancellation_is_not_called_an_underflow(self):
        graph = self.write("g.json", chain(4, {0: ("mul", 1e-9), 1: ("exp",), 2: ("log",), 3: ("log",)}))
        fault = self.json("diff", graph, "--devices", "ref,cpu", status=1)["fault"]
        self.assertEqual((fault["kind"], fault["node"]), ("not_finite", "n3"))
        self.assertNotIn("underflows", fault["message"])
        self.assertAlmostEqual(fault["element"]["reference"], math.log(1.5e-9), delta=0.5)

    def test_every_kernel_holds_in_poisoned_memory(self):
        for name in ["networks/attention", "networks/convolution", "norm/trains", "traps/masked_softmax"]:
            for precision in ["f32", "f16"]:
                flags = ["--graph-steps", "--every-kernel", "--poison", "--matmul-precision", precision]
                self.gradc("diff", ROOT / f"graphs/cases/{name}.json", *flags)

    def test_steps(self):
        graph = self.write("g.json", chain(2, {0: ("square",), 1: ("log",)}))
        steps = self.write("s.jsonl", '{}\n{"set": {"x": 1e30}}\n')
        result = self.json("diff", graph, "--devices", "ref,cpu", "--steps", steps, status=1)
        self.assertEqual([call["verdict"] for call in result["calls"]], ["agree", "differ"])

    def test_bad_usage(self):
        graph = self.write("g.json", chain(2))
        for flags in [["--devices", "cpu"], ["--devices", "cpu,gpu"], ["--repeat", "0"], ["--grad"], ["--rtol", "-1"]]:
            self.gradc("diff", graph, *flags, status=2)
        self.assertIn("nothing to shrink", self.gradc("shrink", graph, "--out", "s.json", status=2).stderr)
        self.gradc("shrink", graph, "--out", graph, status=2)


class FalseAlarmTest(CommandTest):
    def test_right_devices_agree_on_the_small_workloads(self):
        for name, flags in {"mlp_grad": ["--grad"], "mlp_replay": [], "sigmoid_1m": []}.items():
            self.assertIn("PASS", self.gradc("diff", ROOT / f"graphs/workloads/both/{name}.json", *flags).stdout)

    def test_fuzz_does_not_blame_a_device_for_a_result_too_large_for_its_dtype(self):
        printed = self.gradc("fuzz", "--device", "cpu", "--seed", 904973, "--count", 2).stdout
        self.assertIn("1 passed, 0 failed, 1 skipped with a value too large", printed)

    def test_fuzz_skips_f64_on_a_device_without_it(self):
        flags = ["--device", "vulkan", "--limits", "no-f64", "--dtype", "f64", "--count", "2"]
        totals = self.json("fuzz", *flags, status=2)
        self.assertEqual((totals["passed"], totals["failed"], totals["skipped"]), (0, 0, 2))


class FiniteTest(CommandTest):
    def test_names_a_value_that_its_own_kernel_hides(self):
        graph = self.write("g.json", chain(special={19: ("mul", 1e20), 20: ("square",), 21: ("tanh",)}))
        self.gradc("run", graph, "--device", "cpu")
        for device in ["cpu", "vulkan"]:
            self.assertIn(
                "'n20' (square)", self.gradc("run", graph, "--device", device, "--check-finite", status=1).stderr
            )
        self.assertEqual(self.json("diff", graph, "--check-finite", status=1)["fault"]["node"], "n20")

    def test_names_a_gradient_and_changes_nothing(self):
        graph = self.write(
            "g.json", with_loss({"w": {"data": [4, 0]}}, {"r": node("sqrt", "w"), "loss": node("sum", "r")})
        )
        steps = self.write("s.jsonl", '{"update": {"optimizer": "sgd", "lr": 1}}\n{"outputs": ["w"]}\n')
        for device in ["cpu", "ref"]:
            lines = self.gradc("run", graph, "--device", device, "--check-finite", "--steps", steps, "--json", status=1)
            failed, after = map(json.loads, lines.stdout.splitlines())
            self.assertIn("the gradient of 'r' (sqrt) is the first to produce infinity, at [1]", failed["error"])
            self.assertEqual(after["outputs"]["w"]["data"], [4, 0])

    def test_a_mask_is_no_fault(self):
        graph = {
            "inputs": {"x": {"data": [1, 2]}, "mask": {"data": [0, "-inf"]}},
            "nodes": {"s": node("add", "x", "mask"), "p": node("softmax", "s")},
            "outputs": ["p"],
        }
        self.gradc("run", self.write("g.json", graph), "--device", "cpu", "--check-finite")


class ShrinkTest(CommandTest):
    def test_a_users_command(self):
        graph = self.write("g.json", chain())
        command = f"{shlex.quote(GRADC)} run {{}} --device cpu --check-finite"
        self.assertEqual(self.json("shrink", graph, "--command", command, "--out", "s.json")["nodes"], 1)
        self.assertIn("'n20'", self.gradc("run", "s.json", "--device", "cpu", "--check-finite", status=1).stderr)

    def test_the_command_that_it_suggests_shows_the_fault(self):
        graph = chain(special={19: ("mul", 1e20), 20: ("square",), 21: ("tanh",)}) | {"dims": {"rows": 30}}
        graph["inputs"]["x"]["shape"][0] = "rows"
        flags = ["--devices", "ref,cpu", "--check-finite", "--out", "s.json"]
        printed = self.gradc("shrink", self.write("g.json", graph), *flags).stdout
        self.assertIn("'n20'", self.gradc(*printed.split("to see it: gradc ")[1].split(), status=1).stdout)
        self.assertNotIn("dims", json.loads((self.folder / "s.json").read_text()))


class PoisonTest(CommandTest):
    def test_cases_pass_without_their_budgets(self):
        cases = [ROOT / f"graphs/cases/replay/{name}.json" for name in ["state", "params", "failed_step"]]
        self.assertEqual(self.json("test", *cases, "--poison")["passed"], 7)
        self.gradc("test", self.write("g.json", chain(2)), "--poison", "--update", status=2)

    def test_random_graphs_stay_inside_their_values(self):
        self.gradc("fuzz", "--device", "cpu", "--count", 100, "--poison")

    def test_fuzz_makes_graphs_within_the_smallest_size(self):
        self.gradc("fuzz", "--device", "cpu", "--count", 300, "--largest", 16)


class GradcheckTest(CommandTest):
    def test_networks(self):
        for name in ["attention", "convolution"]:
            result = self.json("gradcheck", ROOT / f"graphs/cases/networks/{name}.json", "--device", "cpu")
            self.assertTrue(all(param["checked"] > param["kinks"] for param in result["params"].values()))

    def test_kinks_and_stopped_gradients_are_no_mismatch(self):
        nodes = {
            "r": node("relu", "w"),
            "held": node("stop_gradient", "w"),
            "y": node("mul", "r", "held"),
            "peak": node("max", "ties"),
            "both": node("add", "y", "r"),
            "joined": node("add", "both", "peak"),
            "loss": node("sum", "joined"),
        }
        graph = self.write("g.json", with_loss({"w": {"data": [-1, 0, 2]}, "ties": {"data": [3, 3, 3, 1]}}, nodes))
        params = self.json("gradcheck", graph, "--device", "cpu")["params"]
        self.assertEqual((params["w"]["kinks"], params["ties"]["kinks"]), (1, 3))

    def test_noise_passes_unless_a_tolerance_is_given(self):
        check = ["gradcheck", self.write("g.json", NOISE), "--device", "cpu"]
        self.gradc(*check)
        self.gradc(*check, "--rtol", "1e-4", "--atol", "1e-12", status=1)

    def test_a_gradient_that_is_nan_where_the_loss_is_smooth(self):
        nodes = {
            "positive": node("gt", "w", 0),
            "root": node("sqrt", "w"),
            "y": node("where", "positive", "root", "w"),
            "loss": node("sum", "y"),
        }
        graph = self.write("g.json", with_loss({"w": {"data": [4, -1]}}, nodes))
        result = self.json("gradcheck", graph, "--device", "cpu", status=1)
        self.assertEqual(result["params"]["w"]["worst"]["index"], [1])
        self.assertEqual(result["wrong_rule"]["node"], "root")


if __name__ == "__main__":
    unittest.main()
