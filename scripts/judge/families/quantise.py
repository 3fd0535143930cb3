"""Quantisation. Scales are powers of two, so that a half is a half in every runtime."""

import numpy as np

from ..dice import Shape
from ..draft import Draft
from ..dtypes import F16, F32, I8, I16, I32, U8, U16, DType, numpy_type
from ..node import Value
from .windows import image_and_kernel, sliding


def scale_of(g: Draft, shape: Shape = (), dtype: DType = F32) -> Value:
    return g.constant(2.0 ** g.dice.integers(-6, 1, shape), dtype)


def levels(g: Draft, shape: Shape, dtype: DType) -> Value:
    limits = np.iinfo(numpy_type(dtype))
    return g.given(g.dice.integers(limits.min, limits.max, shape), dtype)


def quantise(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("QuantizeLinear", among=(F32, F16))
    x = g.weights(d.shape(1, empty=0))
    if g.dtype == F32 and g.opset >= 11 and d.chance(0.15):
        return g.ops("DynamicQuantizeLinear", g.given(d.data(x.shape, F32, "plain")), results=[U8, F32, U8])
    if g.dtype == F16:
        x = g.tensor(x.shape, palette="ties")  # The division is in f16, and so must be exact.
    stored = d.choice([U8, I8] + [U16, I16] * (g.opset >= 21 and g.dtype == F32))
    axis = g.axis(x) if g.opset >= 13 and d.chance(0.6) else None
    block = d.randint(1, 3) if axis is not None and g.opset >= 21 and d.chance() else None
    shape = [] if axis is None else [x.shape[axis]]
    if block and axis is not None:
        shape = [-(-size // block) if i == axis % x.rank else size for i, size in enumerate(x.shape)]
    scale = scale_of(g, shape, g.dtype)
    zero = levels(g, shape, stored) if stored != U8 or d.chance(0.8) else None
    q = g.op("QuantizeLinear", x, scale, zero, result=stored, axis=axis, block_size=block)
    return [q, g.op("DequantizeLinear", q, scale, zero, result=g.dtype, axis=axis, block_size=block)]


def integer_product(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(["MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv"])
    g.aim(op, among=(U8, I8))
    settings = {}
    if "Conv" in op:
        (image, kernel), channels = image_and_kernel(g), d.randint(1, 3)
        shapes, settings = (
            ([d.randint(1, 2), channels, *image], [d.randint(1, 3), channels, *kernel]),
            sliding(g, kernel),
        )
        settings["dilations"] = None
        shapes[0][2:] = [max(size, 3) for size in image]
    else:
        rows, inner, columns = d.shape(3, 3, 0)
        shapes = ([*d.shape(0, 1, 0), rows, inner], [inner, columns])
    a, b = (levels(g, shape, g.dtype) for shape in shapes)
    each_filter = b.shape[:1] if op == "QLinearConv" and b.rank == 4 and d.chance() else []  # As the reference can.
    zeros = [levels(g, [], g.dtype) for _ in range(3)]
    if op.endswith("Integer"):
        return [g.op(op, a, b, *zeros[: d.randint(0, 2)], result=I32, **settings)]
    bias = g.given(d.integers(-999, 999, b.shape[:1]), I32) if op == "QLinearConv" and d.chance() else None
    scales = [
        g.constant(scale, F32) for scale in (2**-4, 2.0 ** d.integers(-6, -4, each_filter), 2.0 ** d.randint(-2, 1))
    ]
    operands = [a, scales[0], zeros[0], b, scales[1], zeros[1], scales[2], zeros[2], bias]
    return [g.op(op, *operands, result=g.dtype, **settings)]
