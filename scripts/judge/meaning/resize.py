"""Resize and Upsample, one axis at a time, with positions as exact fractions."""

import math
from fractions import Fraction

import torch
from torch import Tensor

from ..node import Node
from .reference import Form

HALF = Fraction(1, 2)


def scales_and_sizes(node: Node, shape: list[int]) -> list[tuple[Fraction, int]]:
    if not node.get("sizes"):
        return [(Fraction(s), int(Fraction(s) * n)) for s, n in zip(node.get("scales"), shape, strict=True)]
    scales = [Fraction(wanted, n) for wanted, n in zip(node.get("sizes"), shape, strict=True)]
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    if policy != "stretch":
        scales = [min(scales) if policy == "not_larger" else max(scales)] * len(shape)
    return [(s, int(s * n + HALF)) for s, n in zip(scales, shape, strict=True)]


def source_of(node: Node, i: int, size: int, scale: Fraction, count: int, roi: list[Fraction]) -> Fraction:
    mode = node.get("coordinate_transformation_mode", "half_pixel" if node.opset >= 11 else "asymmetric")
    centred = (i + HALF) / scale - HALF
    along = Fraction(i, count - 1) if count > 1 else None
    return {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + size * HALF * (1 - count / (size * scale)),
        "pytorch_half_pixel": centred if count > 1 else Fraction(0),
        "align_corners": (along or Fraction(0)) * (size - 1),
        "asymmetric": i / scale,
        "tf_crop_and_resize": (roi[0] + (HALF if along is None else along) * (roi[1] - roi[0])) * (size - 1),
    }[mode]


def nearest(node: Node, at: Fraction, scale: Fraction) -> int:
    mode = node.get("nearest_mode", "round_prefer_floor" if node.opset >= 11 else "floor" if scale >= 1 else "ceil")
    shift = HALF if mode.startswith("round") else 0
    return math.floor(at + shift) if mode in ("floor", "round_prefer_ceil") else math.ceil(at - shift)


def kernel(node: Node, distance: float) -> float:
    if node.get("mode") == "linear":
        return max(1 - distance, 0)
    a = float(node.get("cubic_coeff_a", -0.75))
    if distance <= 1:
        return ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a if distance < 2 else 0


def weights_at(node: Node, at: Fraction, size: int, scale: Fraction) -> list[float]:
    row = [0.0] * size
    if node.get("mode", "nearest") == "nearest":
        row[min(max(nearest(node, at, scale), 0), size - 1)] = 1
        return row
    squeeze = scale if node.get("antialias") and scale < 1 else Fraction(1)
    for tap in range(math.floor(at - 2 / squeeze), math.ceil(at + 2 / squeeze) + 1):
        if 0 <= tap < size or not node.get("exclude_outside"):
            row[min(max(tap, 0), size - 1)] += kernel(node, float(abs(tap - at) * squeeze))
    return [weight / (sum(row) or 1) for weight in row]


def resize(node: Node, x: Tensor, *_: Tensor | None) -> Tensor:
    axes = node.get("axes", range(x.ndim))
    roi = [Fraction(edge) for edge in node.get("roi") or [0] * len(axes) + [1] * len(axes)]
    is_inside = torch.ones([1] * x.ndim, dtype=torch.bool)
    for k, (scale, count) in enumerate(scales_and_sizes(node, [x.shape[axis] for axis in axes])):
        size = x.shape[axes[k]]
        sources = [source_of(node, i, size, scale, count, roi[k :: len(axes)]) for i in range(count)]
        matrix = torch.tensor([weights_at(node, at, size, scale) for at in sources], dtype=x.dtype).reshape(count, size)
        x = (x.movedim(axes[k], -1) @ matrix.T).movedim(-1, axes[k])
        within = torch.tensor([0 <= at <= size - 1 for at in sources], dtype=torch.bool)
        is_inside = (is_inside.movedim(axes[k], -1) & within).movedim(-1, axes[k])
    crops = node.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return torch.where(is_inside, x, node.get("extrapolation_value", 0)) if crops else x


FORMS: dict[str, Form] = {"Resize": resize, "Upsample": resize}
