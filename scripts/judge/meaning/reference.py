"""One node, by ONNX's own reference implementation."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import GraphProto, ValueInfoProto
from onnx.reference import ReferenceEvaluator
from torch import Tensor

from ..dtypes import SMALL, dtype_of, held, stored
from ..node import Node

Form = Callable[..., Tensor | Sequence[Tensor]]


def by_reference(node: Node, *inputs: Tensor | None) -> list[Tensor]:
    proto = node.proto()
    proto.input[:] = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    feeds = {f"in{i}": x.detach().numpy().copy() for i, x in enumerate(inputs) if x is not None}
    for i, (value, x) in enumerate(zip(node.inputs, inputs, strict=True)):
        if value and x is not None and value.dtype in SMALL:
            feeds[f"in{i}"] = stored(x, value.dtype)
    graph = GraphProto(node=[proto], output=[ValueInfoProto(name=name) for name in proto.output])
    results = [np.array(y) for y in ReferenceEvaluator(graph, opsets={"": node.opset}).run(None, feeds)]
    return [held(y, dtype_of(y)) for y in results]
