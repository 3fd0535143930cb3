"""Attention as exporters spell it, with its near misses, and the operators that do it in one node."""

import math

import numpy as np

from ..dice import Shape
from ..draft import Draft
from ..dtypes import BF16, BOOL, F16, F32, F64, FLOATS, I64, Array, lowest
from ..node import Value
from .patterns import detour, either_order, scalar, scaled


def kept_keys(g: Draft, shape: Shape) -> Array:
    """Random, causal, or padded on the left so that whole rows are masked."""
    keep = g.dice.data(shape, BOOL)
    if len(shape) >= 2 and g.dice.chance():
        keep = np.broadcast_to(np.tri(shape[-2], shape[-1], -g.dice.randint(0, 1), dtype=bool), shape)
    return keep


def fill_value(g: Draft) -> float:
    absorbing = [-1e9, -1e30, lowest(F32) if g.dtype == F64 else lowest(g.dtype) / 2] if g.dtype != F16 else []
    return g.dice.choice([-math.inf, -math.inf, lowest(g.dtype), lowest(g.dtype), -1e4, -2.0, *absorbing])


def masked(g: Draft, scores: Value) -> Value:
    d = g.dice
    shape = d.widened(scores.shape) if d.chance(0.15) else d.narrowed(scores.shape)
    keep, fill = kept_keys(g, shape), fill_value(g)
    style = d.choice(["add", "add", "bias", "where", "where", "where_not", "cast", "built"])
    if style == "where":
        return g.op("Where", g.given(keep, BOOL), scores, scalar(g, fill))
    if style == "where_not":
        return g.op("Where", g.given(~keep, BOOL), scalar(g, fill), scores)
    if style == "bias":
        mask = g.weights(shape)
    elif style == "cast":
        other = d.choice([F16, F32, BF16 if g.opset >= 13 else F64])
        mask = g.cast(g.constant(np.where(keep, 0, max(fill, lowest(other))), other), g.dtype)
    elif style == "built":
        dropped = g.op("Sub", g.constant(1), g.cast(g.given(keep, I64), g.dtype))
        mask = g.op("Mul", dropped, g.constant(max(fill, lowest(g.dtype))))
    else:
        mask = g.given(np.where(keep, 0, fill), role=d.choice(["data", "setting"]))
    return either_order(g, "Add", scores, mask)


def attention_operands(g: Draft) -> tuple[Value, Value, list[int]]:
    """The queries, the transposed keys, and the leading axes."""
    d = g.dice
    batch = [d.randint(1, 3) for _ in range(d.choice([0, 1, 2, 2, 2, 3]))]
    queries, keys, depth = d.size(0.01), d.size(0.01), d.choice([1, 2, 3, 4, 8, 16])
    keys = d.choice([keys, keys, queries])
    if len(batch) < 3 and d.chance(0.08):  # Past one tile of a kernel.
        queries, keys, depth = d.choice([1, 65, 130]), d.choice([70, 200]), d.choice([4, 32, 64])
    leading = [d.narrowed(batch) if d.chance(0.15) else batch for _ in range(2)]
    q = g.tensor([depth] if d.chance(0.05) else [*leading[0], queries, depth])
    if d.chance(0.25):
        return q, g.tensor([depth] if d.chance(0.2) else [*leading[1], depth, keys]), batch
    shape = [*leading[1], depth, keys]
    swapped = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
    perm = d.sample(swapped, len(shape)) if d.chance(0.3) else swapped
    k = g.tensor([shape[perm.index(axis)] for axis in range(len(shape))])
    return q, g.op("Transpose", k, perm=perm), batch


def spelled_attention(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Softmax", since=d.choice([9, 13, 13]))
    q, keys, batch = attention_operands(g)

    def maybe_scaled(x: Value, probability: float) -> Value:
        factor = d.choice([0.125, 0.35, 0.35, 0.5, 1, 2, -0.5, 0] if d.chance(0.4) else [0.35])
        return scaled(g, x, factor) if d.chance(probability) else x

    scores = maybe_scaled(g.op("MatMul", maybe_scaled(q, 0.25), maybe_scaled(keys, 0.2)), 0.6)
    for _ in range(d.choice([0, 1, 1, 1, 2, 2, 3])):
        scores = masked(g, detour(g, scores))
    scores = maybe_scaled(scores, 0.04)
    axis = d.choice([-1, scores.rank - 1]) if d.chance(0.85) else g.axis(scores)
    weights = g.op("Softmax", detour(g, scores), axis=None if d.chance(0.1) else axis)
    if d.chance(0.25):
        weights = g.op("Where", g.op("IsNaN", weights), scalar(g, d.choice([0, 0, 0, 0.5])), weights)
    if d.chance(0.05):
        weights = g.op("Dropout", weights)
    leading = d.widened(weights.shape[:-2]) if d.chance(0.1) else d.narrowed(batch) if d.chance(0.1) else batch
    v = g.tensor(weights.shape[-1:] if d.chance(0.05) else [*leading, *weights.shape[-1:], d.size()])
    return [g.op("MatMul", detour(g, weights), v), *[d.choice([scores, weights])] * d.chance(0.1)]


def attention(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Attention")
    batch, kv_heads, queries, keys = d.randint(1, 2), d.randint(1, 2), d.size(), d.size()
    heads, depth, value_depth = kv_heads * d.randint(1, 3), d.choice([2, 3, 4, 8]), d.choice([2, 4, 8])
    is_flat, cache = d.chance(0.3), d.choice(["none", "none", "past", "static" if g.opset >= 24 else "past"])

    # Finite, since a runtime may or may not read the keys that it masks.
    def operand(count: int, length: int, size: int) -> Value:
        return g.weights([batch, length, count * size] if is_flat else [batch, count, length, size])

    operands = [operand(heads, queries, depth), operand(kv_heads, keys, depth), operand(kv_heads, keys, value_depth)]
    past = d.randint(0, 4) if cache == "past" else 0
    pasts = [g.weights([batch, kv_heads, past, n]) if cache == "past" else None for n in (depth, value_depth)]
    covered = d.randint(1, past + keys if g.opset >= 24 and d.chance() else 1) if d.chance(0.25) else past + keys
    lengths = g.given(d.integers(0, covered, [batch]), I64) if cache == "static" else None
    mask = None
    if d.chance(0.65):
        shape = [*d.narrowed([batch, heads]), queries if d.chance(0.9) else 1, covered]
        keep = kept_keys(g, shape)
        # Not a fill that leaves a score only a few digits, as the node's own rounding would decide those.
        fill = d.choice([-math.inf, -2, -math.inf if g.dtype == F16 else lowest(g.dtype)])
        added = np.where(keep, d.data(shape, F32, "ties"), fill)
        mask = g.given(keep, BOOL) if d.chance() else g.given(added)
    is_causal = d.flag(0.4)
    count = d.choice([3, 3, 4]) if cache == "past" else d.choice([1, 1, 1, 4])
    results = g.ops(
        "Attention",
        *operands,
        mask,
        *pasts,
        lengths,
        results=[None] * count,
        is_causal=is_causal,
        scale=d.choice([None, None, 0.25, 1.5]),
        softcap=d.choice([None, None, 0.0, 2.0]),
        q_num_heads=heads if is_flat else None,
        kv_num_heads=kv_heads if is_flat else None,
        qk_matmul_output_mode=d.randint(0, 3) if count == 4 else None,
        softmax_precision=F32 if g.dtype != F64 and d.chance(0.1) else None,
        left_window_size=d.choice([None, None, -1, 0, 2]),
        right_window_size=None if is_causal else d.choice([None, None, -1, 0, 1]),
    )
    if cache != "past":
        for present in results[1:3]:
            present.name = ""
    return [y for y in results if y.name]


def rotary(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("RotaryEmbedding", among=FLOATS)
    batch, heads, steps, depth = d.randint(1, 3), d.randint(1, 3), d.size(), d.choice([2, 4, 6, 8])
    turned, is_flat = d.choice([None, 0, 2, depth]), d.chance()
    x = g.tensor([batch, steps, heads * depth] if is_flat else [batch, heads, steps, depth])
    positions = g.given(d.integers(0, steps + 1, [batch, steps]), I64) if d.chance() else None
    shape = [*([steps + 2] if positions else [batch, steps]), (turned or depth) // 2]
    caches = [g.constant(d.data(shape, g.dtype, "plain")) for _ in range(2)]
    settings = {"interleaved": d.flag(), "num_heads": heads if is_flat else None, "rotary_embedding_dim": turned}
    return g.ops("RotaryEmbedding", x, *caches, positions, results=[None], **settings)
