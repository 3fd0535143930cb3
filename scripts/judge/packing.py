"""Writes a draft as an ONNX model, in one of the many ways that mean the same."""

from dataclasses import dataclass

import numpy as np
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from .draft import OLDEST_OPSET, Draft
from .dtypes import BOOL, SMALL, Array, stored
from .node import Value

DOMAIN = "local"


@dataclass
class Package:
    model: ModelProto
    feeds: dict[str, Array]


def untyped(name: str, dtype: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, dtype, None)


class Packer:
    def __init__(self, draft: Draft) -> None:
        self.draft, self.dice = draft, draft.dice
        self.outputs = [*draft.outputs, *([draft.loss] if draft.loss else [])]
        self.feeds: dict[str, Array] = {}
        self.graph = helper.make_graph([], "generated", [], [untyped(y.name, y.dtype) for y in self.outputs])
        self.functions: list[FunctionProto] = []
        self.opsets = [helper.make_opsetid("", draft.opset)]
        self.opsets += [helper.make_opsetid(domain, 1) for domain in {node.domain for node in draft.nodes} - {""}]

    def pack(self) -> Package:
        naming = self.dice.choices(["fixed", "by size", "by axis", "unnamed", "no rank"], [12, 5, 1, 1, 1])[0]
        used = {x for node in self.draft.nodes for x in node.inputs}
        self.draft.leaves = [leaf for leaf in self.draft.leaves if leaf in used]
        for leaf in self.draft.leaves:
            self.place(leaf, naming)
        nodes = [node.proto() for node in self.draft.nodes]
        if self.dice.chance(0.12):
            start = self.dice.randrange(len(nodes))
            stop = self.dice.randint(start + 1, len(nodes))
            needed = {name for node in nodes[stop:] for name in node.input} | {y.name for y in self.outputs}
            results = [y for node in self.draft.nodes[start:stop] for y in node.outputs if y.name in needed - {""}]
            if results:
                wrap = self.in_branch if self.dice.chance() else self.in_function
                nodes[start:stop] = [wrap(nodes[start:stop], results)]
        self.graph.node.extend(nodes)
        has_changed = any("Softmax" in node.op for node in self.draft.nodes)  # Its meaning did, at opset 13.
        if not self.functions and self.dice.chance(0.15 if has_changed else 0.03):
            self.opsets.insert(0, helper.make_opsetid("", self.dice.randint(OLDEST_OPSET, self.draft.opset)))
        opsets = self.opsets + [helper.make_opsetid(DOMAIN, 1)] * bool(self.functions)
        model = helper.make_model(self.graph, opset_imports=opsets, functions=self.functions, ir_version=10)
        return Package(model, self.feeds)

    def place(self, leaf: Value, naming: str) -> None:
        data = stored(leaf.data, leaf.dtype)
        weights = [7, 2, 1] if leaf.role == "data" else [0 if self.draft.loss and data.ndim == 0 else 0.5, 5, 4]
        if leaf.dtype in SMALL:
            weights[0] = 0
        place = self.dice.choices(["input", "initialiser", "node"], weights)[0]
        if leaf in self.draft.params() or place == "initialiser" or (place == "node" and self.draft.opset < 9):
            self.graph.initializer.append(numpy_helper.from_array(data, leaf.name))
        elif place == "node":
            self.graph.node.append(helper.make_node("Constant", [], [leaf.name], value=numpy_helper.from_array(data)))
        else:
            self.add_input(leaf.name, leaf.dtype, data, naming if leaf.role == "data" else "fixed")

    def add_input(self, name: str, dtype: int, data: Array, naming: str) -> None:
        def dimension(axis: int, size: int) -> int | str | None:
            names = {"by size": f"n{size}", "by axis": f"axis{axis}", "unnamed": None}
            return names.get(naming, size) if self.dice.chance(0.7) else size

        shape = None if naming == "no rank" else [dimension(axis, size) for axis, size in enumerate(data.shape)]
        self.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        self.feeds[name] = data

    def in_branch(self, nodes: list[NodeProto], results: list[Value]) -> NodeProto:
        """The other branch gives zeros."""
        inner = {name: f"inner_{name}" for node in nodes for name in node.output if name}
        for node in nodes:
            node.input[:] = [inner.get(name, name) for name in node.input]
            node.output[:] = [inner.get(name, name) for name in node.output]
        taken = helper.make_graph(nodes, "taken", [], [untyped(inner[y.name], y.dtype) for y in results])
        other = helper.make_graph([], "other", [], [untyped(f"other_{y.name}", y.dtype) for y in results])
        for y in results:
            other.initializer.append(numpy_helper.from_array(np.zeros_like(stored(y.data, y.dtype)), f"zero_{y.name}"))
            other.node.append(helper.make_node("Identity", [f"zero_{y.name}"], [f"other_{y.name}"]))
        condition = self.dice.chance()
        self.add_input("condition", BOOL, np.array(condition), "fixed")
        branches = {"then_branch": taken if condition else other, "else_branch": other if condition else taken}
        return helper.make_node("If", ["condition"], [y.name for y in results], **branches)

    def in_function(self, nodes: list[NodeProto], results: list[Value]) -> NodeProto:
        """The first node's attributes come from the caller, through up to three functions."""
        made = {name for node in nodes for name in node.output} | {""}
        inputs = list(dict.fromkeys(name for node in nodes for name in node.input if name not in made))
        outputs = [y.name for y in results]
        for depth in range(self.dice.randint(1, 3)):
            call = helper.make_node(f"Function{depth}", inputs, outputs, domain=DOMAIN)
            call.attribute.extend(nodes[0].attribute)
            for attribute in nodes[0].attribute:
                attribute.CopyFrom(
                    AttributeProto(name=attribute.name, type=attribute.type, ref_attr_name=attribute.name)
                )
            opsets = [*self.opsets, helper.make_opsetid(DOMAIN, 1)]
            names = [attribute.name for attribute in call.attribute]
            self.functions.append(helper.make_function(DOMAIN, call.op_type, inputs, outputs, nodes, opsets, names))
            nodes = [call]
        return nodes[0]


def package(draft: Draft) -> Package:
    return Packer(draft).pack()
