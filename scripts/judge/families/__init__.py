"""The kinds of model. Each is a function that adds nodes to a draft, and returns the outputs."""

from collections.abc import Callable

from ..draft import Draft
from ..node import Value
from . import (
    attention,
    chains,
    detection,
    elementwise,
    indexing,
    movement,
    normalise,
    patterns,
    quantise,
    recurrent,
    reduction,
    windows,
)

Family = Callable[[Draft], list[Value]]

# Each with its share of the models.
FAMILIES: dict[Family, float] = {
    attention.spelled_attention: 14,
    attention.attention: 5,
    attention.rotary: 1,
    patterns.spelled_norm: 7,
    patterns.spelled_gelu: 3,
    patterns.spelled_silu: 1,
    chains.chain: 10,
    chains.shape_arithmetic: 1,
    elementwise.unary: 6,
    elementwise.binary: 7,
    elementwise.casts: 3,
    elementwise.clip: 1,
    elementwise.where: 1,
    reduction.reduce: 6,
    reduction.extreme_position: 1,
    reduction.running: 1,
    reduction.top_k: 2,
    reduction.matmul: 2,
    reduction.gemm: 1,
    reduction.einsum: 1,
    normalise.softmax: 2,
    normalise.layer_norm: 2,
    normalise.channel_norm: 2,
    normalise.other_norm: 1,
    normalise.loss: 1,
    movement.rearrange: 4,
    movement.slicing: 2,
    movement.pad: 2,
    movement.blocks: 1,
    movement.generate: 1,
    indexing.gather: 2,
    indexing.scatter: 3,
    indexing.select: 2,
    windows.conv: 2,
    windows.conv_transpose: 2,
    windows.pool: 3.7,
    windows.unpool: 0.3,
    windows.resize: 4,
    windows.grid_sample: 1,
    detection.non_max_suppression: 0.5,
    detection.roi_align: 0.5,
    detection.deform_conv: 0.5,
    detection.unique: 0.5,
    recurrent.recurrent: 4,
    quantise.quantise: 2,
    quantise.integer_product: 1,
}
