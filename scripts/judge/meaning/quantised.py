"""ONNX Runtime's operators on quantised integers, as functions of the floats that those stand for."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ..node import MICROSOFT, Node
from . import windows
from .reference import Form


def real(x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    return (x.double() - (0 if zero is None else zero.double())) * scale.double()


def levels(y: Tensor, like: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    limits = torch.iinfo(like.dtype)
    return ((y / scale).round() + (0 if zero is None else zero)).clamp(limits.min, limits.max).to(like.dtype)


def of_one(function: Callable[[Node, Tensor], Tensor]) -> Form:
    return lambda node, x, scale, zero, *result: levels(function(node, real(x, scale, zero)), x, *result)


def of_two(function: Callable[[Tensor, Tensor], Tensor]) -> Form:
    return lambda _, *given: levels(function(real(*given[:3]), real(*given[3:6])), given[0], *given[6:])


def pool(node: Node, x: Tensor) -> Tensor:
    channels = -1 if node.get("channels_last") else 1
    x = x.movedim(channels, 1)
    y = windows.average_pool(node, x) if node.get("kernel_shape") else x.mean(list(range(2, x.ndim)), keepdim=True)
    return y.movedim(1, channels)


def softmax(node: Node, x: Tensor) -> Tensor:
    axis = node.get("axis", -1)
    return x.softmax(axis) if node.get("opset") >= 13 else x.flatten(axis).softmax(-1).reshape(x.shape)


def concat(node: Node, scale: Tensor, zero: Tensor, *given: Tensor) -> Tensor:
    parts = [real(*given[first : first + 3]) for first in range(0, len(given), 3)]
    return levels(torch.cat(parts, node.get("axis")), zero, scale, zero)


def gemm(node: Node, *given: Tensor) -> Tensor:
    a, b = (given[at].T if node.get(flag) else given[at] for at, flag in ((0, "transA"), (3, "transB")))
    y = real(a, *given[1:3]) @ real(b, *given[4:6])
    if len(given) > 6 and given[6] is not None:
        y = y + given[6] * given[1] * given[4]
    y = node.get("alpha", 1) * y
    return levels(y, given[8], *given[7:]) if len(given) > 7 else y


def to_float(_: Node, a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, *rest: Tensor | None) -> Tensor:
    a_zero, b_zero, bias = [*rest, None, None, None][:3]
    return real(a, a_scale, a_zero) @ real(b, b_scale, b_zero) + (0 if bias is None else bias)


def dynamic_product(node: Node, a: Tensor, b: Tensor, b_scale: Tensor, *rest: Tensor | None) -> Tensor:
    low, high = a.min().clamp(max=0), a.max().clamp(min=0)
    scale = (high - low) / 255
    zero = (-low / scale).round().to(torch.uint8)
    return to_float(node, levels(a, zero, scale, zero), b, scale, b_scale, zero, *rest)


UNPREFIXED: dict[str, Form] = {
    "DynamicQuantizeMatMul": dynamic_product,
    "MatMulIntegerToFloat": to_float,
    "QGemm": gemm,
    "QLinearAdd": of_two(torch.add),
    "QLinearAveragePool": of_one(pool),
    "QLinearConcat": concat,
    "QLinearGlobalAveragePool": of_one(pool),
    "QLinearLeakyRelu": of_one(lambda node, x: functional.leaky_relu(x, node.get("alpha", 0.01))),
    "QLinearMul": of_two(torch.mul),
    "QLinearSigmoid": of_one(lambda _, x: x.sigmoid()),
    "QLinearSoftmax": of_one(softmax),
}
FORMS = {MICROSOFT + op: form for op, form in UNPREFIXED.items()}
