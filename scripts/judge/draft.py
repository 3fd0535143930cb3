"""A model as it is being made: a list of nodes, each with the value that its closed form gives."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, defs
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from torch import Tensor

from . import meaning
from .dice import Dice, Shape
from .dtypes import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    FLOATS,
    GRADC_NAMES,
    I64,
    SMALL,
    DType,
    dtype_of,
    epsilon,
    held,
    schema_name,
)
from .node import Node, Value

OLDEST_OPSET, NEWEST_OPSET = 7, 28  # Those that ONNX Runtime runs.
OMITTED: DType = TensorProto.UNDEFINED
WEIGHTS = {F32: 12, F64: 3, F16: 3, BF16: 1.5, I64: 2}


class Unfit(Exception):
    """These choices make no valid model, so others are drawn."""


@cache
def runtime_schemas() -> dict[str, Any]:
    """Of the operators that ONNX Runtime adds, some of them to ONNX's own domain."""
    added = (one for one in get_all_operator_schema() if one.domain or not defs.has(one.name))
    return {f"{one.domain}.{one.name}".lstrip("."): one for one in added}


@cache
def schema_of(op: str, opset: int) -> Any:
    return defs.get_schema(op, opset) if defs.has(op, opset) else runtime_schemas().get(op)


@cache
def input_types(op: str, opset: int) -> list[tuple[str, list[DType]]]:
    """Each input's name, and the types that both the operator and gradc take there."""
    inputs = schema_of(op, opset).inputs
    return [
        (one.name, [dtype for dtype in [*GRADC_NAMES, *SMALL] if schema_name(dtype) in one.types]) for one in inputs
    ]


@dataclass
class Draft:
    dice: Dice
    wants_gradients: bool
    opset: int = NEWEST_OPSET
    dtype: DType = F32
    leaves: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    loss: Value | None = None

    def aim(self, op: str, since: int = OLDEST_OPSET, among: Collection[DType] = GRADC_NAMES) -> None:
        """Chooses an opset that has this operator, and a type that its first input takes."""
        schemas = {opset: schema_of(op, opset) for opset in range(since, NEWEST_OPSET + 1)}
        self.opset = self.dice.choice([opset for opset, one in schemas.items() if one and not one.deprecated])
        types = [dtype for dtype in input_types(op, self.opset)[0][1] if dtype in among]
        types = [dtype for dtype in types if dtype in FLOATS or not self.wants_gradients]
        if not types:
            raise Unfit
        self.dtype = self.dice.choices(types, [WEIGHTS.get(dtype, 1) for dtype in types])[0]

    def allow_extremes(self) -> None:
        if not self.wants_gradients and self.dice.chance(0.3 if self.dtype in FLOATS else 0.6):
            self.dice.palette = "extreme"

    def given(self, data: Any, dtype: DType | None = None, role: str = "data") -> Value:
        dtype = dtype or self.dtype
        self.leaves.append(Value(f"x{len(self.leaves)}", dtype, held(data, dtype), role=role))
        return self.leaves[-1]

    def constant(self, data: Any, dtype: DType | None = None) -> Value:
        return self.given(data, dtype, "setting")

    def tensor(self, shape: Shape, dtype: DType | None = None, palette: str | None = None) -> Value:
        leaf = self.given(self.dice.data(shape, dtype or self.dtype, palette), dtype)
        leaf.is_continuous = (palette or self.dice.palette) == "plain"
        return leaf

    def weights(self, shape: Shape, dtype: DType | None = None) -> Value:
        return self.tensor(shape, dtype, "plain" if self.dice.palette == "plain" else "ties")

    def axis(self, x: Value) -> int:
        if not x.shape:
            raise Unfit
        return self.dice.axis(x.rank, self.opset >= 11)

    def op(self, op: str, *inputs: Value | None, result: DType | None = None, **settings: Any) -> Value:
        return self.ops(op, *inputs, results=[result], **settings)[0]

    def ops(self, op: str, *inputs: Value | None, results: Sequence[DType | None], **settings: Any) -> list[Value]:
        """Adds a node. A setting becomes an attribute or an input, as this opset has it, or else is left out.

        A result whose type is OMITTED has no name in the model, and is not returned.
        """
        schema = schema_of(op, self.opset)
        if schema is None or schema.deprecated or len(results) > schema.max_output:
            raise Unfit
        formal = input_types(op, self.opset)
        node = Node(op, self.opset, list(inputs))
        for name, setting in settings.items():
            if setting is not None:
                self.place_setting(node, name, setting)
        while node.inputs and node.inputs[-1] is None:
            node.inputs.pop()
        fits = (x is None or x.dtype in formal[min(i, len(formal) - 1)][1] for i, x in enumerate(node.inputs))
        if not schema.min_input <= len(node.inputs) <= schema.max_input or not all(fits):
            raise Unfit
        node.outputs = [Value(f"v{len(self.nodes)}_{i}", F32, torch.empty(0)) for i in range(len(results))]
        try:
            computed = meaning.evaluate(node, [x and x.data for x in node.inputs])
        except (RuntimeError, TypeError) as error:  # How PyTorch and the reference say that shapes do not fit.
            raise Unfit from error
        for value, dtype, data in zip(node.outputs, results, computed, strict=True):
            value.data, value.dtype = data, dtype or self.result_type(node, data)
            value.name = "" if dtype == OMITTED else value.name
            value.precision = self.precision(node, value)
        self.nodes.append(node)
        return [y for y in node.outputs if y.name]

    def place_setting(self, node: Node, name: str, setting: Any) -> None:
        formal = input_types(node.op, self.opset)
        names = [one for one, _ in formal]
        if name in schema_of(node.op, self.opset).attributes:
            is_real = isinstance(setting, float)
            node.attributes[name] = node.settings[name] = float(np.float32(setting)) if is_real else setting
        elif name in names:
            position = names.index(name)
            types = formal[position][1]
            is_data = len(types) > 2 and node.inputs[0] is not None and node.inputs[0].dtype in types
            value = self.constant(setting, node.first.dtype if is_data else I64 if I64 in types else types[0])
            node.inputs += [None] * (position + 1 - len(node.inputs))
            node.inputs[position] = value
            node.settings[name] = value.data.tolist()

    def result_type(self, node: Node, data: Tensor) -> DType:
        floats = [x.dtype for x in node.inputs if x and x.dtype in FLOATS]
        return floats[0] if floats and data.is_floating_point() else dtype_of(data.numpy())

    def precision(self, node: Node, value: Value) -> DType | None:
        rounds = value.dtype in FLOATS and node.op not in meaning.EXACT
        inherited = [x.precision for x in node.inputs if x and x.precision]
        return max(
            inherited + [value.dtype] * (value.dtype in FLOATS and (rounds or bool(inherited))),
            key=epsilon,
            default=None,
        )

    def cast(self, x: Value, dtype: DType) -> Value:
        return self.op("Cast", x, result=dtype, to=dtype)

    def mask(self, shape: Shape) -> Value:
        return self.tensor(shape, BOOL)

    def params(self) -> list[Value]:
        """The leaves that gradc will give gradients for."""
        leaves = self.leaves if self.loss else []
        return [x for x in leaves if x.role == "data" and x.dtype in FLOATS and x.shape and x.data.numel()]

    def add_loss(self) -> None:
        """A weighted sum of the outputs, if PyTorch can differentiate them."""
        floats = [y for y in self.outputs if y.dtype in FLOATS]
        if not floats or not all(meaning.is_differentiable(node) for node in self.nodes):
            raise Unfit
        dtype = F64 if floats[0].dtype == F64 else F32
        for y in floats:
            weights = self.constant(self.dice.bulk.choice([-1, 0.5, 1, 2], y.shape), dtype)
            weighted = self.op("Mul", y if y.dtype == dtype else self.cast(y, dtype), weights)
            term = self.op("ReduceSum", weighted, keepdims=0)
            self.loss = self.op("Add", self.loss, term) if self.loss else term
        if not self.params():
            raise Unfit
