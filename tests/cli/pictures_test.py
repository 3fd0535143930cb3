"""plan --dot, --profile and --report. Graphviz and Chromium read the results where they are installed."""

import html
import json
import re
import shutil
import subprocess
import unittest
import xml.etree.ElementTree as ElementTree

from harness import ROOT, CommandTest

REGRESSION = ROOT / "graphs/linear_regression.json"
CPU = ("--device", "cpu")
NAMES = [
    '</script><script>document.title = "ran"</script>',
    '<img src=x onerror="document.title = `ran`"><!--',
    '"]; extra [label="\\N \\',
    "&amp; {{data}} {{report.css}} 重み",
    "\x1b[31m\n",
]
SHOWN = [*NAMES[:-1], "\\x1b[31m\\x0a"]


def chain(names, ops=("tanh", "matmul")):
    nodes, last = {}, "x"
    for index, name in enumerate(names):
        op = ops[index % len(ops)]
        nodes[name] = {"op": op, "args": [last, "w"] if op == "matmul" else [last]}
        last = name
    square = {"shape": [4, 4], "normal": [0, 0.5]}
    return {"inputs": {"x": square}, "params": {"w": square}, "nodes": nodes, "outputs": [last]}


class Dot(CommandTest):
    @unittest.skipUnless(shutil.which("dot"), "needs Graphviz")
    def test_graphviz_draws_each_kernel_and_names_stay_text(self):
        plan = ("plan", self.write("g.json", chain(NAMES)), "--no-fuse")
        for device, boxes in (("cpu", len(NAMES) + 3), ("ref", None)):
            text = self.gradc(*plan, "--device", device, "--dot").stdout
            svg = ElementTree.fromstring(subprocess.check_output(["dot", "-Tsvg"], input=text.encode()))
            self.assertLessEqual(set(SHOWN), {element.text for element in svg.findall(".//{*}text")})
            self.assertNotIn("extra", [element.text for element in svg.findall(".//{*}title")])
            if boxes:
                self.assertEqual(len(svg.findall(".//{*}g[@class='node']")), boxes)

    def test_edges_follow_the_plan(self):
        plan = self.json("plan", REGRESSION, *CPU, "--grad")["kernels"]
        wanted = {
            (writer, reader)
            for writer, first in enumerate(plan)
            for reader, second in enumerate(plan)
            if set(first["writes"]) & set(second["reads"])
        }
        text = self.gradc("plan", REGRESSION, *CPU, "--grad", "--dot").stdout
        self.assertTrue(wanted)
        self.assertEqual({(int(a), int(b)) for a, b in re.findall(r"k(\d+) -> k(\d+)", text)}, wanted)

    def test_a_quantised_param_has_no_gradient_to_name(self):
        graph = {
            "inputs": {"x": {"shape": [32], "data": 1}},
            "params": {"w": {"format": "q4_0", "data": ["003c" + "99" * 16]}, "b": [1]},
            "nodes": {"loss": "sum(linear(x, w, b))"},
            "loss": "loss",
        }
        text = self.gradc("plan", self.write("g.json", graph), *CPU, "--grad", "--dot").stdout
        self.assertEqual(re.findall(r'out\d+ \[label="([\w.]+)', text), ["grad.b"])

    def test_results_have_the_names_that_run_gives_them(self):
        result = self.json("run", REGRESSION, *CPU, "--grad")
        text = self.gradc("plan", REGRESSION, *CPU, "--grad", "--dot").stdout
        wanted = [*result["outputs"], *(f"grad.{name}" for name in result["gradients"])]
        self.assertEqual(re.findall(r'out\d+ \[label="([^\\]+)', text), wanted)


class Profile(CommandTest):
    def test_each_kernel_has_a_span_on_both_back_ends(self):
        graph = self.write("g.json", chain(NAMES))
        for device in ("cpu", "vulkan"):
            kernels = self.json("plan", graph, "--device", device)["kernels"]
            for command in (("run",), ("bench", "--seconds", 0)):
                self.gradc(*command, graph, "--device", device, "--profile", "trace.json")
                events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
                spans = [event for event in events if event["ph"] == "X"]
                self.assertEqual([span["name"] for span in spans], [kernel["nodes"] for kernel in kernels])
                self.assertGreater(sum(span["dur"] for span in spans), 0)
                for before, after in zip(spans, spans[1:], strict=False):
                    self.assertLessEqual(before["ts"] + before["dur"], after["ts"] + 1e-3)

    def test_it_changes_no_result(self):
        steps = self.write("steps.jsonl", '{"update": {"optimizer": "sgd", "lr": 0.1}}\n' * 3)
        run = ("run", REGRESSION, *CPU, "--steps", steps, "--json")
        self.assertEqual(self.gradc(*run, "--profile", "trace.json").stdout, self.gradc(*run).stdout)

    def test_it_is_refused_where_there_are_no_kernels_to_time(self):
        for flags in (("--device", "ref"), (*CPU, "--eager")):
            self.assertEqual(self.gradc("run", REGRESSION, *flags, "--profile", "t.json", status=2).stdout, "")


class Report(CommandTest):
    def report(self, *command, **options):
        self.gradc(*command, "--report", "page.html", **options)
        page = (self.folder / "page.html").read_text()
        return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page)[1])

    def browse(self, script):
        """Opens the page, runs the script's body as a user might act, and returns its result."""
        if not shutil.which("chromium"):
            self.skipTest("needs Chromium")
        page = (self.folder / "page.html").read_text()
        listener = "<script>const faults = []; onerror = (message) => faults.push(message);</script>"
        driver = f"""<script>
            const frame = () => new Promise((done) => setTimeout(done, 50));
            requestAnimationFrame = (draw) => setTimeout(draw);  // With no screen, no frame ever comes.
            const find = (selector) => document.querySelector(selector);
            const type = (value) => Object.assign(find("#search"), {{ value }}).dispatchEvent(new Event("input"));
            addEventListener("load", async () => {{
              await frame();
              const result = await (async () => {{ {script} }})().catch((error) => faults.push(String(error)));
              await frame();
              document.body.replaceChildren(JSON.stringify({{ result, faults, title: document.title }}));
            }});
        </script>"""
        self.write("driven.html", page.replace("<body>", "<body>" + listener + driver, 1))
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
        flags += [f"--user-data-dir={self.folder}/profile", "--window-size=1400,900", "--virtual-time-budget=5000"]
        dump = subprocess.run(
            ["chromium", *flags, "--dump-dom", (self.folder / "driven.html").as_uri()], capture_output=True, text=True
        ).stdout
        seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dump, re.DOTALL)[1]))
        self.assertEqual(seen["faults"], [])
        self.assertNotEqual(seen["title"], "ran")
        return seen["result"]

    def test_it_holds_the_plan_with_times_and_sources_and_loads_nothing(self):
        command = ("plan", REGRESSION, "--grad", "--device", "vulkan")
        data, plan = self.report(*command), self.json(*command)
        self.assertEqual([kernel["writes"] for kernel in data["kernels"]], [k["writes"] for k in plan["kernels"]])
        self.assertEqual([value.get("offset") for value in data["values"]], [v.get("offset") for v in plan["values"]])
        for kernel in data["kernels"]:
            self.assertGreaterEqual(kernel["us"], 0)
            self.assertIn("void main", data["sources"][kernel["source"]])
        self.assertNotRegex((self.folder / "page.html").read_text(), r"<[^>]*\b(src|href)=|url\(|@import")

    def test_a_graph_with_no_values_still_has_a_page(self):
        graph = chain(["y"]) | {"inputs": {}, "params": {"x": {"shape": [4]}}}
        data = self.report("plan", self.write("g.json", graph), *CPU)
        self.assertIn("has no value", data["note"])
        self.assertIn("Kernel 0: map", self.browse('return find("#details").textContent'))

    def test_details_say_where_a_value_outside_the_arena_lives(self):
        self.report("plan", self.write("g.json", chain(["y"])), *CPU)
        self.assertIn("] · resident", self.browse('return find("#details").textContent'))

    def test_names_stay_text(self):
        self.report("plan", self.write("<b>&.json", chain(NAMES)), *CPU, "--no-fuse")
        seen = self.browse("""
            const rows = () => [...document.querySelectorAll(".row .names")];
            const details = rows().map((_, i) => (rows()[i].click(), find("#details p span").textContent));
            return [rows().map((row) => row.textContent), details, find("h1").textContent, !find("img, b")];""")
        self.assertEqual(seen, [SHOWN, SHOWN, "<b>&.json ", True])

    def test_a_diff_opens_at_the_first_fault_and_shows_its_spread(self):
        graph = chain(["before", "product", "grown", "after"], ("abs", "matmul", "exp", "matmul"))
        graph["inputs"]["x"] = graph["params"]["w"] = {"shape": [4, 4], "data": 6}
        graph["nodes"]["last"] = {"op": "log", "args": ["after"]}
        command = ("diff", self.write("g.json", graph | {"outputs": ["last"]}), "--no-fuse", "--devices")
        self.assertTrue(self.report(*command, "cpu,vulkan")["findings"]["passed"])
        data = self.report(*command, "ref,vulkan", status=1)
        self.assertEqual([error["hasDrifted"] for error in data["findings"]["errors"]][::4], [False, True])
        verdict, text, node = self.browse(
            'return ["#verdict", "#findings", ".row.selected .names"].map((part) => find(part).textContent)'
        )
        self.assertEqual((verdict, node), ("fail", "grown"))
        self.assertIn("'grown' (exp) overflows", text)

    def test_five_thousand_nodes_can_be_searched_and_are_drawn(self):
        self.report("plan", self.write("g.json", chain([f"n{i}" for i in range(5000)])), *CPU, "--no-fuse")
        elements, title, colours = self.browse("""
            const elements = document.querySelectorAll("*").length;
            find("#fit").click();
            await frame();
            const colours = [...document.querySelectorAll("canvas")].map((canvas) => {
              const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
              return new Set(new Uint32Array(data.buffer)).size;
            });
            type("n4321");
            find(".row").click();
            return [elements, find("#details h2").textContent, colours];""")
        self.assertLess(elements, 500)
        self.assertIn("Kernel 4321: contraction", title)
        self.assertGreater(min(colours), 10)
