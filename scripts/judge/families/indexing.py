"""Gathers, scatters, and the operators whose result's shape depends on values."""

import math

import numpy as np

from ..draft import Draft, Unfit
from ..dtypes import BOOL, F32, I32, I64, Array
from ..node import Value


def either_sign(g: Draft, indices: Array, size: int | list[int]) -> Array:
    return np.asarray(indices - np.array(size) * g.dice.integers(0, int(g.opset >= 11), indices.shape))


def apply_gather(g: Draft, x: Value) -> Value:
    axis = g.axis(x)
    if not x.shape[axis]:
        raise Unfit
    indices = either_sign(g, g.dice.integers(0, x.shape[axis] - 1, g.dice.shape(0, 2)), x.shape[axis])
    return g.op("Gather", x, g.given(indices, g.dice.choice([I64, I32])), axis=axis)


def gather(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(["Gather", "GatherElements", "GatherND"])
    g.aim(op)
    g.allow_extremes()
    x = g.tensor(d.shape(1, 3, 0))
    if op == "Gather":
        return [apply_gather(g, x)]
    if op == "GatherElements":
        axis = g.axis(x)
        shape = [d.size() if i == axis % x.rank else d.choice([n, n, d.randint(1, n)]) for i, n in enumerate(x.shape)]
        indices = either_sign(g, d.integers(0, x.shape[axis] - 1, shape), x.shape[axis])
        return [g.op(op, x, g.given(indices, d.choice([I64, I32])), axis=axis)]
    shared = d.randrange(x.rank) if g.opset >= 12 else 0
    sizes = x.shape[shared : d.randint(shared + 1, x.rank)]
    shape = [*x.shape[:shared], *d.shape(0, 2, 0)]
    indices = either_sign(g, np.stack([d.integers(0, size - 1, shape) for size in sizes], -1), sizes)
    return [g.op(op, x, g.given(indices, I64), batch_dims=shared)]


def scatter(g: Draft) -> list[Value]:
    """Indices repeat only under a reduction, as the result is otherwise undefined."""
    d = g.dice
    op = d.choice(["ScatterElements", "ScatterND"] * 4 + ["Scatter"])
    g.aim(op, since=7 if op == "Scatter" else d.choice([11, 18]))
    x = g.tensor(d.shape(1, 3, 0))
    reduction = d.choice([None, *["add", "mul"] * (g.opset >= 16), *["max", "min"] * 2 * (g.opset >= 18)])
    if reduction in ("max", "min") and op == "ScatterElements" and d.chance():  # Many updates that tie with x.
        x, updates = (g.given(d.integers(0, 1, [count])) for count in (2, 8))
        return [g.op(op, x, g.given(d.integers(0, 1, [8]), I64), updates, reduction=reduction)]
    if op == "ScatterND":
        sizes = x.shape[: d.randint(1, x.rank)]
        count = d.randint(0, min(math.prod(sizes), 6))
        places = d.bulk.choice(math.prod(sizes), count, replace=reduction is not None)
        indices = either_sign(g, np.stack(np.unravel_index(places, sizes), -1), sizes)
        return [g.op(op, x, g.given(indices, I64), g.tensor([count, *x.shape[len(sizes) :]]), reduction=reduction)]
    axis = g.axis(x)
    shape = [d.choice([size, d.randint(1, size)]) for size in x.shape]
    distinct = d.bulk.random(x.shape).argsort(axis)[tuple(slice(size) for size in shape)]
    indices = either_sign(g, d.integers(0, x.shape[axis] - 1, shape) if reduction else distinct, x.shape[axis])
    return [g.op(op, x, g.given(indices, d.choice([I64, I32])), g.tensor(shape), axis=axis, reduction=reduction)]


def select(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(["Compress", "NonZero", "OneHot", "TensorScatter"])
    g.aim(op)
    if op == "OneHot":
        depth, shape = d.randint(1, 5), d.shape(1, 2)
        indices = g.given(d.integers(-depth - 1 if g.opset >= 11 else 0, depth + 1, shape), d.choice([I64, I64, F32]))
        values = g.constant(d.choice([[0, 1], [-2, 3]]), d.choice([F32, I64]))
        return [g.op(op, indices, g.constant(depth, I64), values, result=values.dtype, axis=d.axis(len(shape) + 1))]
    if op == "TensorScatter":
        cache = g.tensor(d.shape(3, 4, 0))
        axis, mode = d.randint(1, cache.rank - 1), d.choice([None, "linear", "circular"])
        count = d.randint(1, cache.shape[axis])
        update = g.tensor([count if i == axis else size for i, size in enumerate(cache.shape)])
        starts = d.integers(0, cache.shape[axis] - count + 4 * (mode == "circular"), cache.shape[:1])
        return [g.op(op, cache, update, g.given(starts, I64) if d.chance(0.8) else None, axis=axis, mode=mode)]
    x = g.tensor(d.shape(1, 3))
    if op == "NonZero":
        return [g.op(op, x)]
    along = g.axis(x) if d.chance(0.7) else None
    length = x.data.numel() if along is None else x.shape[along]
    return [g.op(op, x, g.tensor([d.choice([length, d.randint(0, length)])], BOOL), axis=along)]
