"""Operators that reshape, cut, join and pad, and those that make a tensor from a few numbers."""

import math

import numpy as np
from onnx import numpy_helper

from ..draft import Draft, Unfit
from ..dtypes import F32, F64, FLOATS, I32, I64, numpy_type
from ..node import Value

REARRANGEMENTS = "Reshape Transpose Flatten Squeeze Unsqueeze Expand Tile Concat Split Trilu"
FAR = 2**63 - 1


def new_shape(g: Draft, x: Value) -> list[int]:
    d = g.dice
    shape = d.sample(x.shape, x.rank) + [1] * d.chance(0.3)
    if len(shape) > 1 and d.chance():
        shape[:2] = [shape[0] * shape[1]]
    if shape and x.data.numel() and d.chance():
        shape[d.randrange(len(shape))] = -1
    return shape


def apply_rearrangement(g: Draft, op: str, x: Value) -> list[Value]:
    d = g.dice
    signed = g.opset >= 11
    if op == "Reshape":
        shape = new_shape(g, x)
        if 0 in shape and g.opset < 14:
            raise Unfit
        copied = [0 if x.shape[i : i + 1] == [size] and d.chance(0.3) else size for i, size in enumerate(shape)]
        return [g.op(op, x, shape=shape, allowzero=1) if 0 in shape else g.op(op, x, shape=copied)]
    if op == "Transpose":
        return [g.op(op, x, perm=d.sample(range(x.rank), x.rank) if x.rank and d.chance(0.8) else None)]
    if op == "Flatten":
        return [g.op(op, x, axis=d.randint(-x.rank * signed, x.rank))]
    if op == "Squeeze":
        ones = [axis - x.rank * (signed and d.chance()) for axis, size in enumerate(x.shape) if size == 1]
        return [g.op(op, x, axes=d.sample(ones, d.randint(0, len(ones))) or None)]
    if op == "Unsqueeze":
        rank = x.rank + d.randint(1, 2)
        return [g.op(op, x, axes=[a - rank * (signed and d.chance()) for a in d.sample(range(rank), rank - x.rank)])]
    if op == "Expand":
        return [g.op(op, x, shape=d.widened(x.shape))]
    if op == "Tile":
        return [g.op(op, x, repeats=[d.choice([1, 1, 1, 2, 2, 3, 0]) for _ in x.shape])]
    if op == "Trilu" and x.rank >= 2:
        return [g.op(op, x, k=d.choice([None, 0, 1, -1, 2, -9, 9]), upper=d.flag())]
    axis = g.axis(x)
    if op == "Concat":
        shapes = [
            [d.size(0.15) if i == axis % x.rank else n for i, n in enumerate(x.shape)] for _ in range(d.randint(0, 3))
        ]
        parts = [x, *(g.tensor(shape, x.dtype) for shape in shapes), *[x] * d.chance(0.2)]
        return [g.op(op, *d.sample(parts, len(parts)), axis=axis)]
    size, count = x.shape[axis], d.randint(1, 3)
    if d.chance():
        cuts = sorted(d.randint(0, size) for _ in range(count - 1))
        return g.ops("Split", x, results=[None] * count, axis=axis, split=np.diff([0, *cuts, size]).tolist())
    if (size % count and g.opset < 18) or -(-size // count) * (count - 1) >= size:
        raise Unfit
    return g.ops("Split", x, results=[None] * count, axis=axis, num_outputs=count)


def rearrange(g: Draft) -> list[Value]:
    op = g.dice.choice(REARRANGEMENTS.split())
    g.aim(op)
    g.allow_extremes()
    return apply_rearrangement(g, op, g.tensor(g.dice.shape(empty=0.06)))


def apply_slice(g: Draft, x: Value) -> Value:
    d = g.dice
    if not x.rank:
        raise Unfit
    axes = d.axes(x.rank, g.opset >= 11)
    steps = [d.choice([1, 1, 1, 2, 3, -1, -1, -2, 100]) if g.opset >= 10 else 1 for _ in axes]
    starts, ends = [], []
    for axis, step in zip(axes, steps, strict=True):
        size = x.shape[axis]
        low, high = sorted(d.randint(0, size) - size * d.chance(0.2) for _ in range(2))
        low, high = d.choice([low, low, 0, -size - 2, -FAR - 1]), d.choice([high, high, size + 2, 2**31 - 1, FAR])
        starts.append(low if step > 0 else high)
        ends.append(high if step > 0 else low)
    is_leading = axes == list(range(x.rank))
    return g.op(
        "Slice",
        x,
        starts=starts,
        ends=ends,
        axes=None if is_leading else axes,
        steps=steps if set(steps) != {1} else None,
    )


def slicing(g: Draft) -> list[Value]:
    g.aim("Slice")
    return [apply_slice(g, g.tensor(g.dice.shape(1)))]


def apply_pad(g: Draft, x: Value) -> Value:
    d = g.dice
    if not x.rank:
        raise Unfit
    mode = d.choice([None, "constant", "reflect", "edge", "wrap" if g.opset >= 19 else "edge"])
    axes = d.axes(x.rank) if g.opset >= 18 and d.chance(0.4) else None
    sizes = [x.shape[axis] for axis in axes or range(x.rank)]
    if mode not in (None, "constant") and 0 in x.shape:
        raise Unfit
    crops = d.chance(0.2)
    most = [(size - 1) // (3 if crops else 1) if mode == "reflect" else 3 for size in sizes]
    least = [-(max(size - 1, 0) // 3) * crops for size in sizes]
    pads = [d.randint(low, min(high, 3)) * d.chance(0.7) for low, high in zip(least * 2, most * 2, strict=True)]
    fill = d.choice([None, 1.0, -math.inf if x.dtype in FLOATS else FAR - 2 if x.dtype == I64 else 0.0])
    return g.op("Pad", x, pads=pads, mode=mode, value=fill, constant_value=fill, axes=axes)


def pad(g: Draft) -> list[Value]:
    g.aim("Pad")
    return [apply_pad(g, g.tensor(g.dice.shape(1, 3)))]


def blocks(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(["DepthToSpace", "SpaceToDepth", "CenterCropPad", "ReverseSequence", "Col2Im"])
    g.aim(op)
    block, (batch, channels, height, width) = d.randint(1, 3), (d.randint(1, 3) for _ in range(4))
    if op == "DepthToSpace":
        x = g.tensor([batch, channels * block * block, height, width])
        return [g.op(op, x, blocksize=block, mode=d.choice([None, "DCR", "CRD"]))]
    if op == "SpaceToDepth":
        x = g.tensor([batch, channels, height * block, width * block])
        return [g.op(op, x, blocksize=block, mode=d.choice([None, "DCR", "CRD"]))]
    if op == "Col2Im":
        x = g.tensor([batch, channels * block * 2, height * width], F32)
        stride, image = d.randint(1, 2), [block, 3]
        image = [image[0] + (height - 1) * stride, image[1] + width - 1]
        return [g.op(op, x, image_shape=image, block_shape=[block, 2], strides=[stride, 1], dilations=[1, 2])]
    x = g.tensor(d.shape(2, 3, 0))
    if op == "CenterCropPad":
        axes = d.axes(x.rank)
        return [g.op(op, x, axes=axes, shape=[d.size() for _ in axes])]
    time = d.randint(0, 1)
    lengths = g.given(d.integers(1, x.shape[time], [x.shape[1 - time]]), I64)
    return [g.op(op, x, lengths, time_axis=time, batch_axis=1 - time)]


def generate(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(["Range", "Range", "ConstantOfShape", "EyeLike", "HannWindow", "HammingWindow", "BlackmanWindow"])
    g.aim(op, among=(F32, F64, I32, I64))
    if op == "Range":
        unit = 0.25 if g.dtype in FLOATS else 1
        unit *= d.choice([1, 1, {I32: 2**31 // 13, I64: 2**63 // 13}.get(g.dtype, 1)])  # The span may overflow.
        ends = [g.given(unit * d.randint(-12, 12)) for _ in range(2)]
        return [g.op(op, *ends, g.given(unit * d.choice([1, 2, 5, -1, -3])))]
    dtype = d.choice([F32, F64, I32, I64])
    if op == "ConstantOfShape":
        value = numpy_helper.from_array(d.data([1], dtype, "extreme").astype(numpy_type(dtype)))
        return [g.op(op, g.given(d.shape(empty=0.1)), result=dtype, value=value)]
    if op == "EyeLike":
        return [g.op(op, g.tensor(d.shape(2, 2)), result=dtype, dtype=dtype, k=d.randint(-3, 3))]
    return [g.op(op, g.given(d.randint(2, 20)), result=F32, periodic=d.flag())]
