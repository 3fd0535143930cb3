"""The values and nodes of a generated model."""

from dataclasses import dataclass, field
from typing import Any

from onnx import NodeProto, helper
from torch import Tensor

from .dtypes import DType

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
        return helper.make_node(op_type, inputs, outputs, domain=self.domain or None, **self.attributes)
