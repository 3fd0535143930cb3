"""The attention operators of ONNX Runtime's domain."""

import numpy as np

from ..draft import Draft
from ..dtypes import F16, F32, I32, I64
from ..node import MICROSOFT, Value


def angle_caches(g: Draft, positions: int, pairs: int) -> list[Value]:
    angles = g.dice.bulk.uniform(-3, 3, [positions, pairs])
    return [g.constant(np.cos(angles)), g.constant(np.sin(angles))]


def score_bias(g: Draft, batch: int, heads: int, queries: int, keys: int) -> Value | None:
    d = g.dice
    return g.weights([d.choice([1, batch]), d.choice([1, heads]), queries, keys]) if d.chance(0.3) else None


def padding_mask(g: Draft, batch: int, queries: int, keys: int, styles: str) -> Value | None:
    """The first key is always seen, since a row with none would be decided by rounding."""
    d = g.dice
    style = d.choice(["none", *styles.split()])
    if style == "lengths":
        return g.given(d.integers(1, keys, [batch]), I32)
    if style == "ranges":
        ends = d.integers(1, keys, [batch])
        return g.given(np.concatenate([ends, d.integers(0, keys, [batch]) % ends]), I32)
    flags = d.integers(0, 1, [batch, queries, keys] if style == "scores" else [batch, keys])
    flags[..., 0] = 1
    return None if style == "none" else g.given(flags, I32)


def group_query_attention(g: Draft) -> list[Value]:
    d = g.dice
    op = MICROSOFT + "GroupQueryAttention"
    g.aim(op, among=[F32, F16])
    shared, steps, rotates = d.randint(1, 2), d.choice([1, 1, 2, 5]), d.chance()
    heads, depth = shared * d.randint(1, 3), d.choice([16, 32] if rotates else [8, 16])
    past = d.choice([0, 1, 4])
    batch = 1 if past and steps > 1 else d.randint(1, 3)  # ONNX Runtime takes no more.
    total, held = past + steps, past + d.choice([0, 0, steps, steps + 3])
    before = d.integers(min(past, 1), past, [batch]) if steps == 1 else np.full(batch, past)
    before[0] = past

    def cache() -> Value:
        # ONNX Runtime keeps what lies past a length only if the buffer is really shared.
        is_written = np.arange(held)[:, None] < before[:, None, None, None]
        return g.given(d.data([batch, shared, held, depth], F32, "plain") * is_written, role="setting")

    if d.chance(0.3):
        operands = [g.weights([batch, steps, (heads + 2 * shared) * depth]), None, None]
    else:
        operands = [g.weights([batch, steps, count * depth]) for count in (heads, shared, shared)]
    pasts = [cache(), cache()] if held or d.chance() else [None, None]
    lengths = [g.given(before + steps - 1, I32), g.given(total, I32, d.choice(["data", "setting"]))]
    angles = angle_caches(g, total + 2, d.choice([8, depth // 2])) if rotates else [None, None]
    positions = g.given(d.integers(0, 2, [batch, steps]), I64) if rotates and d.chance(0.3) else None
    sink = g.weights([heads]) if d.chance(0.15) else None
    is_causal = d.chance(0.9)
    return g.ops(
        op,
        *operands,
        *pasts,
        *lengths,
        *angles,
        positions,
        score_bias(g, batch, heads, steps, total),
        sink,
        results=[None] * 3,
        num_heads=heads,
        kv_num_heads=shared,
        scale=d.choice([None, None, 0.0, 0.5]),
        softcap=d.choice([None, None, 0.0, 2.0]),
        causal=None if is_causal else 0,
        local_window_size=d.choice([None, -1, 1, 3]) if is_causal else None,
        do_rotary=1 if rotates else None,
        rotary_interleaved=d.flag(),
        smooth_softmax=d.flag(0.1),
    )


def multi_head_attention(g: Draft) -> list[Value]:
    d = g.dice
    op = MICROSOFT + "MultiHeadAttention"
    g.aim(op, among=[F32, F16])
    batch, heads, queries, depth = d.randint(1, 3), d.randint(1, 3), d.size(), d.choice([2, 4, 8])
    style = d.choice(["self", "past", "cross", "made"])
    keys = queries if style in ("self", "past") else d.size()
    value_depth = depth if style in ("past", "made") else d.choice([depth, 4])
    q = g.weights([batch, queries, heads * depth])
    k, v = (
        g.weights([batch, heads, keys, n] if style == "made" else [batch, keys, heads * n])
        for n in (depth, value_depth)
    )
    past = d.randint(1, 4) if style == "past" else 0
    return g.ops(
        op,
        q,
        k,
        v,
        g.weights([heads * (2 * depth + value_depth)]) if d.chance() else None,
        padding_mask(g, batch, queries, past + keys, "lengths keys scores"),
        score_bias(g, batch, heads, queries, past + keys),
        *(g.weights([batch, heads, past, depth]) if past else None for _ in range(2)),
        results=[None] * (3 if past else 1),
        num_heads=heads,
        scale=d.choice([None, None, 0.5]),
        unidirectional=d.flag(0.4) if keys == queries else None,
        mask_filter_value=d.choice([None, None, -2.0]),
    )


def projected_attention(g: Draft) -> list[Value]:
    d = g.dice
    op = MICROSOFT + "Attention"
    g.aim(op, among=[F32, F16])
    batch, heads, steps, depth = d.randint(1, 3), d.randint(1, 3), d.size(), d.choice([2, 4, 8])
    past, is_causal, features = d.choice([0, 0, 1, 3]), d.flag(0.4), d.randint(2, 6)
    widths = [heads * depth] * 2 + [heads * (depth if past else d.choice([depth, 4]))]
    return g.ops(
        op,
        g.weights([batch, steps, features]),
        g.weights([features, sum(widths)]),
        g.weights([sum(widths)]),
        padding_mask(g, batch, steps, past + steps, "lengths keys scores" + ("" if is_causal else " ranges")),
        g.weights([2, batch, heads, past, depth]) if past else None,
        None if past else score_bias(g, batch, heads, steps, steps),
        results=[None] * (2 if past else 1),
        num_heads=heads,
        scale=d.choice([None, None, 0.25]),
        unidirectional=is_causal,
        mask_filter_value=d.choice([None, None, -2.0]),
        qkv_hidden_sizes=widths if widths[0] != widths[2] or d.chance(0.2) else None,
    )


def rotary_at_positions(g: Draft) -> list[Value]:
    d = g.dice
    op = MICROSOFT + "RotaryEmbedding"
    g.aim(op, among=[F32, F16])
    batch, heads, steps, depth = d.randint(1, 3), d.randint(1, 3), d.size(), d.choice([2, 4, 8])
    turned = d.choice([None, 0, 2, depth])
    x = g.weights([batch, steps, heads * depth] if d.chance() else [batch, heads, steps, depth])
    positions = g.given(d.integers(0, 2, [1]) if d.chance(0.4) else d.integers(0, steps + 1, [batch, steps]), I64)
    settings = {"num_heads": heads if turned or d.chance() else None, "rotary_embedding_dim": turned}
    angles = angle_caches(g, steps + 2, (turned or depth) // 2)
    return g.ops(op, x, positions, *angles, results=[None], interleaved=d.flag(), **settings)
