"""A pass must be earned: by something that was compared, and by results that still have digits."""

import json
import os
import re
import subprocess
import unittest
import xml.etree.ElementTree as ElementTree

from fault_test import chain, node, with_loss
from harness import ROOT, CommandTest

AGAINST_REF = ["--devices", "ref,cpu"]


def graph_of(x, nodes, **rest):
    return {"inputs": {"x": x}, "nodes": nodes, "outputs": [list(nodes)[-1]], **rest}


def cancelling(large=1e8, dtype="f32"):
    x = {"shape": [256], "uniform": [0, 1], "dtype": dtype}
    return graph_of(x, {"a": node("add", "x", large), "y": node("sub", "a", large), "z": node("tanh", "y")})


def variance(mean):
    nodes = {
        "squares": node("square", "x"),
        "mean_square": node("mean", "squares", axes=[1]),
        "mean": node("mean", "x", axes=[1]),
        "square_mean": node("square", "mean"),
        "variance": node("sub", "mean_square", "square_mean"),
        "scaled": node("mul", "variance", 3),
    }
    return graph_of({"shape": [16, 64], "normal": [mean, 1]}, nodes)


def logistic_map(length):
    nodes = {}
    for i in range(length):
        x = f"x{i - 1}" if i else "x"
        nodes |= {f"r{i}": node("sub", 1, x), f"p{i}": node("mul", x, f"r{i}"), f"x{i}": node("mul", f"p{i}", 3.9)}
    return graph_of({"shape": [64], "uniform": [0.1, 0.9]}, nodes)


def healthy_network(dtype):
    """Its key bias, and its bias before a batch norm, have gradients that are zero in exact arithmetic."""

    def tensor(*shape, std=0.3):
        return {"shape": shape, "normal": [0, std], "dtype": dtype}

    params = {f"w{name}": tensor(16, 16) for name in "qkvo"} | {f"b{name}": tensor(16) for name in "qkvo"}
    nodes = {name: node("linear", "x", f"w{name}", f"b{name}") for name in "qkv"} | {
        "mixed": node("attention", "q", "k", "v"),
        "flat": node("reshape", "mixed", shape=[-1, 16]),
        "o": node("linear", "flat", "wo", "bo"),
        "normed": node("batch_norm", "o"),
        "active": node("relu", "normed"),
        "loss": node("mse", "active", "target"),
    }
    return with_loss(params, nodes) | {"inputs": {"x": tensor(2, 2, 12, 16, std=1), "target": tensor(48, 16, std=1)}}


# The distance from each point to itself has no slope.
DISTANCES = with_loss(
    {"w": {"shape": [5, 3], "normal": [0, 1]}},
    {
        "column": node("reshape", "w", shape=[5, 1, 3]),
        "apart": node("sub", "column", "w"),
        "squares": node("square", "apart"),
        "total": node("sum", "squares", axes=[-1]),
        "distance": node("sqrt", "total"),
        "loss": node("mean", "distance"),
    },
)


class NothingComparedTest(CommandTest):
    def test_gradients_that_are_all_nan(self):
        graph = self.write("g.json", DISTANCES)
        for devices in ["cpu,vulkan", "ref,cpu"]:
            result = self.json("diff", graph, "--grad", "--devices", devices, status=1)
            fault, call = result["fault"], result["calls"][0]
            self.assertEqual(
                (fault["kind"], fault["node"], fault["pass"]), ("nothing_compared", "distance", "backward")
            )
            self.assertEqual((call["verdict"], call["results"]["grad.w"]["passed"]), ("nothing_compared", False))
        self.assertNotRegex(self.gradc("diff", graph, "--grad", status=1).stdout, r"grad\.w.*equal")
        self.assertIn("'distance'", self.gradc("gradcheck", graph, "--device", "cpu", status=1).stdout)

    def test_some_nans_pass_and_are_counted(self):
        graph = self.write("g.json", graph_of({"data": [4, -1]}, {"y": node("sqrt", "x")}))
        self.assertIn("1 of 2 are NaN", self.gradc("diff", graph, *AGAINST_REF).stdout)

    def test_infinite_results_have_their_kernels_checked(self):
        graph = self.write("g.json", graph_of({"data": [0, 0]}, {"y": node("log", "x")}))
        self.assertIn("share_of_bound", self.json("diff", graph, *AGAINST_REF))

    def test_no_elements(self):
        graph = self.write("g.json", graph_of({"shape": [0], "data": 1}, {"y": node("neg", "x")}))
        self.assertIn("no call gave an element", self.gradc("diff", graph, *AGAINST_REF, status=1).stdout)

    def test_an_update_that_both_skip(self):
        steps = self.write("s.jsonl", '{"update": {"optimizer": "sgd", "lr": 1, "skip_non_finite": true}}\n')
        done = self.gradc("diff", self.write("g.json", DISTANCES), "--steps", steps, *AGAINST_REF, status=1)
        self.assertIn("both skip the update", done.stdout)

    def test_a_step_that_both_refuse_must_expect_it(self):
        graph = graph_of({"data": [1, 2]}, {"y": node("neg", "x")})
        bad = {"set": {"x": [1, 2, 3]}}
        expected = bad | {"expect": {"error": "shape"}}
        for steps, status in [([{}, expected], 0), ([{}, bad], 2), ([expected], 1)]:
            path = self.write("g.json", graph | {"steps": steps})
            self.gradc("diff", path, "--graph-steps", *AGAINST_REF, status=status)

    def test_a_device_paired_with_itself_is_held_to_the_reference(self):
        self.gradc("diff", self.write("g.json", chain(3)), "--devices", "cpu,cpu")
        self.gradc("diff", "g.json", "--devices", "ref,ref", status=2)
        self.gradc("diff", self.write("g.json", cancelling()), "--devices", "cpu,cpu", status=1)

    def test_gradcheck_with_nothing_to_compare(self):
        for w, nodes, cause in [
            ([0, 0], {"y": node("relu", "w")}, "kink"),
            ([1, 2], {"y": node("add", "w", 1e15)}, "too small to show"),
            ([-1, 2], {"y": node("log", "w")}, "'y' (log) is the first to produce NaN"),
        ]:
            graph = self.write("g.json", with_loss({"w": {"data": w}}, nodes | {"loss": node("sum", "y")}))
            done = self.gradc("gradcheck", graph, "--device", "cpu", status=1)
            self.assertIn(cause, done.stdout + done.stderr)

    def test_a_fuzz_run_that_checks_nothing(self):
        self.gradc("fuzz", "--device", "cpu", "--count", 0, status=2)
        self.gradc("fuzz", "--device", "ref", "--count", 1, status=2)


class LostDigitsTest(CommandTest):
    def fault(self, graph, *flags):
        fault = self.json("diff", self.write("g.json", graph), *AGAINST_REF, *flags, status=1)["fault"]
        self.assertEqual((fault["kind"], fault["device"]), ("lost_digits", "cpu"))
        return fault

    def test_a_cancellation(self):
        fault = self.fault(cancelling())
        self.assertEqual(fault["node"], "y")
        self.assertIn("the rounding in 'a' (add)", fault["message"])
        self.assertEqual(self.fault(cancelling(3000, "f16"), "--no-fuse")["node"], "y")
        self.assertEqual(self.fault(variance(1e4))["node"], "variance")
        self.gradc("diff", self.write("g.json", cancelling(1e4)), *AGAINST_REF)
        self.gradc("diff", self.write("g.json", variance(100)), *AGAINST_REF)
        self.gradc("diff", self.write("g.json", cancelling()), *AGAINST_REF, "--atol", 1)

    def test_it_shrinks(self):
        shrunk = self.json("shrink", self.write("g.json", cancelling()), *AGAINST_REF, "--out", "s.json")
        self.assertEqual(shrunk["nodes"], 2)
        self.gradc("test", "s.json", "--device", "cpu", status=1)

    def test_in_a_gradient_alone(self):
        graph = cancelling()
        graph["nodes"] |= {"h": node("mul", "y", "w"), "raised": node("add", "h", 1000), "loss": node("sum", "raised")}
        graph |= with_loss({"w": {"shape": [256], "data": 1}}, graph["nodes"])
        fault = self.fault(graph, "--grad")
        self.assertEqual(fault["node"], "y")
        self.assertIn("'grad.w' has no digit left", fault["message"])

    def test_chaos(self):
        self.gradc("diff", self.write("g.json", logistic_map(15)), *AGAINST_REF)
        for length in [60, 200]:  # The longer is lost in f64 too.
            self.assertIn("many nodes", self.fault(logistic_map(length))["message"])

    def test_chaos_from_call_to_call(self):
        graph = logistic_map(2)
        graph["state"] = {"x": graph.pop("inputs")["x"] | {"next": "x1"}}
        fault = self.fault(graph | {"steps": [{}] * 40}, "--graph-steps")
        self.assertIn("call after call", fault["message"])

    def test_gradients_that_are_zero_raise_no_alarm(self):
        steps = self.write("s.jsonl", '{"grad": true, "update": {"optimizer": "adam", "lr": 0.01}}\n' * 3)
        for dtype in ["f32", "f16", "bf16", "f64"]:
            with self.subTest(dtype):
                diff = ["diff", self.write("g.json", healthy_network(dtype)), *AGAINST_REF, "--training"]
                results = self.json(*diff, "--grad")["calls"][0]["results"]
                self.assertFalse(results["grad.bk"]["passed"] and results["grad.bo"]["passed"])
                self.gradc(*diff, "--steps", steps)

    def test_relus_that_flip_in_a_deep_network_raise_no_alarm(self):
        params, nodes, last = {}, {}, "x"
        for i in range(24):
            params[f"w{i}"] = {"shape": [64, 64], "kaiming_normal": True, "dtype": "f16"}
            nodes |= {f"h{i}": node("linear", last, f"w{i}"), f"n{i}": node("batch_norm", f"h{i}")}
            nodes[last := f"a{i}"] = node("relu", f"n{i}")
        inputs = {name: {"shape": [32, 64], "normal": [0, 1], "dtype": "f16"} for name in "xt"}
        graph = with_loss(params, nodes | {"loss": node("mse", last, "t")}) | {"inputs": inputs}
        self.gradc("diff", self.write("g.json", graph), *AGAINST_REF, "--grad", "--training")

    def test_rows_of_padding_raise_no_alarm(self):
        inputs = {name: {"shape": [1, 1, 8, 16], "normal": [0, 1]} for name in "qkv"}
        inputs["mask"] = {"data": [[0 if 4 <= key <= query else -1e9 for key in range(8)] for query in range(8)]}
        graph = {"inputs": inputs, "nodes": {"y": node("attention", "q", "k", "v", "mask")}, "outputs": ["y"]}
        self.assertEqual(
            self.json("diff", self.write("g.json", graph), *AGAINST_REF)["calls"][0]["verdict"], "rounding"
        )

    def test_a_tie_is_no_lost_digit(self):
        lost = cancelling()
        lost["nodes"]["best"] = node("argmax", "y")
        self.assertEqual(self.fault(lost | {"outputs": ["best"]})["node"], "y")
        nodes = {
            "near": node("add", "x", 1),
            "best": node("argmax", "near", axis=1),
            "y": node("take", "table", "best"),
        }
        graph = graph_of({"shape": [64, 16], "uniform": [0, 1e-8]}, nodes) | {"outputs": ["best", "y"]}
        graph["inputs"]["table"] = {"shape": [16, 8], "normal": [0, 1]}
        self.assertEqual(
            self.json("diff", self.write("g.json", graph), *AGAINST_REF)["calls"][0]["verdict"], "rounding"
        )

    def test_a_gradient_at_a_minimum_raises_no_alarm(self):
        graph = with_loss(
            {"w": {"shape": [8, 1], "normal": [0, 1]}}, {"y": node("matmul", "x", "w"), "loss": node("mse", "y", "t")}
        ) | {"inputs": {"x": {"shape": [64, 8], "normal": [0, 1]}, "t": {"shape": [64, 1], "data": 0}}}
        self.gradc("run", self.write("g.json", graph), "--device", "ref", "--dump", "y", "--out", "best")
        result = self.json("diff", "g.json", *AGAINST_REF, "--grad", "--input", "t=best/y.npy")
        self.assertEqual(result["calls"][0]["verdict"], "rounding")


class ResultsTest(CommandTest):
    def junit(self, *args, status):
        self.gradc("diff", *args, "--junit", "r.xml", status=status)
        return ElementTree.parse(self.folder / "r.xml").find("testsuite")

    def test_junit(self):
        graph = self.write("<g>.json", chain(2, {0: ("square",), 1: ("log",)}))
        suite = self.junit(graph, *AGAINST_REF, status=0)
        self.assertEqual((suite.get("tests"), suite.get("failures"), suite[0].get("name")), ("1", "0", graph))
        self.assertEqual(self.junit("missing.json", status=2).get("errors"), "1")
        steps = self.write("s.jsonl", '{}\n{"set": {"x": 1e30}}\n')
        first, second = self.junit(graph, *AGAINST_REF, "--steps", steps, status=1)
        self.assertIsNone(first.find("failure"))
        self.assertIn("'n0' (square) overflows", second.find("failure").get("message"))

    def test_a_software_device_is_named_as_one(self):
        if not re.search(r"vulkan:0.*llvmpipe", self.gradc("devices").stdout):
            self.skipTest("the first Vulkan device is not lavapipe")
        network = ROOT / "graphs/linear_regression.json"
        broken = self.write("g.json", chain(3, {0: ("mul", 1e30), 1: ("square",), 2: ("log",)}))
        for device in ["vulkan", "cpu"]:
            for command in [
                ["diff", network, "--devices", f"ref,{device}", "--report", "r.html"],
                ["shrink", broken, "--devices", f"{device},ref", "--out", "s.json"],
                ["gradcheck", network, "--device", device],
                ["fuzz", "--device", device, "--count", 1],
            ]:
                self.assertEqual("software" in self.gradc(*command).stdout, device == "vulkan")
                self.assertEqual(self.json(*command).get("software", False), device == "vulkan")
            self.assertEqual("software" in (self.folder / "r.html").read_text(), device == "vulkan")


class FilesTest(CommandTest):
    def test_an_input_from_a_pipe(self):
        overflows = graph_of({"shape": [2]}, {"big": node("square", "x"), "y": node("log", "big")})
        graph = self.write("g.json", overflows)
        flags = [*AGAINST_REF, "--input", "x=/dev/stdin"]
        self.assertEqual(self.json("diff", graph, *flags, input="3\n1e30\n", status=1)["fault"]["node"], "big")
        self.gradc("shrink", graph, *flags, "--out", "s.json", input="3\n1e30\n")
        os.mkfifo(self.folder / "pipe")
        with subprocess.Popen(["sh", "-c", "printf '3\\n4\\n' > pipe"], cwd=self.folder):
            self.gradc("diff", graph, *AGAINST_REF, "--input", "x=pipe", "--report", "r.html", timeout=60)

    def test_no_output_replaces_an_input_and_that_is_known_at_once(self):
        files = {"x.csv": "3\n1e30\n", "w.csv": "1\n1\n", "s.jsonl": "{}\n"}
        graph = graph_of({"shape": [2]}, {"big": node("square", "x"), "y": node("mul", "big", "w")})
        files["g.json"] = json.dumps(graph | {"params": {"w": {"shape": [2], "file": "w.csv"}}})
        for name, text in files.items():
            self.write(name, text)
        for command, flag in [("diff", "--report"), ("diff", "--junit"), ("shrink", "--out")]:
            for output in [*files, "x.csv/below"]:
                flags = [*AGAINST_REF, "--input", "x=x.csv", "--steps", "s.jsonl", flag, output]
                done = self.gradc(command, "g.json", *flags, status=2)
                self.assertEqual(done.stdout, "")
        self.assertEqual({name: (self.folder / name).read_text() for name in files}, files)
        self.gradc("fuzz", "--device", "cpu", "--count", 1, "--out", "x.csv", status=2)


if __name__ == "__main__":
    unittest.main()
