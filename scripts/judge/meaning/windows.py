"""Convolution, pooling and sampling at a grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ..node import Node
from .reference import Form


@dataclass
class Slide:
    """How a window moves along one axis."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def share(self, total: int, auto_pad: str) -> None:
        self.before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        self.after = total - self.before

    def overhang(self, size: int, ceil_mode: bool) -> int:
        """What the last window needs past the padding."""
        room = size + self.before + self.after - self.span
        moves = -(-room // self.stride) if ceil_mode else room // self.stride
        moves -= ceil_mode and moves * self.stride >= size + self.before
        return moves * self.stride - room


def slides_of(node: Node, x: Tensor, kernel: Sequence[int]) -> list[Slide]:
    rank, auto_pad = len(kernel), node.get("auto_pad", "NOTSET")
    pads = node.get("pads", [0] * 2 * rank)
    columns = (kernel, node.get("strides", [1] * rank), node.get("dilations", [1] * rank), pads[:rank], pads[rank:])
    slides = [Slide(*row) for row in zip(*columns, strict=True)]
    for slide, size in zip(slides, x.shape[2:], strict=True):
        if auto_pad.startswith("SAME"):
            slide.share(max((-(-size // slide.stride) - 1) * slide.stride + slide.span - size, 0), auto_pad)
    return slides


def padded(x: Tensor, pairs: Sequence[tuple[int, int]], value: float = 0) -> Tensor:
    return functional.pad(x, [amount for pair in reversed(pairs) for amount in pair], value=value)


def conv(node: Node, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    slides = slides_of(node, x, w.shape[2:])
    options = {"stride": [s.stride for s in slides], "dilation": [s.dilation for s in slides]}
    x = padded(x, [(s.before, s.after) for s in slides])
    return getattr(functional, f"conv{len(slides)}d")(x, w, bias, groups=node.get("group", 1), **options)


def conv_transpose(node: Node, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    slides, auto_pad = slides_of(node, x, w.shape[2:]), node.get("auto_pad", "NOTSET")
    options = {"stride": [s.stride for s in slides], "dilation": [s.dilation for s in slides]}
    y = getattr(functional, f"conv_transpose{len(slides)}d")(x, w, groups=node.get("group", 1), **options)
    y = padded(y, [(0, extra) for extra in node.get("output_padding", [0] * len(slides))])
    for axis, slide in enumerate(slides):
        if node.get("output_shape"):
            slide.share(y.shape[axis + 2] - node.get("output_shape")[axis], auto_pad)
        elif auto_pad.startswith("SAME"):
            slide.share(y.shape[axis + 2] - x.shape[axis + 2] * slide.stride, auto_pad)
    y = padded(y, [(-s.before, -s.after) for s in slides])
    return y if bias is None else y + bias.reshape(-1, *[1] * len(slides))


def windows(node: Node, x: Tensor, padding: float, beyond: float) -> Tensor:
    """x with a last axis that holds each window. A global pool has one window."""
    slides = slides_of(node, x, node.get("kernel_shape", x.shape[2:]))
    overhangs = [(0, s.overhang(n, node.get("ceil_mode") == 1)) for s, n in zip(slides, x.shape[2:], strict=True)]
    x = padded(padded(x, [(s.before, s.after) for s in slides], padding), overhangs, beyond)
    for axis, slide in enumerate(slides):
        x = x.unfold(axis + 2, slide.span, slide.stride)[..., :: slide.dilation]
    return x.flatten(len(slides) + 2)


def max_pool(node: Node, x: Tensor) -> tuple[Tensor, Tensor]:
    values, first = windows(node, x, -math.inf, -math.inf).max(-1)
    places = torch.arange(x.numel())
    spatial = list(range(x.ndim - 1, 1, -1))
    by_columns = places.reshape(x.permute(0, 1, *spatial).shape).permute(0, 1, *spatial)
    places = by_columns if node.get("storage_order") else places.reshape(x.shape)
    return values, windows(node, places, -1, -1).gather(-1, first[..., None])[..., 0]


def integer_max_pool(node: Node, x: Tensor) -> tuple[Tensor, Tensor]:
    values, places = max_pool(node, x.double())
    return values.to(x.dtype), places


def average_pool(node: Node, x: Tensor) -> Tensor:
    return windows(node, x, 0, 0).sum(-1) / windows(node, torch.ones_like(x), node.get("count_include_pad", 0), 0).sum(
        -1
    )


def lp_pool(node: Node, x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(windows(node, x, 0, 0), node.get("p", 2), -1)


def grid_sample(node: Node, x: Tensor, grid: Tensor) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(node.get("mode"), node.get("mode", "bilinear"))
    return functional.grid_sample(x, grid, mode, node.get("padding_mode", "zeros"), bool(node.get("align_corners")))


FORMS: dict[str, Form] = {
    "AffineGrid": lambda n, theta, _: functional.affine_grid(theta, n.get("size"), bool(n.get("align_corners"))),
    "AveragePool": average_pool,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "GlobalAveragePool": average_pool,
    "GlobalLpPool": lp_pool,
    "GlobalMaxPool": max_pool,
    "GridSample": grid_sample,
    "LpPool": lp_pool,
    "MaxPool": max_pool,
}
INTEGER_FORMS: dict[str, Form] = {"MaxPool": integer_max_pool}
