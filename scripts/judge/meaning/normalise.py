"""Softmax, the norms and the losses."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional

from ..node import Node
from .elementwise import single
from .reference import Form


def along_rows(function: Callable[[Tensor, int], Tensor]) -> Form:
    def form(node: Node, x: Tensor) -> Tensor:
        if node.opset >= 13:
            return function(x, node.get("axis", -1))
        return function(x.flatten(node.get("axis", 1)), -1).reshape(x.shape)

    return form


def hardmax(x: Tensor, axis: int) -> Tensor:
    return torch.zeros_like(x).scatter(axis, x.argmax(axis, keepdim=True), 1) if x.numel() else x


def eps(node: Node) -> float:
    return float(node.get("epsilon", single(1e-5)))


def standardised(node: Node, x: Tensor, axes: Iterable[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the variance."""
    mean = x.mean(tuple(axes), keepdim=True)
    variance = (x - mean).square().mean(tuple(axes), keepdim=True)
    return (x - mean) / (variance + eps(node)).sqrt(), mean, variance


def by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(*values.shape, *[1] * (x.ndim - 1 - values.ndim))


def layer_norm(node: Node, x: Tensor, gain: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    y, mean, variance = standardised(node, x, range(node.get("axis", -1) % x.ndim, x.ndim))
    return [y * gain + (0 if bias is None else bias), mean.float(), (variance + eps(node)).rsqrt().float()]


def rms_norm(node: Node, x: Tensor, gain: Tensor) -> Tensor:
    axes = tuple(range(node.get("axis", -1) % x.ndim, x.ndim))
    return x / (x.square().mean(axes, keepdim=True) + eps(node)).sqrt() * gain


def batch_norm(node: Node, x: Tensor, gain: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> list[Tensor]:
    if not node.get("training_mode"):
        y = (x - by_channel(mean, x)) / (by_channel(variance, x) + eps(node)).sqrt()
        return [y * by_channel(gain, x) + by_channel(bias, x)]
    y, *seen = standardised(node, x, [0, *range(2, x.ndim)])
    kept = node.get("momentum", single(0.9))
    moved = [old * kept + new.detach().flatten() * (1 - kept) for old, new in zip((mean, variance), seen, strict=True)]
    return [y * by_channel(gain, x) + by_channel(bias, x), *moved]


def group_norm(node: Node, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    y = standardised(node, x.reshape(len(x), node.get("num_groups", x.shape[1]), -1), [2])[0].reshape(x.shape)
    return y * by_channel(gain, x) + by_channel(bias, x)


def mean_variance_norm(node: Node, x: Tensor) -> Tensor:
    axes = tuple(node.get("axes", (0, 2, 3)))
    return (x - x.mean(axes, keepdim=True)) / (x.std(axes, correction=0, keepdim=True) + single(1e-9))


def lp_norm(node: Node, x: Tensor) -> Tensor:
    norm = torch.linalg.vector_norm(x, node.get("p", 2), node.get("axis", -1), keepdim=True)
    return torch.where(norm == 0, 0, x / norm)


def response_norm(node: Node, x: Tensor) -> Tensor:
    size = node.get("size")
    squares = functional.pad(x.square().movedim(1, -1), ((size - 1) // 2, size // 2)).unfold(-1, size, 1).sum(-1)
    base = node.get("bias", 1) + node.get("alpha", single(1e-4)) / size * squares.movedim(-1, 1)
    return x / base ** node.get("beta", 0.75)


def likelihood_loss(node: Node, x: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    ignored, reduction = node.get("ignore_index", -math.prod(x.shape) - 1), node.get("reduction", "mean")
    weights = x.new_ones(x.shape[1]) if weights is None else weights
    counts = labels != ignored
    classes = torch.where(counts, labels.long(), 0)
    shares = torch.where(counts, weights[classes], 0)
    losses = torch.where(counts, -x.gather(1, classes.unsqueeze(1)).squeeze(1) * shares, 0)
    return losses if reduction == "none" else losses.sum() / (shares.sum() if reduction == "mean" else 1)


FORMS: dict[str, Form] = {
    "BatchNormalization": batch_norm,
    "GroupNormalization": group_norm,
    "Hardmax": along_rows(hardmax),
    "InstanceNormalization": group_norm,
    "LayerNormalization": layer_norm,
    "LogSoftmax": along_rows(torch.log_softmax),
    "LpNormalization": lp_norm,
    "LRN": response_norm,
    "MeanVarianceNormalization": mean_variance_norm,
    "NegativeLogLikelihoodLoss": likelihood_loss,
    "RMSNormalization": rms_norm,
    "Softmax": along_rows(torch.softmax),
    "SoftmaxCrossEntropyLoss": lambda n, x, *rest: (likelihood_loss(n, x.log_softmax(1), *rest), x.log_softmax(1)),
}
