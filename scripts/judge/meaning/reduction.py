"""Reductions, running totals and products."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..dtypes import held
from ..node import Node
from .reference import Form


def as_rows(node: Node, x: Tensor) -> tuple[Tensor, list[int]]:
    """x with the reduced axes joined as its last, and the result's shape."""
    axes = [axis % x.ndim for axis in node.get("axes") or ([] if node.get("noop_with_empty_axes") else range(x.ndim))]
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    sizes = [x.shape[axis] for axis in kept]
    rows = x.permute(kept + axes).reshape(*sizes, math.prod(x.shape[axis] for axis in axes))
    return rows, [1 if axis in axes else x.shape[axis] for axis in range(x.ndim)] if node.get("keepdims", 1) else sizes


def over_rows(function: Callable[[Tensor], Tensor]) -> Form:
    def form(node: Node, x: Tensor, *_: Tensor) -> Tensor:
        rows, shape = as_rows(node, x)
        return function(rows).reshape(shape)

    return form


def over_integer_rows(function: Callable[[list[int]], int]) -> Form:
    """With unbounded integers, wrapped to the type only at the end."""

    def form(node: Node, x: Tensor, *_: Tensor) -> Tensor:
        rows, shape = as_rows(node, x.long())
        results = [function(row) % 2**64 for row in rows.reshape(math.prod(shape), rows.shape[-1]).tolist()]
        return held(np.array(results, np.uint64).reshape(shape), node.first.dtype)

    return form


def running(function: Callable[[Tensor, int], Tensor], identity: int) -> Form:
    def form(node: Node, x: Tensor, _: Tensor) -> Tensor:
        x = x.movedim(node.get("axis"), -1)
        x = x.flip(-1) if node.get("reverse") else x
        if node.get("exclusive"):
            x = torch.cat([torch.full_like(x[..., :1], identity), x[..., :-1]], -1)
        y = function(x, -1)
        return (y.flip(-1) if node.get("reverse") else y).movedim(-1, node.get("axis"))

    return form


def gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    y = node.get("alpha", 1) * ((a.T if node.get("transA") else a) @ (b.T if node.get("transB") else b))
    return y if c is None or node.get("beta") == 0 else y + node.get("beta", 1) * c


def grouped_matmul(node: Node, x: Tensor, w: Tensor, picks: Tensor, bias: Tensor | None = None) -> Tensor:
    y = torch.einsum("mk,msnk->msn" if node.get("transB") else "mk,mskn->msn", x, w[picks])
    return y if bias is None else y + bias[picks]


FORMS: dict[str, Form] = {
    "CumProd": running(torch.cumprod, 1),
    "CumSum": running(torch.cumsum, 0),
    "Einsum": lambda n, *xs: torch.einsum(n.get("equation"), *xs),
    "Gemm": gemm,
    "GroupedMatMul": grouped_matmul,
    "MatMul": lambda _, a, b: a @ b,
    "ReduceL1": over_rows(lambda x: x.abs().sum(-1)),
    "ReduceL2": over_rows(lambda x: torch.linalg.vector_norm(x, dim=-1)),
    "ReduceLogSum": over_rows(lambda x: x.sum(-1).log()),
    "ReduceLogSumExp": over_rows(lambda x: x.logsumexp(-1)),
    "ReduceMax": over_rows(lambda x: x.amax(-1) if x.shape[-1] else x.sum(-1) - math.inf),
    "ReduceMean": over_rows(lambda x: x.mean(-1)),
    "ReduceMin": over_rows(lambda x: x.amin(-1) if x.shape[-1] else x.sum(-1) + math.inf),
    "ReduceProd": over_rows(lambda x: x.prod(-1)),
    "ReduceSum": over_rows(lambda x: x.sum(-1)),
    "ReduceSumSquare": over_rows(lambda x: x.square().sum(-1)),
}

INTEGER_FORMS: dict[str, Form] = {
    "Range": lambda n, *ends: held(list(range(*map(int, ends))), n.first.dtype),
    "ReduceL2": over_integer_rows(lambda row: math.isqrt(sum(x * x for x in row))),
    "ReduceMean": over_integer_rows(lambda row: abs(sum(row)) // len(row) * (-1 if sum(row) < 0 else 1)),
    "ReduceSumSquare": over_integer_rows(lambda row: sum(x * x for x in row)),
}
