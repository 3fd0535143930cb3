"""Several operators in a row, for the simplifier and fusion to work on."""

import math

from ..draft import Draft, Unfit
from ..dtypes import FLOATS, I64
from ..node import Value
from .elementwise import apply_unary
from .indexing import apply_gather
from .movement import REARRANGEMENTS, apply_pad, apply_rearrangement, apply_slice
from .patterns import either_order
from .reduction import apply_reduction

CURVES = "Abs Neg Relu Sigmoid Tanh Exp Log Sqrt Reciprocal Floor LeakyRelu Elu Softplus Identity"
FOLDABLE = [0, 0, 1, 1, -1, 2, 0.5]  # What a simplifier or a driver is tempted to fold.


def partner(g: Draft, x: Value, earlier: list[Value]) -> Value:
    d = g.dice
    if d.chance(0.35):
        return g.constant(d.choice(FOLDABLE + [math.inf] * (d.palette == "special")))
    if d.chance():
        return d.choice([y for y in earlier if y.shape in (x.shape, [])])
    return g.tensor(d.widened(x.shape) if d.chance(0.2) else d.narrowed(x.shape))


def link(g: Draft, x: Value, earlier: list[Value]) -> Value:
    d = g.dice
    match d.choice(
        ["curve"] * 3 + ["pair"] * 4 + ["move"] * 3 + ["reduce", "slice", "pad", "take", "select", "product"]
    ):
        case "curve":
            return apply_unary(g, d.choice(CURVES.split()), x)
        case "pair":
            return either_order(
                g, d.choice(["Add", "Sub", "Mul", "Mul", "Div", "Max", "Min"]), x, partner(g, x, earlier)
            )
        case "move":
            return d.choice(apply_rearrangement(g, d.choice(REARRANGEMENTS.split()), x))
        case "reduce" if x.data.numel():
            if d.chance(0.3):
                return g.op(d.choice(["Softmax", "LogSoftmax"]), x, axis=g.axis(x))
            return apply_reduction(g, d.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"]), x)
        case "slice":
            return apply_slice(g, x)
        case "pad":
            return apply_pad(g, x)
        case "take":
            return apply_gather(g, x)
        case "select":
            test = g.op(d.choice(["Less", "Greater"]), x, partner(g, x, earlier))
            return (
                g.op("Mul", x, g.cast(test, g.dtype))
                if d.chance(0.3)
                else g.op("Where", test, x, partner(g, x, earlier))
            )
        case "product" if x.rank:
            return g.op("MatMul", x, g.weights([x.shape[-1], d.size()]))
    return x


def chain(g: Draft) -> list[Value]:
    g.aim("Identity", since=g.dice.choice([9, 13]), among=FLOATS)
    values = [g.tensor(g.dice.shape(1, 3, 0.01))]
    for _ in range(g.dice.randint(2, 7)):
        values.append(link(g, values[-1], values))
        if values[-1].data.numel() > 5000 or values[-1].rank > 6:
            raise Unfit
    shown = [values[-1], *g.dice.sample(values, g.dice.randint(0, 1))]
    return [y for y in dict.fromkeys(shown) if y.role == "computed"]


def shape_arithmetic(g: Draft) -> list[Value]:
    """A shape computed from another, as exporters write `x.view(x.size(0), -1)`."""
    d = g.dice
    g.aim("Reshape", since=9, among=FLOATS)
    x = g.tensor(d.shape(2, empty=0))
    size = g.op("Gather", g.op("Shape", x), g.constant(d.randrange(x.rank), I64))
    for op in d.choice([[], ["Mul", "Div"], ["Add", "Sub"]]):
        size = g.op(op, size, g.constant(3, I64))
    y = g.op("Reshape", x, g.op("Concat", g.op("Unsqueeze", size, axes=[0]), g.constant([-1], I64), axis=0))
    window = g.op("Shape", y, start=d.choice([None, 1, -1, -5]), end=d.choice([None, 1, -1, 5]))
    return [g.op("Div", y, g.cast(g.op("Size", x), g.dtype)), window]
