"""The values and nodes of a generated model."""

from dataclasses import dataclass, field
from typing import Any

from onnx import GraphProto, NodeProto, helper, numpy_helper
from torch import Tensor

from .dtypes import DType, stored

MICROSOFT = "com.microsoft."  # An operator of another domain is named after it, as in gradc.


@dataclass(eq=False)
class Value:
    name: str
    dtype: DType
    data: Tensor
    role: str = "computed"  # Or, for a leaf, "data" or "setting".
    precision: DType | None = None  # The coarsest type that rounded on the way here. None means that it is exact.
    is_continuous: bool = False  # A leaf of normal noise, which holds no tie or bound on purpose.

    @property
    def shape(self) -> list[int]:
        return list(self.data.shape)

    @property
    def rank(self) -> int:
        return int(self.data.ndim)


@dataclass
class Node:
    op: str
    opset: int
    inputs: list[Value | None]
    outputs: list[Value] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # The attributes, and the inputs that once were some.

    @property
    def first(self) -> Value:
        assert self.inputs[0] is not None
        return self.inputs[0]

    @property
    def domain(self) -> str:
        return self.op.rpartition(".")[0]

    def get(self, setting: str, default: Any = None) -> Any:
        return self.settings.get(setting, default)

    def proto(self) -> NodeProto:
        inputs = [x.name if x else "" for x in self.inputs]
        op_type, outputs = self.op.rpartition(".")[2], [y.name for y in self.outputs]
        attributes = {name: one.proto() if isinstance(one, Body) else one for name, one in self.attributes.items()}
        return helper.make_node(op_type, inputs, outputs, domain=self.domain or None, **attributes)


@dataclass
class Body:
    """Of a loop. It reads nothing from outside."""

    inputs: list[Value]
    constants: list[Value]
    nodes: list[Node]
    outputs: list[Value]

    def proto(self) -> GraphProto:
        inputs, outputs = (
            [helper.make_tensor_value_info(x.name, x.dtype, x.shape) for x in ports]
            for ports in (self.inputs, self.outputs)
        )
        constants = [numpy_helper.from_array(stored(x.data, x.dtype), x.name) for x in self.constants]
        return helper.make_graph([node.proto() for node in self.nodes], "body", inputs, outputs, constants)
