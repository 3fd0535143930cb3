"""Operators that work on each element."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from onnx.reference.ops.op_cast import cast_to
from torch import Tensor
from torch.nn import functional

from ..dtypes import FLOATS, SMALL, SMALL_INTEGERS, DType, held, lowest, rounded
from ..node import Node
from .reference import Form


def plain(function: Callable[..., Tensor]) -> Form:
    return lambda _, *inputs: function(*inputs)


def converted(x: Tensor, dtype: DType) -> Tensor:
    return rounded(x, dtype) if dtype in FLOATS else held(x.detach().numpy(), dtype)


def to_small_type(node: Node, x: Tensor, dtype: DType) -> Tensor:
    if dtype in SMALL_INTEGERS:
        return held(((x.abs() + 0.5).floor() * x.sign()).int().numpy(), dtype)
    given = x.detach().float().numpy()
    return held(cast_to(given, dtype, node.get("saturate", 1), node.get("round_mode", "up")), dtype)


def cast(node: Node, x: Tensor, _like: Tensor | None = None) -> Tensor:
    dtype = node.inputs[1].dtype if node.inputs[1:] and node.inputs[1] else node.get("to")
    if dtype in SMALL:
        return to_small_type(node, x, dtype)
    return converted(rounded(x, node.first.dtype) if node.op == "Cast" and node.first.dtype in FLOATS else x, dtype)


def clip(x: Tensor, low: float, high: float) -> Tensor:
    """As PyTorch's hardtanh, with no gradient on a bound."""
    return torch.where((x > low) & (x < high), x, x.detach().clamp(low, high))


def hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    return clip(alpha * x + beta, 0, 1)


def bounded(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    end = lowest(node.first.dtype)
    return clip(
        x, node.get("min", end) if low is None else low.item(), node.get("max", -end) if high is None else high.item()
    )


def shrink(node: Node, x: Tensor) -> Tensor:
    bias, limit = node.get("bias", 0), node.get("lambd", 0.5)
    return torch.where(x < -limit, x + bias, torch.where(x > limit, x - bias, 0))


def single(x: float) -> Any:
    """An attribute's default is an f32, whatever the tensors are."""
    return torch.tensor(x, dtype=torch.float32).item()


SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Relu Round Sigmoid "
SAME_NAME += "Sin Sinh Sqrt Tan Tanh Add Sub Mul Div Where"

FORMS: dict[str, Form] = {
    **{op: plain(getattr(torch, op.lower())) for op in SAME_NAME.split()},
    "Cast": cast,
    "CastLike": cast,
    "Celu": lambda n, x: functional.celu(x, n.get("alpha", 1)),
    "Clip": bounded,
    "Dropout": lambda _, x, *__: (x, torch.ones_like(x, dtype=torch.bool)),
    "Elu": lambda n, x: functional.elu(x, n.get("alpha", 1)),
    "Gelu": lambda n, x: functional.gelu(x.double(), approximate=n.get("approximate", "none")).to(x.dtype),
    "HardSigmoid": lambda n, x: hard_sigmoid(x, n.get("alpha", single(0.2)), n.get("beta", 0.5)),
    "HardSwish": lambda _, x: torch.where(x > 3, x, functional.hardswish(x)),  # PyTorch's own overflows.
    "LeakyRelu": lambda n, x: functional.leaky_relu(x, n.get("alpha", single(0.01))),
    "Max": lambda _, *xs: reduce(torch.maximum, xs),
    "Mean": lambda _, *xs: reduce(torch.add, xs) / len(xs),
    "Min": lambda _, *xs: reduce(torch.minimum, xs),
    "Mish": plain(functional.mish),
    "Mod": lambda n, a, b: (torch.fmod if n.get("fmod") else torch.remainder)(a.double(), b.double()).to(a.dtype),
    "Pow": lambda _, a, b: (a.double() ** b.double()).to(a.dtype),
    "PRelu": lambda _, x, slope: torch.where(x > 0, x, x * slope),
    "Selu": lambda n, x: n.get("gamma", single(1.05070102)) * functional.elu(x, n.get("alpha", single(1.67326319))),
    "Shrink": shrink,
    "Sign": lambda _, x: torch.where(x.isnan(), x, x.sign()),
    "Softplus": lambda _, x: functional.softplus(x, threshold=50),
    "Softsign": plain(functional.softsign),
    "Sum": lambda _, *xs: reduce(torch.add, xs),
    "SwiGLU": lambda n, a, b: a * (n.get("alpha", 1) * a).sigmoid() * b,
    "Swish": lambda n, x: x * (n.get("alpha", 1) * x).sigmoid(),
    "ThresholdedRelu": lambda n, x: torch.where(x > n.get("alpha", 1), x, 0),
}
