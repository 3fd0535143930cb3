"""Convolution, pooling and resampling."""

from typing import Any

from ..draft import Draft, Unfit
from ..dtypes import F16, F32, FLOATS
from ..node import Value


def sliding(g: Draft, kernel: list[int]) -> dict[str, Any]:
    d = g.dice
    auto_pad = d.choice([None, None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    pads = [d.randrange(size) for size in kernel * 2]
    return {
        "strides": [d.randint(1, 3) for _ in kernel] if d.chance(0.7) else None,
        "dilations": [d.randint(1, 2) for _ in kernel] if d.chance(0.3) else None,
        "auto_pad": auto_pad,
        "pads": d.choice([None, pads, pads[: len(kernel)] * 2]) if auto_pad in (None, "NOTSET") else None,
    }


def image_and_kernel(g: Draft) -> tuple[list[int], list[int]]:
    rank = g.dice.choice([1, 2, 2, 2, 3])
    return [g.dice.randint(2, 9 - rank) for _ in range(rank)], [g.dice.randint(1, 3) for _ in range(rank)]


def conv(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Conv")
    (image, kernel), groups, channels = image_and_kernel(g), d.choice([1, 1, 2, 3]), d.randint(1, 3)
    x, w = (
        g.tensor([d.randint(1, 2), groups * channels, *image]),
        g.weights([groups * d.randint(1, 3), channels, *kernel]),
    )
    bias = g.weights(w.shape[:1]) if d.chance() else None
    y = g.op("Conv", x, w, bias, group=groups, kernel_shape=d.choice([None, kernel]), **sliding(g, kernel))
    if d.chance(0.3):
        statistics = [g.constant(d.integers(1, 4, w.shape[:1]) / 2) for _ in range(2)]
        y = g.op("BatchNormalization", y, g.weights(w.shape[:1]), g.weights(w.shape[:1]), *statistics)
    return [g.op("Relu", y) if d.chance(0.3) else y]


def conv_transpose(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("ConvTranspose", since=11)  # Before that, the specification's words on padding contradict each other.
    (image, kernel), groups, filters = image_and_kernel(g), d.choice([1, 1, 2]), d.randint(1, 3)
    x = g.weights([d.randint(1, 2), groups * d.randint(1, 3), *(size // 2 for size in image)])
    w, bias = g.weights([x.shape[1], filters, *kernel]), g.weights([groups * filters]) if d.chance() else None
    settings = sliding(g, kernel)
    strides = settings["strides"] or [1] * len(kernel)
    if settings["auto_pad"] in ("SAME_UPPER", "SAME_LOWER") and any(
        k < s for k, s in zip(kernel, strides, strict=True)
    ):
        raise Unfit  # The padding would be negative.
    if d.chance(0.3):
        settings["output_padding"] = [d.randrange(stride) for stride in strides]
    elif settings["pads"] is None and settings["auto_pad"] != "VALID" and d.chance(0.3):
        full = [(n - 1) * s + k for n, s, k in zip(x.shape[2:], strides, kernel, strict=True)]
        settings["output_shape"] = [max(size - d.randint(0, 2), 1) for size in full]
    y = g.op("ConvTranspose", x, w, bias, group=groups, **settings)
    if 0 in y.shape:
        raise Unfit
    return [y]


def pool(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(["MaxPool", "AveragePool", "LpPool"] * 4 + ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"])
    g.aim(op)
    image, kernel = image_and_kernel(g)
    x, p = g.tensor([d.randint(1, 2), d.randint(1, 3), *image]), d.choice([None, 1, 2, 3])
    if op.startswith("Global"):
        return [g.op(op, x, p=p)]
    settings = sliding(g, kernel)
    if settings["dilations"] and min(image) < 3:
        raise Unfit  # A window might hold nothing but padding.
    settings |= {"p": p, "count_include_pad": d.flag(), "storage_order": d.flag(0.3)}
    settings["ceil_mode"] = d.flag() if settings["auto_pad"] in (None, "NOTSET") else None
    has_indices = op == "MaxPool" and d.palette != "special" and d.chance(0.3)
    return g.ops(op, x, results=[None] * (1 + has_indices), kernel_shape=kernel, **settings)


def unpool(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("MaxUnpool")
    image, kernel = image_and_kernel(g)
    x = g.weights([d.randint(1, 2), d.randint(1, 2), *(k * (n // 2) for k, n in zip(kernel, image, strict=True))])
    peaks, places = g.ops("MaxPool", x, results=[None, None], kernel_shape=kernel, strides=kernel)
    return [
        g.op("MaxUnpool", peaks, places, kernel_shape=kernel, strides=kernel, output_shape=d.choice([None, x.shape]))
    ]


def resize(g: Draft) -> list[Value]:
    d = g.dice
    op = "Upsample" if d.chance(0.1) else "Resize"
    g.aim(op, among=FLOATS)
    x = g.weights([d.randint(1, 2), d.randint(1, 2), d.randint(1, 7), d.randint(2, 7)])
    mode = d.choice([None, "nearest", "linear", "linear", "cubic" if g.opset >= 11 else "linear"])
    is_nearest = mode in (None, "nearest")
    transform = d.choice(
        [None, "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
        + ["half_pixel_symmetric"] * (g.opset >= 19)
    )
    axes = d.choice([None, [2, 3], [3, 2], [-2, -1]]) if g.opset >= 18 else None
    settings: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": transform, "axes": axes}
    if g.opset >= 11 and d.chance():
        settings["sizes"] = [*x.shape[: 0 if axes else 2], d.randint(1, 9), d.randint(1, 9)]
        settings["keep_aspect_ratio_policy"] = d.choice([None, "not_larger", "not_smaller"]) if axes else None
    else:
        factors = [1.0, 1.5, 2.0, 2.5, 3.0] + [0.5, 0.75] * (op == "Resize")
        settings["scales"] = [1.0, 1.0][: 0 if axes else 2] + d.choices(factors, k=2)
    if transform == "tf_crop_and_resize":
        # Numbers that put no sample within rounding of the image's edge.
        spans = [(0, 1), (0.25, 1), (0, 0.75), (0.25, 0.75), (-0.317, 0.75), (0, 1.293), (-0.317, 1.293)]
        starts, ends = zip(*d.choices(spans, k=2), strict=True)
        settings["roi"] = [*starts, *ends] if axes else [0, 0, *starts, 1, 1, *ends]
        settings["extrapolation_value"] = d.choice([None, 5.0])
    if g.opset in (11, 12):
        settings = {"roi": [], "scales": []} | settings
    if is_nearest:
        settings["nearest_mode"] = d.choice([None, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    else:
        settings["antialias"] = d.flag(0.3)
    if mode == "cubic":
        settings |= {"cubic_coeff_a": d.choice([None, -0.5]), "exclude_outside": d.flag()}
    y = g.op(op, x, **settings)
    if 0 in y.shape:
        raise Unfit
    return [y]


def grid_sample(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("GridSample", among=FLOATS if d.chance(0.3) else (F32, F16))
    rank = 3 if g.opset >= 20 and d.chance(0.2) else 2
    x = g.weights([d.randint(1, 2), d.randint(1, 2), *(d.randint(2, 5) for _ in range(rank))])
    size, aligns = [d.randint(2, 4) for _ in range(rank)], d.flag()
    if g.opset >= 20 and g.dtype == F32 and d.chance(0.3):
        theta = g.tensor([x.shape[0], rank, rank + 1], palette="plain")
        grid = g.op("AffineGrid", theta, size=[*x.shape[:2], *size], align_corners=aligns)
    else:
        grid = g.tensor([x.shape[0], *size, rank], palette="plain")
    modes = [None, "nearest", *["linear", "cubic"][: 4 - rank]] if g.opset >= 20 else [None, "nearest", "bicubic"]
    padding = d.choice([None, "zeros", "border", "reflection"])
    return [g.op("GridSample", x, grid, mode=d.choice(modes), padding_mode=padding, align_corners=aligns)]
