"""The operators that ONNX Runtime's optimisers write."""

from typing import Any

from ..draft import OMITTED, Draft
from ..dtypes import F32, FLOATS, I32, DType
from ..node import MICROSOFT, Value
from .normalise import EPSILONS
from .windows import image_and_kernel, sliding

# Each with the settings that it takes.
ACTIVATIONS: dict[str, list[float]] = {"Relu": [], "Tanh": [], "Sigmoid": [], "LeakyRelu": [0.25]}
ACTIVATIONS |= {"HardSigmoid": [0.3, 0.4]}
OF_CONVOLUTIONS = ACTIVATIONS | {"Clip": [-0.75, 1.25]}
OF_PRODUCTS = ACTIVATIONS | {"Softplus": [], "Softsign": [], "Elu": [0.5], "Selu": [1.5, 0.5]}
OF_PRODUCTS |= {"ThresholdedRelu": [0.3], "ScaledTanh": [2.0, 0.5], "ParametricSoftplus": [2.0, 0.5]}
SKIP_NORM_RESULTS: list[list[DType | None]] = [[None], [None, OMITTED, OMITTED, None], [None, F32, F32]]


def fused_gelu(g: Draft) -> list[Value]:
    d = g.dice
    name = d.choice(["Gelu", "BiasGelu", "FastGelu", "QuickGelu"])
    g.aim(MICROSOFT + name)
    x = g.weights(d.shape(1, empty=0))
    bias = g.weights(x.shape[-1:]) if name == "BiasGelu" or (name == "FastGelu" and d.chance()) else None
    return [g.op(MICROSOFT + name, x, bias, alpha=d.choice([None, 1.0, -0.5]))]


def skip_norm(g: Draft) -> list[Value]:
    d = g.dice
    op = MICROSOFT + d.choice(["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
    g.aim(op)
    x = g.tensor(d.shape(2, 3, 0), palette="plain")
    skip = g.weights(d.choice([x.shape, x.shape[-2:], [1] * (x.rank - 2) + x.shape[-2:]]))
    optional = [g.weights(x.shape[-1:]) if d.chance() else None for _ in range(1 if "Simplified" in op else 2)]
    results = d.choice(SKIP_NORM_RESULTS)
    return g.ops(op, x, skip, g.weights(x.shape[-1:]), *optional, results=results, epsilon=d.choice(EPSILONS))


def simplified_norm(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("SimplifiedLayerNormalization")
    x = g.weights(d.shape(1, empty=0))
    axis = g.axis(x) if d.chance(0.4) else None
    gain, results = g.weights(x.shape[-1 if axis is None else axis :]), d.choice([[None], [None, F32]])
    # Without a stash_type, ONNX Runtime can crash.
    settings = {"axis": axis, "epsilon": d.choice(EPSILONS), "stash_type": F32}
    return g.ops("SimplifiedLayerNormalization", x, gain, results=results, **settings)


def embed_norm(g: Draft) -> list[Value]:
    d = g.dice
    op = MICROSOFT + "EmbedLayerNormalization"
    g.aim(MICROSOFT + "Gelu")  # Its own first input is integers.
    (batch, length, width), counts = d.shape(3, 3, 0), [d.randint(1, 9), 33, 2]
    words, positions, segments = (g.tensor([count, width], palette="plain") for count in counts)
    ids, places, kinds = (g.given(d.integers(0, count - 1, [batch, length]), I32) for count in counts)
    if d.chance():
        places = g.given(places.data[:1].numpy(), I32)
    mask = g.given(d.integers(0, length, [batch, 1]) > range(length), I32) if d.chance() else None
    has_segments = d.chance()
    inputs = [ids, kinds if has_segments else None, words, positions, segments if has_segments else None]
    inputs += [g.weights([width]), g.weights([width]), mask, places if d.chance() else None]
    return g.ops(op, *inputs, results=[None, I32, None][: d.randint(2, 3)], epsilon=d.choice(EPSILONS))


def fused_matmul(g: Draft) -> list[Value]:
    d = g.dice
    g.aim(MICROSOFT + "FusedMatMul")
    batch, (rows, inner, columns) = d.shape(0, 2, 0), d.shape(3, 3, 0)
    flips = {"transA": d.flag(), "transB": d.flag()}
    moves = {name: d.flag(0.3) if batch else None for name in ("transBatchA", "transBatchB")}

    def operand(sizes: list[int], side: str) -> Value:
        first, second = reversed(sizes) if flips[f"trans{side}"] else sizes
        if moves[f"transBatch{side}"]:
            return g.weights([first, *batch, second])
        if any(moves.values()):
            return g.weights([*batch, first, second])
        return g.weights([inner] if not flips["transA"] and d.chance(0.2) else [*d.narrowed(batch), first, second])

    a, b = operand([rows, inner], "A"), operand([inner, columns], "B")
    return [g.op(MICROSOFT + "FusedMatMul", a, b, alpha=d.choice([None, 0.125, -2.0]), **flips, **moves)]


def fused_gemm(g: Draft) -> list[Value]:
    d = g.dice
    g.aim(MICROSOFT + "FusedGemm", among=FLOATS)
    (rows, inner, columns), flips_a, flips_b = d.shape(3, 3, 0), d.flag(0.3), d.flag()
    a = g.tensor([inner, rows] if flips_a else [rows, inner], palette="plain")
    b = g.tensor([columns, inner] if flips_b else [inner, columns], palette="plain")
    c = g.weights(d.narrowed([rows, columns])) if d.chance(0.8) else None
    name = d.choice(list(OF_PRODUCTS))
    names = ["activation_alpha", "activation_gamma" if name == "Selu" else "activation_beta"]
    settings: dict[str, Any] = dict(zip(names, OF_PRODUCTS[name], strict=False)) | {"activation": name}
    settings |= {"transA": flips_a, "transB": flips_b, "alpha": d.choice([None, -0.5]), "beta": d.choice([None, 2.0])}
    return [g.op(MICROSOFT + "FusedGemm", a, b, c, **settings)]


def fused_conv(g: Draft) -> list[Value]:
    d = g.dice
    g.aim(MICROSOFT + "FusedConv")
    (image, kernel), groups, channels = image_and_kernel(g), d.choice([1, 1, 2]), d.randint(1, 3)
    x = g.tensor([d.randint(1, 2), groups * channels, *image], palette="plain")
    w = g.tensor([groups * d.randint(1, 3), channels, *kernel], palette="plain")
    bias = g.weights(w.shape[:1]) if d.chance() else None
    settings = sliding(g, kernel) | {"group": groups}
    plain = g.op("Conv", x, w, bias, **settings)
    name = d.choice(list(OF_CONVOLUTIONS))
    settings |= {"activation": name, "activation_params": OF_CONVOLUTIONS[name] or None}
    return [g.op(MICROSOFT + "FusedConv", x, w, bias, g.weights(plain.shape) if d.chance() else None, **settings)]
