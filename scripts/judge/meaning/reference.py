"""One node, by ONNX's own reference implementation."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from onnx import GraphProto, ValueInfoProto
from onnx.reference import ReferenceEvaluator
from torch import Tensor

from ..dtypes import BF16, F16, dtype_of
from ..node import Node

Form = Callable[..., Tensor | Sequence[Tensor]]


def by_reference(node: Node, *inputs: Tensor | None) -> list[Tensor]:
    proto = node.proto()
    proto.input[:] = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    feeds = {f"in{i}": x.detach().numpy().copy() for i, x in enumerate(inputs) if x is not None}
    graph = GraphProto(node=[proto], output=[ValueInfoProto(name=name) for name in proto.output])
    results = [np.array(y) for y in ReferenceEvaluator(graph, opsets={"": node.opset}).run(None, feeds)]
    return [torch.from_numpy(y.astype(np.float32) if dtype_of(y) in (F16, BF16) else y) for y in results]
