"""The operators that ONNX Runtime's optimisers write, as what they were fused from."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ..node import MICROSOFT, Node
from . import elementwise, normalise, reduction, windows
from .elementwise import single
from .reference import Form

ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "Clip": elementwise.clip,
    "Elu": functional.elu,
    "HardSigmoid": elementwise.hard_sigmoid,
    "LeakyRelu": functional.leaky_relu,
    "ParametricSoftplus": lambda x, alpha, beta: alpha * functional.softplus(beta * x),
    "Relu": torch.relu,
    "ScaledTanh": lambda x, alpha, beta: alpha * (beta * x).tanh(),
    "Selu": lambda x, alpha, gamma: gamma * functional.elu(x, alpha),
    "Sigmoid": torch.sigmoid,
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
    "Tanh": torch.tanh,
    "ThresholdedRelu": lambda x, alpha: torch.where(x > alpha, x, 0),
}


def plus(x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else x + other


def gelu(approximate: str) -> Form:
    return lambda _, x, bias=None: functional.gelu(plus(x, bias).double(), approximate=approximate).to(x.dtype)


def norm_of_features(node: Node, x: Tensor, centred: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the inverse of the deviation."""
    mean = x.mean(-1, keepdim=True) * centred
    inverse = ((x - mean).square().mean(-1, keepdim=True) + node.get("epsilon", single(1e-12))).rsqrt()
    return (x - mean) * inverse, mean.float(), inverse.float()


def skip_norm(node: Node, x: Tensor, skip: Tensor, gain: Tensor, *optional: Tensor | None) -> list[Tensor]:
    centred = "Simplified" not in node.op
    given = [*optional, None, None]
    beta, bias = (given[0], given[1]) if centred else (None, given[0])
    total = plus(x + skip, bias)
    y, mean, inverse = norm_of_features(node, total, centred)
    return [plus(y * gain, beta), mean, inverse, total]


def simplified_norm(node: Node, x: Tensor, gain: Tensor) -> list[Tensor]:
    squares = x.square().mean(tuple(range(node.get("axis", -1) % x.ndim, x.ndim)), keepdim=True)
    return [normalise.rms_norm(node, x, gain), (squares + normalise.eps(node)).rsqrt().float()]


def embed_norm(
    node: Node,
    ids: Tensor,
    kinds: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gain: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    places: Tensor | None = None,
) -> list[Tensor]:
    total = words[ids] + positions[torch.arange(ids.shape[1]) if places is None else places]
    total = total if segments is None else total + segments[kinds]
    counts = (torch.zeros_like(ids) if mask is None else mask).sum(1, dtype=torch.int32)
    return [norm_of_features(node, total, True)[0] * gain + beta, counts, total]


def fused_matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    def operand(x: Tensor, side: str) -> Tensor:
        x = x.movedim(0, -2) if node.get(f"transBatch{side}") else x
        return x.mT if node.get(f"trans{side}") and x.ndim > 1 else x

    return node.get("alpha", 1) * (operand(a, "A") @ operand(b, "B"))


def fused_gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    settings = [setting for name, setting in sorted(node.settings.items()) if name.startswith("activation_")]
    return ACTIVATIONS[node.get("activation")](reduction.gemm(node, a, b, c), *settings)


def fused_conv(node: Node, x: Tensor, w: Tensor, bias: Tensor | None = None, z: Tensor | None = None) -> Tensor:
    y = plus(windows.conv(node, x, w, bias), z)
    return ACTIVATIONS[node.get("activation")](y, *node.get("activation_params", []))


FORMS: dict[str, Form] = {
    "SimplifiedLayerNormalization": simplified_norm,
    MICROSOFT + "BiasGelu": gelu("none"),
    MICROSOFT + "EmbedLayerNormalization": embed_norm,
    MICROSOFT + "FastGelu": gelu("tanh"),
    MICROSOFT + "FusedConv": fused_conv,
    MICROSOFT + "FusedGemm": fused_gemm,
    MICROSOFT + "FusedMatMul": fused_matmul,
    MICROSOFT + "Gelu": gelu("none"),
    MICROSOFT + "QuickGelu": lambda n, x: x * (n.get("alpha", single(1.702)) * x).sigmoid(),
    MICROSOFT + "SkipLayerNormalization": skip_norm,
    MICROSOFT + "SkipSimplifiedLayerNormalization": skip_norm,
}
