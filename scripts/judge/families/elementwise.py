"""One operator that works on each element, with broadcasting and special values."""

import math

import numpy as np

from ..draft import Draft, Unfit
from ..dtypes import BF16, BOOL, F16, F32, FLOATS, GRADC_NAMES, I32, I64, INTEGERS, numpy_type
from ..node import Value

UNARY = "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Dropout Elu Erf Exp Floor Gelu HardSigmoid "
UNARY += "HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin "
UNARY += "Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
BINARY = "Add Sub Mul Div Div Pow Pow Mod Mod Max Min Sum Mean PRelu Equal Less LessOrEqual Greater GreaterOrEqual And "
BINARY += "Or Xor BitwiseAnd BitwiseOr BitwiseXor BitShift SwiGLU"


def apply_unary(g: Draft, op: str, x: Value) -> Value:
    """The draft keeps only the settings that this operator has."""
    d = g.dice
    alphas = [None, 0.25, 0.5, 2.0] + [-0.5, 0.0] * (op != "Celu")
    return g.op(
        op,
        x,
        alpha=d.choice(alphas),
        beta=d.choice([None, 0.25, -0.5]),
        gamma=d.choice([None, 2.0]),
        bias=d.choice([None, 1.0]),
        lambd=d.choice([None, 1.0, 0.0]),
        approximate=d.choice([None, "none", "tanh"]),
        detect_negative=d.flag(),
        detect_positive=d.flag(),
        ratio=d.choice([None, 0.25]),
    )


def unary(g: Draft) -> list[Value]:
    op = g.dice.choice(UNARY.split())
    g.aim(op, among=FLOATS if op in ("Erf", "Shrink") else GRADC_NAMES)
    if op not in ("Sin", "Cos", "Tan"):
        g.allow_extremes()
    return [apply_unary(g, op, g.tensor(g.dice.shape()))]


def second_operand(g: Draft, op: str, shape: list[int]) -> Value:
    d = g.dice
    if op == "BitShift":
        bits = np.iinfo(numpy_type(g.dtype)).bits
        return g.given(d.integers(-1, bits + 1, shape) if g.opset >= 28 else d.integers(0, bits - 1, shape))
    if op == "Pow" and g.dtype in INTEGERS:
        exponent_type = d.choice([g.dtype, I64, F32])
        return g.given(d.integers(0, 19 if exponent_type == g.dtype == I64 else 9, shape), exponent_type)
    if op == "Pow" and d.chance():
        dtype = d.choice([g.dtype, F32, I64, I32]) if g.opset >= 12 else g.dtype
        return g.constant(d.choice([0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5]), dtype)
    data = d.data(shape, g.dtype, "ties" if op == "PRelu" else None)
    if op in ("Div", "Mod") and g.dtype in INTEGERS:
        # A division by zero is undefined, and so is that of the lowest integer by -1.
        data = np.where((data == 0) | ((data == -1) & (d.palette == "extreme")), 3, data)
    return g.given(data, role="setting" if op == "Pow" else "data")


def binary(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(BINARY.split())
    g.aim(op)
    if op not in ("Sum", "Mean") and not (op == "Pow" and g.dtype in INTEGERS):
        g.allow_extremes()
    shape = d.shape()
    is_variadic = op in ("Max", "Min", "Sum", "Mean")
    broadcasts = op != "SwiGLU" and not (is_variadic and g.opset < 8)
    a = g.tensor(d.narrowed(shape) if broadcasts and op != "PRelu" else shape)
    count = d.choice([0, 1, 1, 2, 3]) if is_variadic else 1
    rest = [second_operand(g, op, d.narrowed(shape) if broadcasts else shape) for _ in range(count)]
    if op in ("Sub", "Equal", "Less", "Mul") and d.chance(0.1):
        rest = [a]
    if op in ("Add", "Sub", "Mul", "Div") and g.dtype in FLOATS and d.chance(0.3):
        a, *rest = d.sample([a, g.constant(d.choice([0, 0, 1, -1, math.inf]))], 2)  # For a driver to fold.
    fmod = 1 if g.dtype in FLOATS and g.opset < 28 else d.flag()
    return [g.op(op, a, *rest, fmod=fmod, direction=d.choice(["LEFT", "RIGHT"]))]


def is_castable(x: Value, dtype: int) -> bool:
    """A float outside an integer type's range has no defined cast."""
    if x.dtype not in FLOATS or dtype not in INTEGERS:
        return True
    limits = np.iinfo(numpy_type(dtype))
    return bool(((x.data.double() >= limits.min) & (x.data.double() < limits.max)).all())


def casts(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Cast")
    g.dtype = g.dtype if g.wants_gradients or d.chance() else d.choice([I64, I32])
    g.allow_extremes()
    shape = d.shape()
    past_a_mantissa = g.dtype in (I64, I32) and d.chance()
    x = g.given(d.integers(-(2**30), 2**30, shape) >> d.choice([0, 4, 17])) if past_a_mantissa else g.tensor(shape)
    types = [dtype for dtype in GRADC_NAMES if dtype != BF16 or g.opset >= 13]
    route = d.choice([[d.choice(types)], d.sample(types, 2), [d.choice([F32, F32, F16, *types]), g.dtype]])
    for dtype in route:
        if not is_castable(x, dtype):
            raise Unfit
        likens = g.opset >= 15 and x.dtype in FLOATS and d.chance(0.2)
        x = g.op("CastLike", x, g.constant([1], dtype), result=dtype) if likens else g.cast(x, dtype)
    return [x]


def clip(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Clip")
    g.allow_extremes()
    bounds: list[float | None] = [None, 0.0, 1.0, 2.0]
    bounds += [-1.0, -0.5, math.inf, -math.inf] if g.dtype in FLOATS else [np.iinfo(numpy_type(g.dtype)).max - 2]
    if g.opset >= 11 and not g.wants_gradients and d.chance(0.3):
        return [g.op("Clip", g.tensor(d.shape()), g.weights([]), g.weights([]))]
    return [g.op("Clip", g.tensor(d.shape()), min=d.choice(bounds), max=d.choice(bounds))]


def where(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Identity", since=9)
    g.allow_extremes()
    shape = d.shape()
    return [g.op("Where", g.tensor(d.narrowed(shape), BOOL), g.tensor(d.narrowed(shape)), g.tensor(d.narrowed(shape)))]
