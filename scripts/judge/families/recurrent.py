"""RNN, GRU and LSTM, with every activation and rows of different lengths."""

import math
from typing import Any

import numpy as np

from ..draft import Draft
from ..dtypes import F16, F32, I32
from ..meaning.recurrent import ACTIVATIONS, DEFAULTS
from ..node import Value

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def activation_settings(g: Draft, count: int) -> dict[str, Any]:
    names = g.dice.choices(list(ACTIVATIONS), k=count)
    alphas, betas = ([g.dice.choice([0.25, 0.5]) for name in names if ACTIVATIONS[name][0] > k] for k in range(2))
    return {"activations": names, "activation_alpha": alphas or None, "activation_beta": betas or None}


def recurrent(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(list(GATES))
    g.aim(op)
    steps, batch, features, width = d.randint(1, 4), d.randint(1, 3), d.randint(1, 3), d.randint(1, 4)
    direction, layout = d.choice([None, "forward", "reverse", "bidirectional"]), g.opset >= 14 and d.chance(0.2)
    directions, gates = 2 if direction == "bidirectional" else 1, GATES[op] * width

    def weights(*shape: int, probability: float = 1) -> Value | None:
        return g.given(d.data(shape, g.dtype, "plain") / 2) if d.chance(probability) else None

    lengths = d.integers(1, steps, [batch]) if d.chance() else None
    data = d.data([steps, batch, features], g.dtype, "plain")
    if lengths is not None and d.chance():
        data[np.arange(steps)[:, None] >= lengths] = d.choice([math.nan, math.inf])
    state = (batch, directions, width) if layout else (directions, batch, width)
    inputs = [g.given(data.swapaxes(0, 1) if layout else data), weights(directions, gates, features)]
    inputs += [weights(directions, gates, width), weights(directions, 2 * gates, probability=0.7)]
    inputs += [None if lengths is None else g.given(lengths, I32), weights(*state, probability=0.5)]
    if op == "LSTM":
        inputs += [weights(*state, probability=0.5), weights(directions, 3 * width, probability=0.3)]
    return g.ops(
        op,
        *inputs,
        results=[None] * d.randint(1, 3 if op == "LSTM" else 2),
        hidden_size=width,
        direction=direction,
        layout=int(layout) or None,
        clip=d.choice([None, None, None, 0.75]),
        linear_before_reset=d.flag(),
        input_forget=d.flag(0.2),
        **(activation_settings(g, len(DEFAULTS[op]) * directions) if d.chance() else {}),
    )


def linear_attention(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("LinearAttention", among=(F32, F16))
    batch, time, depth, width, heads = (d.randint(1, 4) for _ in range(5))
    rule, sharing = d.choice(["linear", "gated", "delta", "gated_delta"]), d.randint(1, 2)

    def tokens(size: int, low: float = -1, high: float = 1) -> Value:
        return g.given(d.bulk.uniform(low, high, [batch, time, size]))

    inputs = [tokens(sharing * heads * depth), tokens(heads * depth), tokens(heads * width)]
    past = g.weights([batch, heads, depth, width]) if d.chance() else None
    decay = tokens(heads * d.choice([1, depth]), high=0) if "gated" in rule else None
    beta = tokens(d.choice([1, heads]), low=0) if "delta" in rule else None
    settings = {"q_num_heads": sharing * heads, "kv_num_heads": heads, "scale": d.choice([None, 0.5])}
    return g.ops("LinearAttention", *inputs, past, decay, beta, results=[None, None], update_rule=rule, **settings)
