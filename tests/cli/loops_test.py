"""What loops cost, how they fail, and what the tools say of them. graphs/cases/pytorch holds their values."""

import json

from harness import ROOT, CommandTest

DEVICES = ("cpu", "ref", "vulkan")


def block(args, outputs, **nodes):
    return {"args": args.split(), "nodes": nodes, "outputs": outputs.split()}


class LoopTest(CommandTest):
    def graph(self, body, loop, **keys):
        graph = {"params": {"w": [0.5, 0.25]}, "blocks": {"b": body}, "nodes": {"y": loop, "loss": "sum(y)"}}
        return self.write("g.json", graph | {"outputs": ["y"], "loss": "loss"} | keys)

    def test_a_plan_does_not_grow_with_the_passes(self):
        graph = self.graph(block("h", "n", n="tanh(h * w + sum(h))"), "scan(w, body=b, steps=n)", dims={"n": 1})
        for device in ("cpu", "vulkan"):
            few, many = (self.json("plan", graph, "--grad", "--device", device, f"--dim=n={n}") for n in (10, 10000))
            self.assertEqual(len(few["kernels"]), len(many["kernels"]))

    def test_a_scan_is_one_launch(self):
        graph = self.graph(block("h", "n", n="h + w * 4"), "scan(w, body=b, steps=3000)")
        got = self.json("run", graph, "--grad", "--device", "vulkan")
        self.assertEqual(got["outputs"]["y"]["data"], [6000.5, 3000.25])
        self.assertEqual(got["gradients"]["w"]["data"], [12001, 12001])
        self.assertEqual(got["stats"]["launches"], 1)

    def test_a_scan_of_no_steps_gives_its_first_values(self):
        graph = self.graph(block("h", "n", n="h * h"), "scan(w, body=b, steps=0)")
        for device in DEVICES:
            got = self.json("run", graph, "--grad", "--device", device)
            self.assertEqual((got["outputs"]["y"]["data"], got["gradients"]["w"]["data"]), ([0.5, 0.25], [1, 1]))

    def test_a_long_while_tells_its_launches(self):
        body = block("h", "n more", n="h + 1", more="max(n) < end")
        graph = self.graph(body, "while(w, body=b, max_steps=1000000)", inputs={"end": 3})
        steps = self.write("steps", '{}\n{"set": {"end": 2500}}\n')
        replies = self.gradc("run", graph, "--steps", steps, "--device", "vulkan", "--json").stdout.splitlines()
        short, long = map(json.loads, replies)
        self.assertEqual([reply["outputs"]["y"]["data"][0] for reply in (short, long)], [3.5, 2500.5])
        self.assertGreater(long["stats"]["launches"], short["stats"]["launches"])

    def test_a_while_that_does_not_end_changes_nothing(self):
        body = block("h", "n more", n="h + 1", more="max(n) < end")
        update = {"optimizer": "sgd", "lr": 1}
        steps = [
            {"set": {"end": 9}, "update": update, "expect": {"error": 'has not ended after its "max_steps" of 4'}},
            {"set": {"end": 4}, "outputs": ["y", "s"], "expect": {"outputs": {"y": [4.5, 4.25], "s": [0, 0]}}},
        ]
        state = {"s": {"data": [0, 0], "next": "y"}}
        graph = self.graph(body, "while(w, body=b, max_steps=4)", inputs={"end": 3}, state=state, steps=steps)
        self.gradc("test", graph, *(f"--device={device}" for device in DEVICES))

    def test_the_branch_that_is_not_taken_checks_no_index(self):
        blocks = {"b": block("i", "y", y="take(w, i)"), "other": block("i", "y", y="sum(w)")}
        graph = self.graph(
            {}, "if(i < 2, i, then=b, else=other)", blocks=blocks, inputs={"i": {"dtype": "i32", "data": 7}}
        )
        for device in DEVICES:
            self.assertEqual(self.json("run", graph, "--grad", "--device", device)["outputs"]["y"]["data"], [0.75])

    def test_random_values_differ_from_pass_to_pass(self):
        body = block("", "r", r="random_uniform(shape=[2])")
        graph = self.graph(body, "scan(body=b, carry=0, steps=4)")
        draws = [self.json("run", graph, "--device", device)["outputs"]["y"]["data"] for device in DEVICES]
        self.assertEqual(len(set(draws[0])), 8)
        self.assertEqual(draws[1:], draws[:2])

    def test_bad_bodies(self):
        same = block("h", "h")
        stateful = same | {"state": {"s": {"data": 0, "next": "h"}}}
        for body, loop, want in [
            (
                block("h", "n", n="sum(h)"),
                "scan(w, body=b, steps=2)",
                "starts as f32[2], but the body's output 'y.n' is f32[]",
            ),
            (same, "scan(w, w, body=b)", "takes 1 arguments, but it is given 2"),
            (same, "scan(w, body=b)", 'it needs a sequence after its carried values, or "steps"'),
            (same, "scan(w, body=b, carry=2)", '"carry" is 2'),
            (same, "scan(w, body=c, steps=1)", "unknown block 'c'"),
            (same, "scan(w, steps=1)", 'it needs "body"'),
            (
                block("a b", "a"),
                "scan(w, [1, 2, 3], body=b, carry=0)",
                "a sequence has 3 steps along axis 0, but the first has 2",
            ),
            (same, "while(w, body=b, max_steps=2)", "and then whether to go on"),
            (block("h", "h h"), "while(w, body=b, max_steps=2)", "must be bool, not f32"),
            (block("h", "h m", m="h > 0"), "while(w, body=b, max_steps=2)", "must have one element"),
            (block("h", "h h"), "while(w, body=b)", "'max_steps' is missing"),
            (same, "if(w > 0, w, then=b, else=b)", "the condition must have one element"),
            (stateful, "scan(w, body=b, steps=1)", "a body cannot have state"),
            (block("h", "n", n="scan(h, body=b, steps=1)"), "scan(w, body=b, steps=1)", "uses itself"),
            (block("h", "n", n="h + y"), "scan(w, body=b, steps=1)", "depends on itself"),
        ]:
            with self.subTest(want):
                self.assertIn(want, self.gradc("run", self.graph(body, loop), status=2).stderr)

    def test_failures_name_the_pass(self):
        graph = self.graph(block("h", "n", n="h - 0.125 + 0 * log(h)"), "scan(w, body=b, steps=6)")
        indexed = block("h i", "n", n="h + take(w, cast(i, dtype=i32))")
        for device in DEVICES:
            done = self.gradc("run", graph, "--check-finite", "--device", device, status=1)
            self.assertRegex(done.stdout + done.stderr, r"(?s)y\.n\.log.*in pass 2")
        graph = self.graph(indexed, "scan(w, [0, 1, 1, 5, 0], body=b)")
        for device in DEVICES:
            self.assertRegex(self.gradc("run", graph, "--device", device, status=2).stderr, r"y\.n\.take.*in pass 3")

    def test_the_checks_pass_on_nested_loops(self):
        for name in ("nested", "guarded", "scan_variants"):
            graph = ROOT / f"graphs/cases/pytorch/{name}.json"
            self.gradc("diff", graph, "--grad")
            self.gradc("run", graph, "--grad", "--poison", "--device", "vulkan")
            self.gradc("plan", graph, "--grad", "--report", "report.html")
        self.gradc("gradcheck", ROOT / "graphs/cases/pytorch/scan_variants.json")

    def test_the_examples_train_to_what_the_manual_says(self):
        for name, metric, low, high in [
            ("custom_cell", "accuracy", 1, 1),
            ("neural_ode", "loss", 0, 0.001),
            ("vae", "error", 0, 0.01),
        ]:
            graph = ROOT / f"graphs/{name}.json"
            last = (
                self.gradc("train", graph, "--batch-size=64", "--epochs=20", "--lr=0.01", "--device=cpu")
                .stdout.splitlines()[-1]
                .split()
            )
            self.assertTrue(low <= float(last[last.index(metric) + 1]) <= high, last)
            self.gradc("diff", graph, "--grad", "--dim", "batch=64")

    def test_shrink_cuts_a_body_down(self):
        body = block("h", "n", a="sin(h) * w", b="log(a - 9)", n="tanh(b) + cos(h)")
        graph = self.graph(body, "scan(w * 2, body=b, steps=64)")
        self.gradc("shrink", graph, "--check-finite", "--out", "small.json")
        small = json.loads((self.folder / "small.json").read_text())
        self.assertLessEqual(small["nodes"]["y"]["steps"], 2)
        self.assertLessEqual(len(small["blocks"]["y.body"]["nodes"]), 2)
        self.assertIn("y.b", self.gradc("run", "small.json", "--check-finite", status=1).stderr)
