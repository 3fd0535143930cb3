"""test, compare and bench --baseline."""

import json
import os
import signal
import subprocess
import xml.etree.ElementTree as ElementTree
from pathlib import Path

from harness import GRADC, CommandTest

NO_DRIVER = {"VK_DRIVER_FILES": "/nonexistent.json", "VK_ICD_FILENAMES": "/nonexistent.json"}
CPU = ("--device", "cpu")


def squares(*steps, **more):
    return {
        "inputs": {"x": {"shape": [2], "data": 1}},
        "params": {"w": {"data": [[1, 2], [3, 4]]}},
        "nodes": {"y": {"op": "square", "args": ["w"]}, "loss": {"op": "sum", "args": ["y"]}},
        "outputs": ["y"],
        "loss": "loss",
        "steps": list(steps),
    } | more


def expecting(**expect):
    return {"grad": True, "expect": expect}


GOOD = squares(expecting(outputs={"y": [1, 4, 9, 16]}))


def constants(**tensors):
    return {"inputs": tensors, "outputs": list(tensors)}


class Expectations(CommandTest):
    def check(self, table):
        """Each row is a graph, its exit status and a part of its message."""
        for index, (graph, _, _) in enumerate(table):
            self.write(f"{index:02}.json", graph)
        names = [f"{index:02}.json" for index in range(len(table))]
        results = self.json("test", *names, *CPU, status=max(row[1] for row in table))["cases"]
        for (graph, status, part), result in zip(table, results, strict=True):
            with self.subTest(steps=graph["steps"]):
                self.assertEqual(result["status"], status, result)
                self.assertEqual(result["result"], "failed" if status else "passed")
                self.assertIn(part, " ".join(result["messages"]))

    def test_every_form_passes_and_fails(self):
        self.gradc("run", self.write("g.json", GOOD), *CPU, "--grad", "--out", "all.npz")
        self.gradc("run", self.write("o.json", constants(y={"data": [1, 4, 9, 16]})), *CPU, "--out", "flat.npy")
        table = [
            (expecting(outputs={"y": [[1, 4], [9, 16.001]]}), 0, ""),
            (expecting(outputs={"y": [1, 4, 9.01, 16.002]}), 1, "2 of 4 elements differ; the worst is at [1, 0]"),
            (expecting(outputs={"y": [[1, 4, 9, 16]]}), 1, "got shape [2, 2], want [1, 4]"),
            (expecting(outputs={"y": [1, 4, 9]}), 1, "want [3]"),
            (expecting(outputs={"y": {"shape": [4], "data": [1, 4, 9, 16]}}), 1, "want [4]"),
            (expecting(outputs={"y": {"dtype": "f64", "data": [1, 4, 9, 16]}}), 1, "got dtype f32"),
            (expecting(outputs={"y": 4}), 1, "3 of 4"),
            (expecting(outputs={"y": 4}) | {"atol": 12}, 0, ""),
            (expecting(outputs={"y": [1, 4, 9, 16.001]}) | {"rtol": 1e-6}, 1, "1 of 4"),
            (expecting(outputs={"loss": 30}), 1, "did not give it"),
            (expecting(outputs={"y": {"file": "flat.npy"}}), 1, "want [4]"),
            (expecting(outputs={"y": {"file": "none.npy"}}), 2, "none.npy"),
            (expecting(gradients={"w": {"file": "all.npz"}, "x": None}), 0, ""),
            (expecting(gradients={"w": {"file": "all.npz", "key": "y"}}), 1, "gradient 'w'"),
            (expecting(gradients={"w": None}), 1, "none was expected"),
            (expecting(gradients={"v": None}), 2, "'v'"),
            (expecting(file="all.npz"), 0, ""),
            ({"expect": {"file": "all.npz"}}, 1, "'grad.w' in all.npz"),
            (expecting(stats={"launches": 1, "kernels": {"min": 1}, "uploads": {"max": 0}}), 0, ""),
            (expecting(stats={"launches": {"max": 0}}), 1, "stat launches: got 1"),
            (expecting(stats={"launches": {"min": 2}}), 1, "at least 2"),
            (expecting(stats={"launches": {"min": 2, "devices": ["vulkan"]}, "uploads": 0}), 0, ""),
            (expecting(stats={"lunches": 1}), 2, "did you mean 'launches'"),
            (expecting(output={}), 2, "did you mean 'outputs'"),
            ({"outputs": ["z"], "expect": {"error": "'z'"}}, 0, ""),
            ({"outputs": ["z"], "expect": {"error": ".json"}}, 1, "but got"),
            ({"outputs": ["z"]}, 2, "step 0"),
            (expecting(error="anything"), 1, "succeeded"),
            ({"rtol": -1}, 2, "rtol"),
        ]
        self.check([(squares(step), status, part) for step, status, part in table])

    def test_special_values_and_each_dtype(self):
        table = [
            ("f32", ["nan", "inf", "-inf"], ["nan", "inf", "-inf"], 0),
            ("f32", ["nan"], [1], 1),
            ("f32", [1], ["nan"], 1),
            ("f32", [3e38], ["inf"], 1),
            ("f32", ["-inf"], ["inf"], 1),
            ("f32", [0, 1], [9e-6, 1], 0),
            ("f32", [0], [9e-6], 1),
            ("f32", [0, 1], [2e-5, 1], 1),
            ("f64", [1], [1 + 1e-11], 0),
            ("f64", [1], [1 + 1e-9], 1),
            ("f16", [1], [1.002], 0),
            ("f16", [1], [1.004], 1),
            ("bf16", [1], [1.016], 0),
            ("bf16", [1], [1.04], 1),
            ("i64", [2**62 + 1], [2**62], 1),
            ("i32", [3], [3.5], 1),
            ("bool", [True, False], [1, 0], 0),
        ]
        self.check(
            [
                (
                    constants(x={"dtype": dtype, "data": got})
                    | {"steps": [expecting(outputs={"x": want}) | {"grad": False}]},
                    status,
                    "",
                )
                for dtype, got, want, status in table
            ]
        )


class Suites(CommandTest):
    def test_skips_are_listed_and_nothing_run_is_an_error(self):
        self.write("gpu.json", GOOD | {"devices": ["vulkan"]})
        self.write("plain.json", squares())
        self.write("settings.json", {"colour": "red"})
        self.write("switch.json", squares(GOOD["steps"][0] | {"device": "vulkan"}))
        text = self.gradc("test", ".", env=NO_DRIVER, status=2).stdout
        for part in ("gpu.json: only for vulkan", "plain.json: no steps", "settings.json: not a graph", "no Vulkan"):
            self.assertIn(part, text)
        self.assertEqual(text.splitlines()[-1], "0 passed, 0 failed, 6 skipped")
        self.assertEqual(self.json("test", ".", "--device", "vulkan")["passed"], 2)
        self.gradc("test", ".", "--device", "vulkan", env=NO_DRIVER, status=3)

    def test_filters_shards_and_jobs(self):
        names = [self.write(f"{name}.json", GOOD) for name in ("a1", "a2", "b1", "b2", "c")]

        def ran(*flags):
            return [Path(result["case"]).name for result in self.json("test", ".", *CPU, *flags)["cases"]]

        self.assertEqual(ran("--jobs", 3), names)
        self.assertEqual(ran("--filter", "a?", "--filter", "c."), ["a1.json", "a2.json", "c.json"])
        self.assertEqual(sorted(ran("--shard", "1/2") + ran("--shard", "2/2")), names)
        self.assertEqual(ran("--shard", "99/99"), [])
        for shard in ("0/2", "3/2", "1", "1/0", "a/b"):
            self.gradc("test", ".", "--shard", shard, status=2)

    def test_broken_and_hanging_cases_stop_no_other(self):
        self.write("a.json", "{")
        os.mkfifo(self.folder / "b.json")  # Opening it waits for a writer.
        self.write("c.json", GOOD)
        self.write("d.json", squares())
        text = self.gradc("test", ".", *CPU, "--timeout", 2, "--junit", "out.xml", status=2).stdout
        self.assertIn("timed out", text)
        suite = ElementTree.parse(self.folder / "out.xml").find("testsuite")
        self.assertEqual([suite.get(key) for key in ("tests", "failures", "errors", "skipped")], ["4", "1", "1", "1"])
        self.assertEqual([[part.tag for part in case] for case in suite], [["error"], ["failure"], [], ["skipped"]])

    def test_a_crash_stops_no_other(self):
        os.mkfifo(self.folder / "a.json")
        self.write("b.json", GOOD)
        command = [GRADC, "test", ".", *CPU, "--json"]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE) as process:
            with open(self.folder / "a.json", "w"):  # Returns once the worker is reading the case.
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
                os.kill(int(children), signal.SIGKILL)
                results = json.load(process.stdout)["cases"]
            self.assertEqual(process.wait(), 3)
        self.assertIn("signal 9", results[0]["messages"][0])
        self.assertEqual(results[1]["result"], "passed")

    def test_names_stay_text(self):
        name = '<a b="c">&\x1b[31m\uffff]]>'
        self.write(name + ".json", constants(**{name: {"data": 1}}) | {"steps": [{"expect": {"outputs": {name: 2}}}]})
        self.assertNotIn("\x1b", self.gradc("test", ".", *CPU, "--junit", "out.xml", status=1).stdout)
        case = ElementTree.parse(self.folder / "out.xml").find("testsuite/testcase")
        self.assertIn('<a b="c">&', case.get("name"))
        self.assertIn('<a b="c">&', case.find("failure").text)
        self.assertEqual(self.json("test", ".", *CPU, status=1)["cases"][0]["case"], f"./{name}.json")


class Update(CommandTest):
    def read(self, name):
        return (self.folder / name).read_bytes().decode()

    def test_only_what_is_stale_changes(self):
        before = """\ufeff// Squares.
{
  "params": {"w": {"data": [1.0, 2e0, NaN]}},  /* "steps": [ */
  "nodes": {"y": {"op": "square", "args": ["w"]}, "z}\\"": {"op": "neg", "args": ["w"]}},
  "outputs": ["y", "z}\\""],
  "devices": ["cpu"],
  "steps": [
    {
      "about": "first", // Kept.
      "expect": {"outputs": {"y": [1.00, 4.00001, NaN], "z}\\"": [0, 0, 0], "gone": 1}, "stats": {"launches": 7,},},
    },
    {"outputs": ["q"], "expect": {"error": "q"}},
    {
      "outputs": ["y"] // Last.
    }
  ]
}
""".replace("\n", "\r\n")
        path = self.folder / "case.json"
        path.write_bytes(before.encode())
        path.chmod(0o640)
        self.gradc("test", "case.json", *CPU, status=1)
        self.assertIn("updated", self.gradc("test", "case.json", "--update", "--allow-nan").stdout)
        after = self.read("case.json")
        arena = self.json("run", "case.json", *CPU)["stats"]["arena_bytes"]
        budgets = f'"uploads": {{"max": 0}}, "downloads": {{"max": 0}}, "arena_bytes": {{"max": {arena}}}'
        first = before.replace('[0, 0, 0], "gone": 1', '{"shape": [3], "data": [-1, -2, "nan"]}')
        head, tail = first.replace('"launches": 7', f'"launches": 1, {budgets}').split(" // Last.")
        self.assertTrue(
            after.startswith(head + ',\r\n      "expect": {\r\n        "outputs": {"y": {"shape": [3]'), after
        )
        self.assertTrue(after.endswith("}\r\n      } // Last." + tail), after)
        self.assertEqual(path.stat().st_mode & 0o777, 0o640)
        self.assertNotIn("updated", self.gradc("test", "case.json", "--update").stdout)
        self.assertEqual(self.read("case.json"), after)

    def test_goldens_catch_a_change_and_budgets_hold_on_other_devices(self):
        graph = squares(params={"w": {"shape": [20, 20], "normal": [0, 1]}}, outputs=["loss"])
        self.write("case.json", {key: value for key, value in graph.items() if key != "steps"})
        self.gradc("test", ".", "--update", status=2)
        self.gradc("test", "case.json", "--update", *CPU)
        expect = json.loads(self.read("case.json"))["steps"][0]["expect"]
        self.assertEqual(expect["gradients"], {"w": {"file": "case.golden/0.safetensors"}})
        self.assertEqual(expect["stats"]["launches"], {"max": 1, "devices": ["cpu"]})
        self.assertEqual(self.json("test", ".")["failed"], 0)
        self.assertIn("stat launches", self.gradc("test", ".", *CPU, "--eager", status=1).stdout)
        self.assertIn("stat arena_bytes", self.gradc("test", ".", *CPU, "--dump", "all", status=1).stdout)
        self.assertIn("gradient 'w'", self.gradc("test", ".", *CPU, "--seed", 1, status=1).stdout)
        self.gradc("test", ".", *CPU, "--seed", 1, "--update")
        self.gradc("test", ".", *CPU, status=1)
        self.gradc("test", ".", "--device", "vulkan", "--update")
        stats = json.loads(self.read("case.json"))["steps"][0]["expect"]["stats"]
        self.assertEqual(stats["uploads"], {"max": 1, "devices": ["cpu", "vulkan"]})

    def test_the_users_files_are_not_lost(self):
        self.gradc("run", self.write("g.json", constants(y={"data": [5]})), *CPU, "--out", "theirs.npz")
        theirs = (self.folder / "theirs.npz").read_bytes()
        self.gradc("test", self.write("a.json", squares(expecting(file="theirs.npz"))), "--update", *CPU)
        self.assertEqual((self.folder / "theirs.npz").read_bytes(), theirs)
        for step, status in (({"outputs": ["q"]}, 2), (expecting(error="q"), 1)):
            self.gradc("test", self.write("b.json", squares({}, step)), "--update", *CPU, status=status)
            self.assertEqual(json.loads(self.read("b.json")), squares({}, step))


class Compare(CommandTest):
    def out(self, path, **tensors):
        self.gradc("run", self.write("g.json", constants(**tensors)), *CPU, "--out", path)
        return path

    def test_the_tolerance_scales_with_the_finite_elements(self):
        want = self.out("want", a={"data": [300, 400, 0, 0, "inf"]})  # The root mean square is 250.
        self.gradc("compare", self.out("near.npz", a={"data": [300, 400, 0.024, 0, "inf"]}), want)
        far = self.out("far.npy", a={"data": [300, 400, 0, 0.026, "inf"]})
        self.assertEqual(self.json("compare", far, want, status=1)["tensors"]["a"]["worst"]["index"], [3])
        self.gradc("compare", far, want, "--atol", 0.03)
        self.gradc("compare", "near.npz", want, "--rtol", 1e-5, status=1)

    def test_errors_are_in_ulps_of_the_coarser_dtype(self):
        want = self.out("want.npz", a={"dtype": "f64", "data": [1]})
        for dtype, ulp in (("f32", 2**-23), ("f16", 2**-10), ("bf16", 2**-7)):
            got = self.out("got.safetensors", a={"dtype": dtype, "data": [1 + 2 * ulp]})
            self.assertEqual(self.json("compare", got, want)["tensors"]["a"]["worst"]["ulps"], 2)

    def test_missing_keys_and_other_shapes_fail(self):
        one = self.out("one.npz", a={"data": [1, 2]})
        two = self.out("two.npz", a={"data": [1, 2]}, b={"data": 3})
        for pair in ((one, two), (two, one)):
            self.assertIn("missing from one.npz", self.gradc("compare", *pair, status=1).stdout)
        self.gradc("compare", one, self.out("row.npz", a={"data": [[1, 2]]}), status=1)
        self.gradc("compare", one, "none.npz", status=2)


class Baseline(CommandTest):
    def test_only_a_slowdown_fails(self):
        command = ("bench", self.write("g.json", GOOD), *CPU, "--seconds", 0)
        saved = self.json(*command)
        for microseconds, status in ((1e9, 0), (1e-6, 1)):
            self.write("base.json", saved | dict.fromkeys(("median_us", "p10_us", "p90_us"), microseconds))
            verdict = self.json(*command, "--baseline", "base.json", status=status)["baseline"]
            self.assertEqual(verdict["slower"], status == 1)
        self.gradc(*command, "--baseline", "base.json", "--noise", 1e20)
        for other in (saved | {"device": "ref"}, GOOD, self.json(*command, "--grad")):
            self.gradc(*command, "--baseline", self.write("base.json", other), status=2)
