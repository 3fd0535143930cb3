"""A new export that fails its case is told apart from the old one, though its names have changed."""

from case import OnnxTest
from protos import model, node, port, tensor


def export(a, b, c, weights):
    nodes = [
        node("MatMul", "x first", a),
        node("Tanh", a, b),
        node("MatMul", f"{b} second", c),
        node("Sigmoid", c, "y"),
    ]
    stored = [tensor("first", [2, 2], [0.1, 0.2, 0.3, 0.4]), tensor("second", [2, 2], weights)]
    return model(nodes, [port("x", [1, 2])], stored=stored)


class WhatChanged(OnnxTest):
    def test_a_transposed_weight(self):
        self.write("model.case.json", {"model": "model.onnx", "inputs": {"x": [[0.5, -1.5]]}})
        self.gradc("test", self.save(export("t1", "t2", "t3", [0.5, 0.6, 0.7, 0.8])), "--update")
        self.save(export("t7", "t8", "t9", [0.5, 0.7, 0.6, 0.8]))
        changed = self.json("test", "model.onnx", "--device", "cpu", status=1)["cases"][0]["changed"]
        self.assertEqual((changed["node"]["name"], changed["node"]["was"]), ("t9", "t3"))
        self.assertEqual([(x["name"], x["role"]) for x in changed["tensors"]], [("second", "param")])
