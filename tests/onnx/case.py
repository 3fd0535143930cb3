import json

from harness import CommandTest


class OnnxTest(CommandTest):
    def save(self, contents, name="model.onnx"):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(contents)
        return name

    def calls(self, path, *steps, flags=()):
        lines = "".join(json.dumps(step) + "\n" for step in steps)
        printed = self.gradc("run", path, "--device", "cpu", "--json", "--steps", "-", *flags, input=lines).stdout
        return [json.loads(line) for line in printed.splitlines()]

    def result(self, path, **inputs):
        return self.calls(path, {"set": inputs})[0]["outputs"]["y"]["data"]

    def imported(self, contents):
        self.gradc("import", self.save(contents), "--out", "graph.json")
        return json.loads((self.folder / "graph.json").read_text())

    def refusal(self, contents, name="model.onnx"):
        return self.gradc("run", self.save(contents, name), "--device", "cpu", status=2).stderr

    def assert_close(self, got, want, tolerance=1e-5):
        self.assertEqual(len(got), len(want))
        for one, other in zip(got, want, strict=True):
            self.assertAlmostEqual(one, other, delta=tolerance * max(1, abs(other)))
