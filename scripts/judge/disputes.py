"""Where ONNX Runtime may differ from the closed form, which then decides. docs/outside-checks.md gives the grounds."""

from collections.abc import Callable
from dataclasses import dataclass

from .draft import Draft
from .dtypes import F16, F64, FLOATS, I64, lowest
from .meaning.resize import scales_and_sizes
from .node import Node


@dataclass
class Dispute:
    name: str
    ops: str
    applies: Callable[[Node], bool]


def has_nan(node: Node) -> bool:
    return any(x and x.dtype in FLOATS and x.data.isnan().any() for x in node.inputs)


def has_non_finite(node: Node) -> bool:
    return any(x and x.dtype in FLOATS and not x.data.isfinite().all() for x in node.inputs)


def has_lowest_mask(node: Node) -> bool:
    mask = node.inputs[3] if len(node.inputs) > 3 else None
    return bool(mask and mask.dtype in FLOATS and (mask.data == lowest(mask.dtype)).any())


def rounds_to_f16(node: Node) -> bool:
    given, result = node.first.data.double(), node.outputs[0].data.double()
    # The closed form may have rounded already, in a sum whose mask absorbed the score.
    has_absorbed = bool((result.isfinite() & (result.abs() >= 2**11)).any())
    return node.outputs[0].dtype == F16 and (has_absorbed or not given.equal(result))


def is_lone_causal_query(node: Node) -> bool:
    return bool(node.get("is_causal")) and node.first.shape[-2] == 1


def pads_sparse_windows(node: Node) -> bool:
    has_gaps = any(step > size for step, size in zip(node.get("strides", []), node.get("kernel_shape"), strict=False))
    return str(node.get("auto_pad")).startswith("SAME") and (has_gaps or max(node.get("dilations", [1])) > 1)


def crops_at_scale_one(node: Node) -> bool:
    sizes = [node.first.shape[axis] for axis in node.get("axes", range(node.first.rank))]
    starts, ends = node.get("roi", [])[: len(sizes)], node.get("roi", [])[len(sizes) :]
    resized = zip(scales_and_sizes(node, sizes), sizes, starts, ends, strict=False)
    return any(count == size and (start, end) != (0, 1) for (_, count), size, start, end in resized)


def groups_packed_zeros(node: Node) -> bool:
    zeros, groups = [*node.inputs[3:], None, None][:2]
    return bool(zeros and groups and zeros.dtype not in FLOATS)


EXTREMA = "ReduceMax ReduceMin ArgMax ArgMin Hardmax MaxPool GlobalMaxPool ScatterElements ScatterND"
THROUGH_F32 = "Attention Gelu GroupNormalization HardSwish Shrink com.microsoft.FastGelu"

DISPUTES = [
    Dispute("NaN among extrema", EXTREMA, has_nan),
    Dispute("non-finite sums of exponentials", "LogSoftmax ReduceLogSumExp SoftmaxCrossEntropyLoss", has_non_finite),
    Dispute("non-finite running sums", "LRN LayerNormalization", has_non_finite),
    Dispute("f64 through f32", THROUGH_F32, lambda n: n.first.dtype == F64),
    Dispute("casts to f16", "Cast CastLike", rounds_to_f16),
    Dispute("i64 through f64", "ReduceMean ReduceL2 Pow Range", lambda n: n.first.dtype == I64),
    Dispute("masked scores shown", "Attention", lambda n: n.get("qk_matmul_output_mode") == 2),
    Dispute("lowest mask", "Attention", has_lowest_mask),
    Dispute("SAME pooling", "MaxPool AveragePool LpPool", pads_sparse_windows),
    Dispute("one causal query", "Attention", is_lone_causal_query),
    Dispute("windows of -inf", "MaxPool GlobalMaxPool", lambda n: bool(n.outputs[0].data.double().isneginf().any())),
    Dispute("Clip of f16", "Clip", lambda n: n.first.dtype == F16 and has_non_finite(n)),
    Dispute("negative axes of Resize", "Resize", lambda n: bool(n.get("sizes")) and min(n.get("axes", [0])) < 0),
    Dispute("crop at scale 1", "Resize", crops_at_scale_one),
    Dispute("grouped zero points", "com.microsoft.MatMulNBits", groups_packed_zeros),
]


def dispute_over(draft: Draft) -> str | None:
    for dispute in DISPUTES:
        if any(node.op in dispute.ops.split() and dispute.applies(node) for node in draft.nodes):
            return dispute.name
    return None
