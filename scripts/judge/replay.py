"""Runs a draft's closed forms again: for gradients, and to learn how far rounding can move each result."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from . import meaning
from .draft import Draft
from .dtypes import FLOATS, Array, epsilon, rounded
from .meaning.attention import GRADIENT_FROM_STORED_RESULT
from .node import Node, Value

Results = dict[str, Array]
Disturbance = Callable[[Node | None, Value, Tensor], Tensor]  # A leaf has no node.

TRIALS = 12


def replay(draft: Draft, disturb: Disturbance = lambda _, __, data: data) -> Results:
    """The outputs, and as grad.NAME the gradients."""
    values = {leaf: disturb(None, leaf, leaf.data) for leaf in draft.leaves}
    values |= {leaf: values[leaf].clone().requires_grad_() for leaf in draft.params()}
    for node in draft.nodes:
        results = meaning.evaluate(node, [x and values[x] for x in node.inputs])
        values |= {y: disturb(node, y, data) for y, data in zip(node.outputs, results, strict=True)}
    if draft.loss and values[draft.loss].requires_grad:
        values[draft.loss].backward()
    found = {y.name: values[y] for y in draft.outputs}
    for leaf in draft.params():
        found[f"grad.{leaf.name}"] = torch.zeros_like(leaf.data) if values[leaf].grad is None else values[leaf].grad
    return {name: data.detach().numpy() for name, data in found.items()}


def round_to_type(_: Node | None, value: Value, data: Tensor) -> Tensor:
    return rounded(data, value.dtype) if value.dtype in FLOATS else data


def jitter(seed: int) -> Disturbance:
    """Moves each number by up to its last place, as another order of the same arithmetic might."""
    generator = torch.Generator().manual_seed(seed)

    def disturb(node: Node | None, value: Value, data: Tensor) -> Tensor:
        if value.dtype not in FLOATS or not (node or value.is_continuous):
            return data
        noise = torch.rand(data.shape, generator=generator, dtype=data.dtype) * 2 - 1
        signed = data + 0.0 if seed % 2 else -(-data + 0.0)  # No operator promises the sign of a zero.
        if node and node.op in meaning.EXACT:
            return signed
        if seed % 3 == 0:  # A device may flush what is nearly too small to zero.
            signed = torch.where(data.abs() < 16 * torch.finfo(data.dtype).tiny, signed * 0, signed)
        # A number that has absorbed a score is the same in every runtime.
        step = noise * epsilon(value.dtype)
        return signed * (1 + torch.where(data.abs() * epsilon(value.dtype) < 16, step, 0))

    return disturb


def replay_as_fused(draft: Draft) -> Results:
    token = GRADIENT_FROM_STORED_RESULT.set(True)
    try:
        return replay(draft)
    finally:
        GRADIENT_FROM_STORED_RESULT.reset(token)


def rounding_reach(draft: Draft) -> Results:
    """For each element, the furthest that rounding moved it. It is infinite where that made or unmade a NaN."""
    exact = replay(draft)
    reach = {name: np.zeros(data.shape) for name, data in exact.items()}
    for results in [
        replay_as_fused(draft),
        *(replay(draft, each) for each in [round_to_type, *map(jitter, range(TRIALS))]),
    ]:
        for name, data in results.items():
            a, b = data.astype(np.float64), exact[name].astype(np.float64)
            moved = np.where(
                (a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf)
            )
            reach[name] = np.maximum(reach[name], moved)
    return reach
