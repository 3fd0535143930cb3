"""A case that fails names the first node that moved since its goldens were made, and any tensor that did."""

import json
import random
import xml.etree.ElementTree as ElementTree

import gguf_files
from harness import CommandTest

CPU = ("--device", "cpu")
WIDTH = 16


def matrix(seed, rows=WIDTH):
    dice = random.Random(seed)
    return [[dice.gauss(0, 0.3) for _ in range(WIDTH)] for _ in range(rows)]


NODES = {
    "h1": "x @ w1",
    "norm": "layer_norm(h1)",
    "act": "gelu(norm)",
    "h2": "act @ w2",
    "res": "h2 + h1",
    "y": "tanh(res)",
    "loss": "mean(y * y)",
}
PARAMS = {"w1": matrix(1), "w2": matrix(2)}


class WhatChanged(CommandTest):
    def model(self, nodes=NODES, params=PARAMS, **more):
        graph = {"inputs": {"x": matrix(0, rows=6)}, "params": params, "nodes": nodes, "outputs": ["y"], "loss": "loss"}
        self.write("net.json", graph | more)

    def record(self, *steps, **model):
        self.model(**model)
        self.write("case.json", {"model": "net.json", "steps": list(steps) or [{}]})
        self.gradc("test", "case.json", "--update", "--device", "ref")

    def failure(self, *flags, case="case.json"):
        return self.json("test", case, *(flags or CPU), status=1)["cases"][0]

    def blamed(self, *flags, **options):
        changed = self.failure(*flags, **options)["changed"]
        return changed["node"] and changed["node"]["name"], [tensor["name"] for tensor in changed["tensors"]]

    def files(self):
        return {path: (path.stat().st_ino, path.read_bytes()) for path in self.folder.rglob("*") if path.is_file()}

    def test_a_changed_param(self):
        self.record()
        w2 = PARAMS["w2"]
        nudged = [[w2[0][0] + 0.002, *w2[0][1:]], *w2[1:]]
        swapped = [[w2[0][1], w2[0][0], *w2[0][2:]], *w2[1:]]
        for changed in (nudged, swapped, w2[::-1], [list(column) for column in zip(*w2, strict=True)]):
            self.model(params=PARAMS | {"w2": changed})
            for device in ("cpu", "vulkan", "ref"):
                self.assertEqual(self.blamed("--device", device), ("h2", ["w2"]))
        self.model(params={"w1": PARAMS["w2"], "w2": PARAMS["w1"]})
        self.assertEqual(self.blamed(), ("h1", ["w1", "w2"]))

    def test_a_changed_node(self):
        self.record()
        for name, node in {
            "act": "gelu(norm, approximate=tanh)",
            "norm": "layer_norm(h1, eps=1e-3)",
            "h2": "linear(act, w2)",
            "res": "h2 + norm",
        }.items():
            self.model(NODES | {name: node})
            self.assertEqual(self.blamed(), (name, []))

    def test_rounding_is_not_blamed_even_where_it_is_magnified(self):
        nodes = NODES | {"lifted": "h1 + 300.1", "small": "lifted - 300.1", "norm": "layer_norm(small)"}
        self.record({"rtol": 1e-3}, nodes=nodes)
        self.model(nodes | {"h1": "(x * 3) @ (w1 / 3)", "res": "h2 - h1"})
        self.assertEqual(self.blamed(), ("res", []))

    def test_nodes_that_come_and_go(self):
        self.record()
        self.model(NODES | {"extra": "act * 1.01", "h2": "extra @ w2"})
        self.assertEqual(self.failure()["changed"]["node"], {"name": "extra", "op": "mul", "was": None, "change": None})
        self.model({name: node for name, node in NODES.items() if name != "act"} | {"h2": "norm @ w2"})
        self.assertIn("it was matmul(act, w2), and is matmul(norm, w2)", self.failure()["changes"][0])
        self.model(NODES | {"turned": "transpose(h1)", "back": "transpose(turned)", "res": "back - h2"})
        self.assertEqual(self.blamed(), ("res", []))

    def test_names_that_shift_as_an_exporter_numbers_them(self):
        def numbered(first, w2):
            a, b, c, d = (f"n{first + i}" for i in range(4))
            nodes = {a: f"x @ p{first}", b: f"tanh({a})", c: f"{b} @ p{first + 1}", d: f"tanh({c})", "y": f"{d} + {a}"}
            return {"nodes": nodes | {"loss": "mean(y)"}, "params": {f"p{first}": matrix(1), f"p{first + 1}": w2}}

        self.record(**numbered(0, matrix(2)))
        self.model(**numbered(1, matrix(3)))
        changed = self.failure()["changed"]
        self.assertEqual(
            [(x["name"], x["was"]) for x in (changed["node"], *changed["tensors"])], [("n3", "n2"), ("p2", "p1")]
        )

    def test_a_mask_hides_nothing(self):
        nodes = NODES | {"masked": "where(x > 0, h1, -1e30)", "norm": "softmax(masked)"}
        self.record(nodes=nodes)
        self.model(nodes | {"masked": "where(x < 0, h1, -1e30)"})
        self.assertEqual(self.blamed()[0], "masked.lt")
        self.model(nodes | {"masked": "where(x > 0, x, -1e30)"})
        self.assertEqual(self.blamed(), ("masked", []))

    def test_steps(self):
        nodes = NODES | {"act": "dropout(norm, p=0.5)"}
        train = {"update": {"optimizer": "adam", "lr": 0.01}}
        refused = {"set": {"w1": [1]}, "expect": {"error": "shape"}}
        saving, resuming = train | {"checkpoint": "run.safetensors"}, train | {"resume": "run.safetensors"}
        self.record(train, refused, saving, {"set": {"x": matrix(5, rows=6)}}, resuming, {}, nodes=nodes)
        case = json.loads((self.folder / "case.json").read_text())
        case["steps"][4]["update"] = {"optimizer": "adam", "lr": 0.02}
        self.write(
            "case.json", case | {"steps": [*case["steps"][:1], {"about": "New", "grad": True}, *case["steps"][1:]]}
        )
        self.assertEqual((self.failure()["changed"]["step"], self.blamed()), (6, ("h1", ["w1", "w2"])))
        self.write("case.json", case)
        self.model(nodes | {"act": "dropout(norm, p=0.4)"})
        self.assertEqual((self.failure()["changed"]["step"], self.blamed()), (0, ("act", [])))

    def test_a_gguf_model(self):
        keys, tensors = gguf_files.tiny_model()
        (self.folder / "m.gguf").write_bytes(gguf_files.encode(keys, tensors))
        self.write("m.case.json", {"model": "m.gguf", "inputs": {"tokens": [[1, 2, 3]]}})
        self.gradc("test", "m.gguf", "--update", *CPU)
        name = "blk.1.ffn_up.weight"
        tensors[name] = gguf_files.seeded(tensors[name].shape, gguf_files.Q8_0, "other")
        (self.folder / "m.gguf").write_bytes(gguf_files.encode(keys, tensors))
        node, moved = self.blamed(case="m.gguf")
        self.assertEqual(moved, [name])
        self.assertRegex(node, r"\b1\..*up")

    def test_every_report_has_it(self):
        self.record()
        self.model(params=PARAMS | {"w2": matrix(3)})
        text = self.gradc("test", "case.json", *CPU, "--junit", "results.xml", status=1).stdout
        for report in (text, ElementTree.parse(self.folder / "results.xml").find(".//failure").text):
            self.assertIn("the first node to change is 'h2' (matmul)", report)
            self.assertIn("param 'w2' moved by", report)

    def test_a_wrong_golden_blames_no_node(self):
        self.record()
        self.write("case.json", {"model": "net.json", "steps": [{"expect": {"outputs": {"y": 7}}}]})
        self.assertEqual(self.blamed(), (None, []))
        self.write("case.json", {"model": "net.json", "steps": [{"expect": {"stats": {"launches": 7}}}]})
        self.assertNotIn("changes", self.failure())

    def test_an_update_writes_only_what_has_changed(self):
        self.record()
        before = self.files()
        self.assertNotIn("updated", self.gradc("test", "case.json", "--update").stdout)
        self.assertEqual(self.files(), before)
        self.model(params=PARAMS | {"w1": [[x * (1 + 6e-8) for x in row] for row in PARAMS["w1"]]})
        self.assertNotIn("updated", self.gradc("test", "case.json", "--update", *CPU).stdout)

    def test_a_summary_that_is_missing_damaged_or_not_ours(self):
        self.record()
        summary = self.folder / "case.golden/nodes.summary"
        whole, case = summary.read_text(), (self.folder / "case.json").read_text()
        summary.write_text(whole[:-20])
        self.gradc("test", "case.json", *CPU)
        self.model(NODES | {"y": "res * 2"})
        self.assertIn("is damaged", self.failure()["changes"][0])
        summary.write_text('{"gradc_summary": 2}\n')
        self.assertIn("version 2", self.failure()["changes"][0])
        summary.unlink()
        self.assertNotIn("changes", self.failure())
        self.model()
        self.assertIn("only the summary", self.gradc("test", "case.json", "--update", *CPU).stdout)
        self.assertEqual((summary.read_text(), (self.folder / "case.json").read_text()), (whole, case))
        for damaged in (whole[:-20], "\0" * len(whole)):
            summary.write_text(damaged)
            self.gradc("test", "case.json", "--update", *CPU)
            self.assertEqual(summary.read_text(), whole)
        summary.write_text("mine")
        self.model(NODES | {"y": "res * 2"})
        self.assertIn("is in the way", self.gradc("test", "case.json", "--update", *CPU).stdout)
        self.assertEqual(summary.read_text(), "mine")

    def test_a_file_with_the_name_of_the_folder_stops_no_update(self):
        (self.folder / "case.golden").write_text("mine")
        self.record()
        self.assertEqual((self.folder / "case.golden").read_text(), "mine")
