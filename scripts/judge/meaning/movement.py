"""Operators that move elements, and those that combine them by index."""

import math

import numpy as np
import torch
from torch import Tensor

from ..node import Node
from .reference import Form, by_reference

MOVES = "CenterCropPad Compress Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity MaxUnpool "
MOVES += "Pad Reshape ReverseSequence Slice SpaceToDepth Split Squeeze TensorScatter Tile Transpose Trilu Unsqueeze"
REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def moved(node: Node, *inputs: Tensor | None) -> list[Tensor]:
    """The reference moves each element's number, and PyTorch then picks by those. Number 0 is a zero."""
    pool = [torch.zeros(1, dtype=node.first.data.dtype)]
    numbered = list(inputs)
    for i, x in enumerate(inputs):
        if x is not None and x.is_floating_point():
            numbered[i] = torch.arange(x.numel(), dtype=torch.float64).reshape(x.shape) + sum(map(len, pool))
            pool.append(x.reshape(-1))
    return [torch.cat(pool)[numbers.long()] for numbers in by_reference(node, *numbered)]


def pad(node: Node, x: Tensor, *_: Tensor | None) -> Tensor:
    """The reference cannot crop."""
    axes, pads, mode = node.get("axes", range(x.ndim)), node.get("pads"), node.get("mode", "constant")
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        x = x.narrow(axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        size = x.shape[axis]
        at = torch.arange(-max(before, 0), size + max(after, 0))
        if mode == "constant":
            shape = list(x.shape)
            shape[axis] = 1
            x = torch.cat([x, x.new_full(shape, node.get("constant_value", node.get("value", 0)))], axis)
            at = torch.where((at >= 0) & (at < size), at, size)
        elif mode == "reflect":
            at = size - 1 - (at % max(2 * size - 2, 1) - (size - 1)).abs()
        else:
            at = at.clamp(0, size - 1) if mode == "edge" else at % size
        x = x.index_select(axis, at)
    return x


def scattered(node: Node, x: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    arguments = (0, places.reshape(-1), updates.reshape(-1))
    how = REDUCTIONS.get(node.get("reduction"))
    return (x.reshape(-1).scatter_reduce(*arguments, how) if how else x.reshape(-1).scatter(*arguments)).view(x.shape)


def scatter_elements(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    axis = node.get("axis", 0)
    places = torch.arange(x.numel()).reshape(x.shape).gather(axis, indices.long() % x.shape[axis])
    return scattered(node, x, places, updates)


def scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return scattered(node, x, torch.arange(x.numel()).reshape(x.shape)[indices.unbind(-1)], updates)


def top_k(node: Node, x: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    axis, count = node.get("axis", -1), node.get("k") or math.prod(node.get("K", [0]))
    values, indices = x.sort(dim=axis, descending=bool(node.get("largest", 1)), stable=True)
    return values.narrow(axis, 0, count), indices.narrow(axis, 0, count)


def flatten(node: Node, x: Tensor) -> Tensor:
    axis = node.get("axis", 1)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def on_integers(form: Form) -> Form:
    """PyTorch can do little with some integer types, so this goes through i64."""

    def widened(node: Node, *inputs: Tensor | None) -> list[Tensor]:
        results = form(node, *(x if x is None else x.long() for x in inputs))
        first, *rest = [results] if isinstance(results, Tensor) else results
        return [first.to(node.first.data.dtype), *rest]

    return widened


OWN_FORMS: dict[str, Form] = {
    "Flatten": flatten,
    "GatherElements": lambda n, x, at: x.gather(n.get("axis", 0), at.long() % x.shape[n.get("axis", 0)]),
    "Pad": pad,
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "Squeeze": lambda n, x, *_: x.squeeze(n.get("axes")) if n.get("axes") else x.squeeze(),
    "TopK": top_k,
    "Unsqueeze": lambda n, x, *_: x.reshape(np.expand_dims(np.empty(x.shape), n.get("axes")).shape),
}
FORMS: dict[str, Form] = dict.fromkeys(MOVES.split(), moved) | OWN_FORMS
INTEGER_FORMS = {op: on_integers(form) for op, form in OWN_FORMS.items()}
