"""The operators of object detectors."""

import math

import numpy as np

from ..draft import Draft
from ..dtypes import F32, F64, I64
from ..node import Value


def corners(g: Draft, shape: list[int], extent: int) -> Value:
    """Boxes on a grid of halves, so that some coincide. They may reach past the image."""
    first = g.dice.integers(-3, 2 * extent, [*shape, 2])
    return g.constant(np.concatenate([first, first + g.dice.integers(1, 2 * extent, [*shape, 2])], -1) / 2)


def non_max_suppression(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("NonMaxSuppression")
    images, count = d.randint(1, 2), d.choice([1, 5, 40])
    scores = g.tensor([images, d.randint(1, 3), count], palette="plain")
    limits = [g.constant([d.choice([0, 2, 100])], I64), g.constant([d.choice([0, 0.21, 0.63])])]
    lowest = g.constant([0.1]) if d.chance() else None
    boxes = corners(g, [images, count], 4)
    return [g.op("NonMaxSuppression", boxes, scores, *limits, lowest, center_point_box=d.flag(0.3))]


def roi_align(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("RoiAlign", since=16, among=(F32, F64))
    x = g.weights([d.randint(1, 2), d.randint(1, 3), d.randint(1, 7), d.randint(1, 7)])
    count = d.randint(1, 4)
    images = g.constant(d.integers(0, x.shape[0] - 1, [count]), I64)
    settings = {
        "coordinate_transformation_mode": d.choice([None, "half_pixel", "output_half_pixel"]),
        "mode": d.choice([None, "avg", "max"]),
        "output_height": d.choice([None, 2, 4]),
        "output_width": d.choice([None, 2]),
        "sampling_ratio": d.choice([None, 0, 1, 2]),
        "spatial_scale": d.choice([None, 0.5]),
    }
    return [g.op("RoiAlign", x, corners(g, [count], 6), images, result=None, **settings)]


def deform_conv(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("DeformConv", among=(F32, F64))
    batch, groups, offset_groups = (d.randint(1, 2) for _ in range(3))
    kernel, strides, dilations = ([d.randint(1, 2), d.randint(1, most)] for most in (3, 2, 2))
    space, pads = [d.randint(3, 6), d.randint(5, 7)], [d.randint(0, 1) for _ in range(4)]
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    positions = [(space[i] + pads[i] + pads[2 + i] - spans[i]) // strides[i] + 1 for i in range(2)]
    channels, filters = 2 * d.randint(1, 2), groups * d.randint(1, 2)
    taps = offset_groups * math.prod(kernel)
    inputs = [
        g.weights([batch, channels, *space]),
        g.weights([filters, channels // groups, *kernel]),
        g.weights([batch, 2 * taps, *positions]),
        g.weights([filters]) if d.chance() else None,
        g.weights([batch, taps, *positions]) if d.chance() else None,
    ]
    sliding = {"strides": strides, "dilations": dilations, "pads": pads}
    return [g.op("DeformConv", *inputs, result=None, group=groups, offset_group=offset_groups, **sliding)]


def unique(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Unique", among=(F32, I64))
    x = g.given(d.integers(0, d.choice([1, 9]), d.shape(1, 3, 0)))
    axis = g.axis(x) if d.chance() else None
    return g.ops("Unique", x, results=[None, I64, I64, I64][: d.randint(1, 4)], axis=axis, sorted=d.flag())
