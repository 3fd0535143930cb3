"""The small types, and weights that are quantised in blocks."""

import numpy as np
from onnx import TensorProto

from ..dice import Shape
from ..draft import Draft, Unfit
from ..dtypes import E8M0, F16, F32, I8, I16, I32, I64, SMALL_FLOATS, SMALL_INTEGERS, U8, U16, U32, DType, limits_of
from ..node import MICROSOFT, Value
from .quantise import scale_of

INT4, UINT4 = TensorProto.INT4, TensorProto.UINT4
FIRST_WITH_ALL_TYPES = 25  # But for the 6-bit floats.


def codes(g: Draft, shape: Shape, dtype: DType) -> Value:
    if dtype in SMALL_FLOATS:
        return g.constant(g.dice.data(shape, F32, "plain"), dtype)
    return g.constant(g.dice.integers(*limits_of(dtype), shape), dtype)


def scales(g: Draft, shape: Shape) -> Value:
    """Those that an f16 holds go into other block formats than the rest."""
    drawn = g.dice.bulk.uniform(-0.03, 0.03, shape)
    return g.constant(drawn.astype(np.float16) if g.dice.chance(0.4) else drawn)


def small_cast(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Cast", since=FIRST_WITH_ALL_TYPES, among=(F32, F16, I32))
    small, shape = d.choice([*SMALL_FLOATS, *SMALL_INTEGERS, E8M0]), d.shape()
    if g.dtype == I32:
        data = d.integers(1 if small == E8M0 else -600, 600, shape)
    elif small in SMALL_INTEGERS:
        low, high = limits_of(small)  # Past these, the result is undefined.
        data = d.integers(4 * low, 4 * high, shape) / 4
    else:
        data = d.integers(32, 63, shape) * 2.0 ** d.integers(-18, 10, shape)  # Many lie halfway between two results.
        if small != E8M0:
            data = d.sprinkled(data, [0, np.inf] + [np.nan] * (small != TensorProto.FLOAT4E2M1), 0.1)
            data = data * d.bulk.choice([-1, 1], shape)
    x, settings = g.given(data), {"saturate": d.flag(), "round_mode": d.choice([None, "up", "down", "nearest"])}
    settings = {} if small in SMALL_INTEGERS else settings if small == E8M0 else {"saturate": settings["saturate"]}
    if d.chance(0.3):
        y = g.op("CastLike", x, g.op("Identity", g.constant([1], small), result=small), result=small, **settings)
    else:
        y = g.op("Cast", x, result=small, to=small, **settings)
    return [g.cast(g.op("Transpose", y, result=small) if d.chance(0.2) else y, F32)]


def small_quantise(g: Draft) -> list[Value]:
    d = g.dice
    domain = d.choice(["", "", MICROSOFT])
    g.aim(domain + "QuantizeLinear", since=FIRST_WITH_ALL_TYPES, among=[F32])
    small = d.choice([INT4, UINT4, U8, I8, U16, I16] if domain else [*SMALL_FLOATS, *SMALL_INTEGERS])
    x = g.weights(d.shape(1, empty=0))
    axis = g.axis(x) if d.chance(0.6) else None
    block = d.randint(1, 3) if axis is not None and not domain and d.chance() else None
    shape = [] if axis is None else [x.shape[axis]]
    if block and axis is not None:
        shape = [-(-size // block) if i == axis % x.rank else size for i, size in enumerate(x.shape)]
    scale, layout = scale_of(g, shape), {"axis": axis, "block_size": block}
    zero = g.constant(np.zeros(shape), small) if small in SMALL_FLOATS else codes(g, shape, small)
    if domain or d.chance(0.7):
        q = g.op(domain + "QuantizeLinear", x, scale, zero, result=small, saturate=d.flag(), **layout)
        return [g.op(domain + "DequantizeLinear", q, scale, zero, result=F32, **layout)]
    q = g.op("QuantizeLinear", x, scale, result=small, output_dtype=small, **layout)
    return [g.op("DequantizeLinear", q, scale, result=F32, **layout)]


def dequantised_weights(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("MatMul", since=FIRST_WITH_ALL_TYPES, among=(F32, F16))
    stored, block, axis = d.choice([*SMALL_INTEGERS, INT4, UINT4, I8, U8]), d.choice([16, 32, 32, 64]), d.axis(2)
    shape = [d.size(), d.size()]
    blocks = shape.copy()
    shape[axis] = d.choice([32, 64, 96, d.randint(1, 100)])
    blocks[axis] = -(-shape[axis] // block)
    operands = [codes(g, shape, stored), scales(g, blocks), codes(g, blocks, stored) if d.chance() else None]
    w = g.op("DequantizeLinear", *operands, result=g.dtype, axis=axis, block_size=block)
    return [g.op("MatMul", g.weights([*d.shape(0, 2, 0), shape[0]]), w)] + [w] * d.chance(0.2)


def n_bit_product(g: Draft) -> list[Value]:
    d = g.dice
    g.aim(MICROSOFT + "MatMulNBits", among=(F32, F16))
    bits, block, rows = d.choice([2, 4, 4, 8]), d.choice([16, 32, 32, 64, 128]), d.size()
    depth = d.choice([block, 3 * block, 96, d.randint(1, 200)])
    blocks = -(-depth // block)
    zeros = d.choice([None, codes(g, [rows, -(-blocks * bits // 8)], U8)])
    if bits != 8 and d.chance(0.25):
        drawn = d.bulk.uniform(0, 2**bits - 1, [rows, blocks])
        zeros = g.constant(drawn.astype(np.float16) if d.chance(0.7) else drawn)
    has_groups = bits == 4 and depth % block == 0 and d.chance(0.15)
    groups = g.constant(d.bulk.permutation(depth) // block, I32) if has_groups else None
    inputs = [g.weights([*d.shape(0, 2, 0), depth]), codes(g, [rows, blocks, block * bits // 8], U8)]
    inputs.append(scales(g, d.choice([[rows, blocks], [rows * blocks]])))
    bias = g.weights([rows]) if d.chance(0.3) else None
    return [g.op(MICROSOFT + "MatMulNBits", *inputs, zeros, groups, bias, K=depth, N=rows, bits=bits, block_size=block)]


def bitsandbytes_product(g: Draft) -> list[Value]:
    d = g.dice
    g.aim(MICROSOFT + "MatMulBnb4", among=[F32])
    rows, depth, block = d.size(), d.randint(1, 70), d.choice([16, 32, 64])
    inputs = [g.weights([*d.shape(1, 2, 0), depth]), codes(g, [(rows * depth + 1) // 2], U8)]
    inputs.append(g.constant(d.bulk.uniform(0.5, 2, [-(-rows * depth // block)])))
    return [g.op(MICROSOFT + "MatMulBnb4", *inputs, K=depth, N=rows, block_size=block, quant_type=d.randint(0, 1))]


def quantised_gather(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Relu", since=FIRST_WITH_ALL_TYPES, among=(F32, F16))  # Its own first input is the codes.
    stored, block = d.choice([U8, U8, U8, INT4, UINT4, INT4, UINT4, *SMALL_FLOATS[::2]]), d.choice([16, 32, 32, 64])
    bits, shape = d.choice([2, 4, 8]) if stored == U8 else 4, d.shape(2, d.choice([2, 2, 3]), 0)
    is_usual = stored == U8 or d.chance(0.6)
    gathered, quantised = (0, d.choice([-1, len(shape) - 1])) if is_usual else (d.axis(len(shape)), d.axis(len(shape)))
    blocks = shape.copy()
    shape[quantised] = d.choice([32, 64, 96, 4 * d.randint(1, 25)])
    blocks[quantised] = -(-shape[quantised] // block)

    def packed(sizes: list[int]) -> Value:
        return codes(g, [*sizes[:-1], -(-sizes[-1] * bits // 8)] if stored == U8 else sizes, stored)

    reach = shape[gathered] + d.chance(0.2)
    indices = g.given(d.integers(-reach, reach - 1, d.shape(0, 2, 0)), d.choice([I32, I64]))
    zeros = packed(blocks) if stored not in SMALL_FLOATS and d.chance() else None
    settings = {"gather_axis": gathered, "quantize_axis": quantised, "block_size": block, "bits": bits}
    return [g.op(MICROSOFT + "GatherBlockQuantized", packed(shape), indices, scales(g, blocks), zeros, **settings)]


def pack_and_unpack(g: Draft) -> list[Value]:
    d = g.dice
    g.opset, g.dtype = 29, U8
    bits, radix = d.randint(1, 8), d.choice([3, 5, 6, 200])
    settings = d.choice([{"bits": bits}, {"radix": radix, "group_size": d.randint(1, 8)}])
    shape, word = d.shape(1), d.choice([U8, U32])
    if g.wants_gradients:
        raise Unfit
    x = g.given(d.integers(0, (2**bits if "bits" in settings else radix) - 1, shape))
    axis = g.axis(x)
    words = g.op("Pack", x, result=word, axis=axis, output_type=word, **settings)
    return [words, g.op("Unpack", words, result=U8, axis=axis, count=shape[axis], **settings)]
