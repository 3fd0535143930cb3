"""A use or more of every op, and the operands that put it at its edges."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import torch
from torch import Tensor

Shape = list[int]
Operands = dict[str, Tensor]

EDGES = [-math.inf, -1e20, -100, -20, -3, -1, -0.5, 0, 0.5, 1, 2, 3, 20, 100, 1e20, math.inf, math.nan]
# What an element may be set to, in a tensor of small whole numbers.
ODD_ONES = [0, math.inf, -math.inf, math.nan, 100]


@dataclass
class Use:
    op: str
    shapes: list[Shape | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    fixed: dict[int, Any] = field(default_factory=dict)  # Operands that have no gradient, by position.

    def __str__(self) -> str:
        return f"{self.op}({', '.join(map(str, self.shapes))}) {self.attributes or ''}".strip()


def uses(ops: str, shapes: list[Shape | None], fixed: dict[int, Any] | None = None, **attributes: Any) -> list[Use]:
    return [Use(op, shapes, attributes, fixed or {}) for op in ops.split()]


ONE, TWO, ROWS, IMAGE = [len(EDGES)], [len(EDGES) ** 2], [3, 4], [1, 2, 4, 4]
REDUCTIONS = "sum mean max min prod logsumexp var"
ELEMENTWISE = [
    *uses("neg abs sign square sqrt rsqrt reciprocal exp log expm1 log1p tanh erf floor ceil round", [ONE]),
    *uses("relu sigmoid silu softplus gelu leaky_relu elu stop_gradient dropout identity lgamma", [ONE]),
    *uses("gelu", [ONE], approximate="tanh"),
    *uses("cast", [ONE], dtype="f32"),
    *uses("clamp", [ONE], min=-1, max=2),
    *uses("clamp", [ONE], min=0),
    *uses("clamp", [ONE], min=1, max=1),
    *uses("clamp", [ONE], min=2, max=-1),
    *uses("add sub mul div pow maximum minimum atan2 mod floor_div", [TWO, TWO]),
]
OTHERS = [
    *uses("sin cos tan", [ROWS]),
    *uses("where", [None, ROWS, ROWS], {0: [True, False, False, True]}),
    *uses(REDUCTIONS, [ROWS], axes=[1]),
    *uses(REDUCTIONS, [ROWS]),
    *uses("var", [[3, 1]], axes=[1], correction=1),
    *uses("cumsum cumprod softmax log_softmax transpose sort argsort squeeze unsqueeze tril", [ROWS]),
    *uses("reshape", [ROWS], shape=[-1]),
    *uses("broadcast", [ROWS], shape=[2, -1, -1]),
    *uses("slice", [ROWS], axis=1, start=1, step=2),
    *uses("concat", [ROWS, ROWS], axis=1),
    *uses("pad", [ROWS], pads=[[1, 0], [0, 2]]),
    *uses("take", [ROWS, None], {1: [2, 0, 2]}),
    *uses("take_along", [ROWS, None], {1: [[0, 0], [3, 1], [2, 2]]}),
    *uses("stack", [ROWS, ROWS], axis=-1),
    *uses("split", [ROWS], sizes=3, axis=1),
    *uses("roll", [ROWS], shifts=[-1, 6], axis=[0, 1]),
    *uses("triu", [ROWS], diagonal=-1),
    *uses("sort argsort", [[2, 150]], descending=True),
    *uses("sort argsort", [[150, 2]], axis=0),
    *uses("top_k", [ROWS], k=2),
    *(
        Use("scatter", [ROWS, None, [5, 4]], {"reduce": how}, {1: [2, 0, 2, -1, 0]})
        for how in ("none", "add", "mul", "max", "min")
    ),
    *uses("update_slice", [ROWS, [3, 2], None], {2: [0, 2, -3]}, axis=1),
    *uses("update_slice", [ROWS, [1, 4], None], {2: 2}),
    *uses("einsum", [ROWS, [4, 2], [2, 2]], equation="ij,jk,kk->ki"),
    *uses("resize", [IMAGE], size=[3, 7]),
    *uses("conv3d", [[1, 2, 4, 4, 4], [2, 2, 2, 2, 2], [2]], stride=2),
    *uses("matmul", [ROWS, [4, 2]]),
    *uses("linear", [ROWS, [2, 4], [2]]),
    *uses("conv1d conv_transpose1d", [[1, 2, 4], [2, 2, 2], [2]], stride=2),
    *uses("conv2d conv_transpose2d", [IMAGE, [2, 2, 2, 2], [2]], stride=2),
    *uses("max_pool2d avg_pool2d", [IMAGE], kernel=2),
    *uses("max_pool2d avg_pool2d", [IMAGE], kernel=3, stride=1, padding=1),
    *uses("layer_norm", [ROWS, [4], [4]], eps=0.01),
    *uses("rms_norm", [ROWS, [4]], eps=0.01),
    *uses("norm_back", [ROWS, ROWS], eps=0.01),
    *uses("batch_norm", [ROWS, None, None, [4], [4]], eps=0.01),
    *uses("batch_norm", [ROWS, None, None, [4], [4]], {1: [0.0, 1.0, 0.0, 2.0], 2: [1.0, 0.0, 2.0, 1.0]}, eps=0.01),
    *uses("group_norm", [ROWS, [4], [4]], groups=2, eps=0.01),
    *uses("attention", [ROWS, ROWS, ROWS, [3, 3]]),
    *uses("attention", [ROWS, ROWS, ROWS, None], {3: [[True, False, True], [False] * 3, [True] * 3]}),
    *uses("attention", [ROWS, ROWS, ROWS], causal=True),
    *uses("attention", [[4, 2, 4], [2, 4, 4], [2, 4, 4], None], {3: [[True, False, True, True], [True] * 4]}),
    *uses("attention", [[4, 2, 3], [4, 4, 3], [4, 4, 3], None, None, None], {5: [0, 1, 3, 4]}, causal=True),
    *uses("rope", [ROWS]),
    *uses("rotate", [ROWS, [3, 2], [3, 2]]),
    *uses("rotate", [ROWS, [1], [1]], interleaved=True),
    *uses("lstm", [[5, 4, 2], [4, 2], [4, 1], [4], [4], [5, 1], [5, 1]]),
    *uses("gru", [[5, 4, 2], [3, 2], [3, 1], [3], [3], [5, 1]]),
    *uses("mse huber bce_with_logits", [ROWS, ROWS]),
    *uses("cross_entropy", [ROWS, None], {1: [0, -100, 3]}),
    *uses("cross_entropy", [ROWS, None], {1: [-100] * 3}),
]
ON_INTEGERS = [
    *uses("neg abs sign square relu cumsum cumprod argmax argmin sort argsort tril", [ROWS]),
    *uses("sum prod max min", [ROWS], axes=[1]),
    *uses("add sub mul div maximum minimum lt eq", [ROWS, ROWS]),
    *uses("pow", [ROWS, None], {1: [0, 1, 2, 5]}),
    *uses("mod floor_div", [ROWS, None], {1: [1, 2, 7, 100]}),
    *uses("clamp", [ROWS], min=1, max=100),
    *uses("matmul", [ROWS, [4, 2]]),
    *uses("max_pool2d", [IMAGE], kernel=3, stride=1, padding=1),
]


def emptied(use: Use) -> Iterator[Use]:
    """The use with each size in turn made 0 wherever it occurs."""
    sizes = {size for shape in use.shapes for size in shape or []}
    for gone in sorted(sizes & {5} if use.op in ("lstm", "gru") else sizes):  # PyTorch takes only an empty batch.
        shapes = [shape and [0 if size == gone else size for size in shape] for shape in use.shapes]
        if all(gone not in torch.tensor(data).shape for data in use.fixed.values()):
            yield Use(use.op, shapes, use.attributes, use.fixed)


def operand_values(use: Use) -> Iterator[tuple[str, Operands]]:
    shapes = {f"x{i}": shape for i, shape in enumerate(use.shapes) if shape}
    if use in ELEMENTWISE:
        columns = zip(*product(EDGES, repeat=len(shapes)), strict=True)
        yield "edges", {name: torch.tensor(column) for name, column in zip(shapes, columns, strict=True)}
        return
    generator = torch.Generator().manual_seed(zlib.crc32(use.op.encode()))
    small = {name: torch.randint(-2, 3, shape, generator=generator).float() for name, shape in shapes.items()}
    yield "ties", small
    if any(0 in shape for shape in shapes.values()):
        return
    for value in (0, 1):
        yield f"all {value}", {name: torch.full_like(x, value) for name, x in small.items()}
    for (name, x), odd, count in product(small.items(), ODD_ONES, (1, 4, 99)):
        changed = x.clone()
        changed.view(-1)[:count] = odd
        yield f"up to {count} of {name} at {odd}", small | {name: changed}


def integer_values(use: Use, dtype: torch.dtype) -> Iterator[tuple[str, Operands]]:
    limits = torch.iinfo(dtype)
    ends = torch.tensor([limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 2 + 2, 0, 1, 3])
    generator = torch.Generator().manual_seed(zlib.crc32(use.op.encode()))
    shapes = {f"x{i}": shape for i, shape in enumerate(use.shapes) if shape}
    for _ in range(4):
        yield "extremes", {k: ends[torch.randint(len(ends), shape, generator=generator)] for k, shape in shapes.items()}
