import json
import re

from harness import CommandTest

INFIX = {"+": "add", "-": "sub", "*": "mul", "/": "div", "**": "pow", "@": "matmul", "==": "eq", "<": "lt", ">": "gt"}


def as_object(node):
    """An imported expression is one call or one operator."""
    if not isinstance(node, str):
        return node
    if node.endswith(")"):
        op, *args = re.split(r"\(|, ", node[:-1])
    else:
        left, symbol, right = node.split()
        op, args = INFIX[symbol], [left, right]
    return {"op": op, "args": [json.loads(word) if re.match(r"[-\d]", word) else word for word in args]}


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
        graph = json.loads((self.folder / "graph.json").read_text())
        return graph | {"nodes": {name: as_object(node) for name, node in graph.get("nodes", {}).items()}}

    def refusal(self, contents, name="model.onnx"):
        return self.gradc("run", self.save(contents, name), "--device", "cpu", status=2).stderr

    def assert_close(self, got, want, tolerance=1e-5):
        self.assertEqual(len(got), len(want))
        for one, other in zip(got, want, strict=True):
            self.assertAlmostEqual(one, other, delta=tolerance * max(1, abs(other)))
