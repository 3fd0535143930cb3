"""ONNX Runtime's operators on weights that are quantised in blocks."""

import dataclasses

import torch
from torch import Tensor

from ..dtypes import U8
from ..node import MICROSOFT, Node
from .reference import Form, by_reference

# What the codes of bitsandbytes stand for, by quant_type.
FP4 = [0, 0.0625 / 12, 8 / 12, 1, 4 / 12, 6 / 12, 2 / 12, 3 / 12]
NF4 = [-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0]
NF4 += [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
LEVELS = [FP4 + [-level for level in FP4], NF4]


def fields(packed: Tensor, bits: int) -> Tensor:
    return ((packed.int()[..., None] >> torch.arange(0, 8, bits)) & (2**bits - 1)).flatten(-2)


def n_bit_product(
    node: Node,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    rows, depth, bits = node.get("N"), node.get("K"), node.get("bits")
    blocks = torch.arange(depth) // node.get("block_size") if groups is None else groups
    codes = fields(b.reshape(rows, -1), bits)[:, :depth]
    centre = (
        2 ** (bits - 1) if zeros is None else (zeros if zeros.is_floating_point() else fields(zeros, bits))[:, blocks]
    )
    y = a @ ((codes - centre) * scales.reshape(rows, -1)[:, blocks]).T
    return y if bias is None else y + bias


def bitsandbytes_product(node: Node, a: Tensor, b: Tensor, scales: Tensor) -> Tensor:
    places = torch.arange(node.get("N") * node.get("K"))
    levels = torch.tensor(LEVELS[node.get("quant_type")])[fields(b, 4)[places ^ 1]]
    return a @ (levels * scales[places // node.get("block_size")]).reshape(node.get("N"), -1).T


def quantised_gather(node: Node, data: Tensor, indices: Tensor, scales: Tensor, zeros: Tensor | None = None) -> Tensor:
    bits, axis, gathered = node.get("bits"), node.get("quantize_axis"), node.get("gather_axis") % data.ndim
    is_packed = node.first.dtype == U8
    codes = fields(data, bits) if is_packed else data.float()
    blocks = torch.arange(codes.shape[axis]) // node.get("block_size")
    if zeros is None:
        centred = codes - 2 ** (bits - 1) * is_packed
    else:
        centred = codes - (fields(zeros, bits) if is_packed else zeros).index_select(axis, blocks)
    weights = centred * scales.index_select(axis, blocks)
    length = weights.shape[gathered]
    with_zeros = torch.cat([weights, torch.zeros_like(weights)], gathered)
    places = torch.where((indices >= -length) & (indices < length), indices % length, length)
    return with_zeros[(slice(None),) * gathered + (places,)]


def as_standard(node: Node, *inputs: Tensor | None) -> list[Tensor]:
    return by_reference(dataclasses.replace(node, op=node.op.removeprefix(MICROSOFT)), *inputs)


FORMS: dict[str, Form] = {
    MICROSOFT + "GatherBlockQuantized": quantised_gather,
    MICROSOFT + "MatMulBnb4": bitsandbytes_product,
    MICROSOFT + "MatMulNBits": n_bit_product,
}
WITHOUT_GRADIENTS: dict[str, Form] = {
    MICROSOFT + "DequantizeLinear": as_standard,
    MICROSOFT + "QuantizeLinear": as_standard,
}
