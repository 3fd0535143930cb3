"""ONNX Runtime's operators on quantised integers. Scales are powers of two, so that halves are exact."""

from typing import Any

from ..dice import Shape
from ..draft import Draft, Unfit
from ..dtypes import F32, I8, I32, U8, DType
from ..node import MICROSOFT, Value
from .quantise import levels, scale_of


def quantised(g: Draft, shape: Shape) -> list[Value]:
    return [levels(g, shape, g.dtype), scale_of(g), levels(g, [], g.dtype)]


def result_levels(g: Draft, scale: float | None = None) -> list[Value]:
    """Some of ONNX Runtime's kernels add the zero before they round to even, which an even one does not show."""
    zero = 2 * g.dice.randint(0, 20) - (100 if g.dtype == I8 else 0)
    return [g.constant(scale, F32) if scale else scale_of(g), g.constant(zero)]


def aim_at_bytes(g: Draft, op: str) -> str:
    g.aim("MatMulInteger", among=(U8, I8))
    return MICROSOFT + op


def quantised_function(g: Draft) -> list[Value]:
    d = g.dice
    name = d.choice(
        ["Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "Concat"]
    )  # ONNX Runtime crashes on some QLinearWhere.
    op, shape = aim_at_bytes(g, f"QLinear{name}"), d.shape(1, empty=0)
    inputs = quantised(g, shape)
    settings: dict[str, Any] = {}
    if name in ("Add", "Mul"):
        inputs += quantised(g, d.choice([shape, shape[-1:], []]))
    elif name == "Concat":
        return [g.op(op, *result_levels(g), *inputs, *quantised(g, shape), result=g.dtype, axis=g.axis(inputs[0]))]
    elif name == "Softmax":
        settings = {"axis": g.axis(inputs[0]), "opset": d.choice([11, 13])}
    elif name == "LeakyRelu":
        settings = {"alpha": d.choice([0.25, 0.5])}
    scale = 2**-8 if name in ("Sigmoid", "Softmax") else None
    return [g.op(op, *inputs, *result_levels(g, scale), result=g.dtype, **settings)]


def quantised_pool(g: Draft) -> list[Value]:
    """A mean of an odd count is never a half, unless the scales make it one."""
    d = g.dice
    is_global, channels_last = d.chance(), int(d.chance())
    op = aim_at_bytes(g, "QLinearGlobalAveragePool" if is_global else "QLinearAveragePool")
    image, channels = [d.choice([3, 5, 7]) for _ in range(d.randint(1, 2))], d.randint(1, 5)
    x, scale, zero = quantised(g, [2, *image, channels] if channels_last else [2, channels, *image])
    settings: dict[str, Any] = {"channels_last": channels_last}
    if not is_global:
        settings |= {"kernel_shape": [3] * len(image), "strides": [d.randint(1, 2) for _ in image]}
        settings |= {"pads": [d.randint(0, 1)] * 2 * len(image), "count_include_pad": 1}
    finer = float(scale.data) / d.choice([1, 2])
    return [g.op(op, x, scale, zero, *result_levels(g, finer), result=g.dtype, **settings)]


def quantised_product(g: Draft) -> list[Value]:
    d = g.dice
    name = d.choice(["QGemm", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"])
    op, (rows, inner, columns) = aim_at_bytes(g, name), d.shape(3, 3, 0)
    flips = [int(name == "QGemm" and d.chance()) for _ in range(2)]
    lines = d.choice([[], [columns]])
    # Weights of 7 bits, since ONNX Runtime's products of u8 with i8 may saturate.
    stored: DType = d.choice([g.dtype, I8])
    low = -64 if stored == I8 else 0
    b = g.given(d.integers(low, low + 127, [columns, inner] if flips[1] else [inner, columns]), stored)
    b_scale, b_zero = scale_of(g, lines), g.given(d.integers(low, low + 127, lines), stored)
    if name == "QGemm":
        a = quantised(g, [inner, rows] if flips[0] else [rows, inner])
        c = g.given(d.integers(-999, 999, [columns]), I32) if d.chance() else None
        y = result_levels(g, 2.0 ** d.randint(-2, 3)) if d.chance() else []
        settings = {"transA": flips[0], "transB": flips[1], "alpha": d.choice([None, 0.5])}
        return [g.op(op, *a, b, b_scale, b_zero, c, *y, result=g.dtype if y else F32, **settings)]
    shape = [*d.shape(0, 1, 0), rows, inner]
    rest = [b_zero if d.chance(0.8) else None, g.weights([columns], F32) if d.chance() else None]
    if name == "MatMulIntegerToFloat":
        x, scale, zero = quantised(g, shape)
        return [g.op(op, x, b, scale, b_scale, zero, *rest, result=F32)]
    # With both ends among them, the scale is a power of two.
    steps = d.integers(-100, 155, shape)
    if steps.size < 2:
        raise Unfit
    steps.flat[:2] = -100, 155
    return [g.op(op, g.constant(steps / 16, F32), b, b_scale, *rest, result=F32)]
