"""Norms and activations as exporters spell them. About half are changed in one way that a careless match would miss."""

import math

import numpy as np

from ..draft import Draft
from ..dtypes import F16, F32, F64, FLOATS, I32, I64
from ..node import Value


def scalar(g: Draft, number: float) -> Value:
    """Sometimes with axes of size 1, which can raise the result's rank."""
    return g.constant(np.full([1] * (g.dice.randint(1, 5) if g.dice.chance(0.08) else 0), number))


def nearly(g: Draft, number: float) -> Value:
    d = g.dice
    wrong = [number * 1.01, number * 1.0005, number * (1 + 5e-7), -number, float(np.float32(number))]
    return scalar(g, d.choice(wrong) if d.chance(0.1) else number)


def either_order(g: Draft, op: str, a: Value, b: Value) -> Value:
    return g.op(op, a, b) if g.dice.chance(0.7) else g.op(op, b, a)


def scaled(g: Draft, x: Value, factor: float) -> Value:
    if factor and g.dice.chance(0.3):
        return g.op("Div", x, nearly(g, 1 / factor))
    return either_order(g, "Mul", x, nearly(g, factor))


def detour(g: Draft, x: Value) -> Value:
    """Rarely, nodes that change nothing, or only seem to."""
    if not g.dice.chance(0.08):
        return x
    if g.dice.chance(0.3):
        return g.op("Identity", x)
    through = g.dice.choice([x.dtype, F32, F16 if x.dtype in FLOATS else I64])
    return g.cast(x if through == x.dtype else g.cast(x, through), x.dtype)


def power(g: Draft, x: Value, exponent: int) -> Value:
    if g.dice.chance():
        dtype = g.dice.choice([x.dtype, x.dtype, I64, F32]) if g.opset >= 12 else x.dtype
        return g.op("Pow", x, g.constant(exponent + 2 * g.dice.chance(0.04), dtype))
    return either_order(g, "Mul", x, x if exponent == 2 else power(g, x, exponent - 1))


def twin(g: Draft, x: Value) -> Value:
    """x, or rarely another tensor in its place."""
    return g.tensor(x.shape, x.dtype) if g.dice.chance(0.04) else detour(g, x)


def feature_shape(g: Draft, shape: list[int]) -> list[int]:
    d = g.dice
    return (
        d.choice([[1], [], d.narrowed(shape), d.widened(shape), d.widened(shape[-1:])]) if d.chance(0.3) else shape[-1:]
    )


def spelled_norm(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("ReduceMean", among=FLOATS if d.chance(0.93) else (I32, I64))
    shape = d.shape(1, empty=0)  # The mean of nothing is undefined.
    shape[-1] = d.choice([shape[-1], shape[-1], shape[-1], shape[0], 1])
    x = g.tensor(shape)

    def mean(y: Value) -> Value:
        axes = d.axes(y.rank, g.opset >= 11) if d.chance(0.08) else [d.choice([-1, y.rank - 1])]
        return g.op("ReduceMean", y, axes=axes, keepdims=0 if d.chance(0.04) else d.choice([1, None]))

    def centred() -> Value:
        return g.op("Sub", mean(x), x) if d.chance(0.03) else g.op("Sub", x, mean(twin(g, x)))

    a = centred() if d.chance(0.6) else x
    spread = centred() if d.chance(0.15) else twin(g, a)
    eps = scalar(g, d.choice([1e-5, 1e-5, 1e-6, 1e-2, 0.5, 0, -1e-3]) if g.dtype in FLOATS else 1)
    variance = either_order(g, "Add", mean(power(g, spread, 2)), eps)
    deviation = g.op("Sqrt", variance) if g.dtype in FLOATS else g.cast(g.op("Sqrt", g.cast(variance, F64)), g.dtype)
    if d.chance(0.6) or g.dtype not in FLOATS:
        y = g.op("Div", a, deviation)
    else:
        inverse = g.op("Reciprocal", deviation) if d.chance() else g.op("Div", nearly(g, 1), deviation)
        y = either_order(g, "Mul", a, inverse)
    for op in d.choice([[], ["Mul"], ["Mul", "Add"], ["Mul", "Add"], ["Add"], ["Add", "Mul"], ["Mul", "Mul", "Add"]]):
        y = either_order(g, op, detour(g, y), g.weights(feature_shape(g, y.shape)))
    return [y, *[deviation] * d.chance(0.1)]


def spelled_gelu(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Erf", among=FLOATS)
    x = g.tensor(d.shape())
    if d.chance():
        curve = g.op("Erf" if d.chance(0.95) else "Tanh", scaled(g, twin(g, x), math.sqrt(0.5)))
    else:
        inner = either_order(g, "Add", twin(g, x), scaled(g, power(g, twin(g, x), 3), 0.044715))
        curve = g.op("Tanh" if d.chance(0.95) else "Erf", scaled(g, inner, math.sqrt(2 / math.pi)))
    gate = either_order(g, "Add", detour(g, curve), nearly(g, 1))
    halved = d.choice([{"x"}, {"gate"}, {"product"}] * 5 + [set(), {"x", "gate"}])
    a, b = (scaled(g, y, 0.5) if place in halved else y for y, place in ((x, "x"), (gate, "gate")))
    product = either_order(g, "Mul", a, b)
    return [scaled(g, product, 0.5) if "product" in halved else product, *[gate] * d.chance(0.1)]


def spelled_silu(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Sigmoid")
    g.allow_extremes()
    x = g.tensor(d.shape())
    gate = g.op("Sigmoid", scaled(g, x, d.choice([1, 1.702])) if d.chance(0.3) else twin(g, x))
    return [either_order(g, "Mul" if d.chance(0.9) else "Add", detour(g, x), gate)]
