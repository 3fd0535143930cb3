"""gradc test is green only for what it checked, and holds people's own models to their results."""

import os
import subprocess
import xml.etree.ElementTree as ElementTree

from file_harness import CPU, FileTest, npy, protos, scaling
from harness import GRADC

NO_DRIVER = {"VK_DRIVER_FILES": "/nonexistent.json", "VK_ICD_FILENAMES": "/nonexistent.json"}

# The attributes that Jenkins' xUnit schema allows on the elements that gradc writes.
JENKINS = {
    "testsuites": "name time tests failures disabled errors",
    "testsuite": "name tests failures errors time disabled skipped timestamp hostname id package",
    "testcase": "name assertions time classname status",
    "failure": "type message",
    "error": "type message",
    "skipped": "type message",
    "system-out": "",
}


def showing(values, *steps, dtype="f32", **more):
    return {"params": {"w": {"dtype": dtype, "data": values}}, "outputs": ["w"], "steps": list(steps)} | more


def expecting(want):
    return {"expect": {"outputs": {"w": want}}}


GOOD = showing([1, 2], expecting([1, 2]))


class Passes(FileTest):
    def is_green(self):
        root = ElementTree.parse(self.folder / "r.xml").getroot()
        for element in root.iter():
            self.assertLessEqual(set(element.attrib), set(JENKINS[element.tag].split()))
        return root.get("failures") == root.get("errors") == "0"

    def test_a_case_that_checks_nothing_fails(self):
        self.write("good.json", GOOD)
        for step in ({}, {"expect": {}}, {"expect": {"about": "x", "outputs": {}, "stats": {}}}):
            self.assertIn(
                "checks nothing", self.gradc("test", ".", self.write("a.json", showing(1, step)), *CPU, status=2).stdout
            )
        self.gradc("test", self.write("a.json", showing(1, {"expect": {"gradients": {"w": None}}})), *CPU, status=1)
        self.gradc("test", self.write("a.json", showing(1, {}, expecting(1))), *CPU)

    def test_a_case_that_ran_nowhere_is_no_pass(self):
        self.write("good.json", GOOD)
        for graph in (
            GOOD | {"devices": ["vulkan"]},
            showing(1, expecting(1) | {"device": "vulkan"}),
            showing(1, {"expect": {"stats": {"launches": {"max": 1, "devices": ["vulkan"]}}}}),
        ):
            self.write("gpu.json", graph)
            result = self.json("test", ".", "--junit", "r.xml", env=NO_DRIVER, status=2)
            self.assertEqual(result["passed"], 2)
            self.assertIn("gpu.json was checked on no device", result["errors"][0])
            self.assertFalse(self.is_green())
            self.assertEqual(self.json("test", ".", *CPU, env=NO_DRIVER)["skipped"], 1)

    def test_each_named_device_is_used_and_must_be_there(self):
        devices = ("--device", "ref", *CPU, "--device", "ref")
        cases = self.json("test", self.write("good.json", GOOD), *devices)["cases"]
        self.assertEqual([case["device"] for case in cases], ["ref", "cpu"])
        self.gradc("test", "good.json", "--device", "vulkan", *CPU, env=NO_DRIVER, status=3)

    def test_update_writes_no_nan_unasked(self):
        self.gradc("run", self.write("g.json", showing([1, 2])), *CPU, "--out", "old.npz")
        for values, step in (
            ([1, "nan"], {}),
            ([1] * 300 + ["nan"], {}),
            ([1, "nan"], {"expect": {"file": "old.npz"}}),
        ):
            command = ("test", self.write("a.json", showing(values, step)), *CPU, "--update")
            self.assert_refused("'w' holds NaN", *command, status=1)
            self.gradc(*command, "--allow-nan")
            self.gradc(*command)

    def test_no_old_green_report_is_left(self):
        self.write("good.json", GOOD)
        for words, status in (
            (("good.json", "--device", "vulkan"), 3),
            (("good.json", "--jobs", "many"), 2),
            (("good.json", "--no-such-flag"), 2),
            (("good.json", *CPU, "--filter", "nothing"), 2),
            ((), 2),
        ):
            self.gradc("test", "good.json", *CPU, "--junit", "r.xml")
            self.assertTrue(self.is_green())
            self.gradc("test", *words, "--junit=r.xml", env=NO_DRIVER, status=status)
            self.assertFalse(self.is_green(), words)

    def test_a_killed_run_leaves_a_red_report(self):
        self.gradc("test", self.write("good.json", GOOD), *CPU, "--junit", "r.xml")
        os.mkfifo(self.folder / "slow.json")
        command = [GRADC, "test", "slow.json", *CPU, "--junit", "r.xml"]
        # The pipe opens once the case is being read.
        with subprocess.Popen(command, cwd=self.folder) as process, open(self.folder / "slow.json", "w"):
            process.kill()
        self.assertFalse(self.is_green())

    def test_a_software_device_is_named_as_one(self):
        listed = {device["id"]: device for device in self.json("devices")["devices"]}
        self.write("good.json", GOOD)
        for name in ("cpu", "vulkan:0"):
            software = name != "cpu" and not listed[name]["hardware_gpu"]
            graph = ("good.json", "--device", name)
            for result in (
                listed[name],
                self.json("run", *graph),
                self.json("plan", *graph),
                self.json("bench", *graph, "--seconds", 0),
                self.json("test", *graph, "--junit", "r.xml")["cases"][0],
            ):
                self.assertEqual(result.get("software", False), software)
            self.assertTrue(self.is_green())
            self.assertEqual("software" in (self.folder / "r.xml").read_text(), software)
            self.assertEqual("software" in self.gradc("test", *graph).stdout, software)
        self.write("base.json", {"device": "cpu", "software": True, "median_us": 1e9})
        self.assert_refused("software device", "bench", "good.json", *CPU, "--baseline", "base.json")


class Ranges(FileTest):
    def test_every_element_lies_within(self):
        table = [
            ("f32", [1, 2], {"min": 1, "max": 2}, 0),
            ("f32", [1, 2.00001], {"min": 1, "max": 2}, 1),
            ("f32", [0.1], {"max": 0.1, "about": "as it rounds"}, 0),
            ("f32", [0.5], {"min": 0.9}, 1),
            ("f32", ["inf"], {"min": 0.9}, 0),
            ("f32", [1, "nan"], {"min": "-inf"}, 1),
            ("f32", [], {"min": 0}, 1),
            ("f16", ["inf"], {"max": 1e6}, 1),
            ("f16", [0], {"min": 1e-10}, 1),
            ("i64", [2**62 + 1], {"max": 2**62}, 1),
            ("i32", [3], {"min": 3.5}, 1),
            ("f32", [1], {"min": 2, "max": 0}, 2),
            ("f32", [1], {"min": "nan"}, 2),
            ("f32", [1], {"min": 0, "data": 1}, 2),
        ]
        for index, (dtype, values, want, _) in enumerate(table):
            self.write(f"{index:02}.json", showing(values, expecting(want), dtype=dtype))
        cases = self.json("test", ".", *CPU, status=2)["cases"]
        self.assertEqual([case["status"] for case in cases], [row[3] for row in table])
        self.assertIn("got 0.5, want at least 0.9", cases[3]["messages"][0])

    def test_update_never_moves_a_range(self):
        self.gradc("test", self.write("a.json", showing([0.5], expecting({"min": 0.9}))), *CPU, "--update", status=1)
        self.assertEqual(self.read("a.json")["steps"][0]["expect"]["outputs"], {"w": {"min": 0.9}})


class OwnModels(FileTest):
    def test_the_next_export_is_held_to_the_case(self):
        for rows in (2, 100):  # Inline, and in files.
            self.put("models/net.onnx", scaling(2))
            self.write("x.csv", "".join(f"{row + 0.5},1,2,3\n" for row in range(rows)))
            update = ("test", "models/net.onnx", *CPU, "--update", "--input", "x=x.csv")
            self.assertIn("updated", self.gradc(*update).stdout)
            self.assertNotIn("updated", self.gradc(*update).stdout)
            self.assertEqual(set(self.read("models/net.case.json")), {"model", "inputs", "steps"})
            (self.folder / "x.csv").unlink()
            (self.folder / "models").rename(self.folder / f"moved{rows}")
            ran = self.json("run", f"moved{rows}/net.case.json", *CPU)["outputs"]["y"]
            self.assertEqual((ran["shape"], ran["data"][4:8]), ([rows, 4], [3, 2, 4, 6]))

            nodes = [
                protos.node("Mul", "x half", "a"),
                protos.node("Softmax", "a", "unused"),
                protos.node("Sum", "a a a a", "y"),
            ]
            same = protos.model(nodes, [protos.port("x", ["rows", 4])], stored=[protos.tensor("half", [4], [0.5] * 4)])
            for export, status in ((same, 0), (scaling(2.01), 1), (scaling(2, size=5), 2), (b"junk", 2)):
                self.put(f"moved{rows}/net.onnx", export)
                for path in ("", "/net.onnx", "/net.case.json"):
                    self.gradc("test", f"moved{rows}{path}", *CPU, status=status)
            self.put(f"moved{rows}/net.onnx", scaling(3))
            self.gradc("test", f"moved{rows}", *CPU, "--update")

    def test_an_update_keeps_what_it_is_not_given(self):
        self.put(
            "net.onnx",
            protos.model([protos.node("Add", "a b", "y")], [protos.port("a", ["n"]), protos.port("b", ["n"])]),
        )
        self.put("a.npy", npy([1, 2]))
        self.put("b.npy", npy([10, 20]))
        self.assert_refused("'b' has no value", "test", "net.onnx", *CPU, "--update", "--input", "a=a.npy")
        self.gradc("test", "net.onnx", *CPU, "--update", "--input", "a=a.npy", "--input", "b=b.npy")
        self.write("net.case.json", "// Mine.\n" + (self.folder / "net.case.json").read_text())
        self.gradc("test", "net.onnx", *CPU, "--update", "--input", "a=b.npy")
        self.assertTrue((self.folder / "net.case.json").read_text().startswith("// Mine."))
        self.assertEqual(self.json("run", "net.case.json", *CPU)["outputs"]["y"]["data"], [20, 40])
        self.gradc("test", "net.onnx", *CPU)

    def test_a_case_by_hand(self):
        self.put("net.onnx", scaling(2))
        steps = [
            {"expect": {"outputs": {"y": {"min": 2, "max": 4}}}},
            {"set": {"x": [[1, 2, 3, 4]]}, "expect": {"outputs": {"y": [2, 4, 6, 8]}}},
        ]
        case = {"model": "net.onnx", "inputs": {"x": {"shape": [3, 4], "uniform": [1, 2]}}, "steps": steps}
        self.gradc("test", self.write("mine.json", case), *CPU)
        self.assertEqual(self.json("run", "mine.json", *CPU)["outputs"]["y"]["shape"], [3, 4])
        for change, cause in (
            ({"nodes": {}}, "'nodes'"),
            ({"inputs": {"z": 1}}, "'z'"),
            ({"model": "absent.onnx"}, "absent.onnx"),
            ({"model": "mine.json"}, "'model'"),
        ):
            self.assert_refused(cause, "test", self.write("mine.json", case | change), *CPU)

    def test_a_case_for_something_else_is_not_taken_for_the_models(self):
        self.put("net.onnx", scaling(2))
        self.assert_refused("--update", "test", "net.onnx", *CPU)
        self.write("net.case.json", GOOD)
        for flags in ((), ("--update",)):
            self.assert_refused("is not 'net.onnx'", "test", "net.onnx", *CPU, *flags)
