"""The shapes and dtypes of the op sweep: for each op a typical case, and those that are awkward for its kind."""

from dataclasses import dataclass, field
from typing import Any

from torch.nn import functional
from torch_ops import OPS, Op

Spec = dict[str, Any]

# What has no op of gradc's own, and what PyTorch does faster than the checks' version, which also settles ties.
ONNX_OPS: dict[str, Op] = {
    "top_k": lambda x, k: x.topk(k)[0],
    "scatter": lambda x, index, updates, reduce: (
        x.index_copy(0, index, updates) if reduce == "none" else OPS["scatter"](x, index, updates, reduce=reduce)
    ),
    "onnx.Pad": lambda x, mode, pads: functional.pad(x, [pads[3], pads[7], pads[2], pads[6]], mode),
    "onnx.Resize": lambda x, mode, scales: functional.interpolate(
        x, None, scales[2:], mode.replace("linear", "bilinear")
    ),
    "onnx.ScatterElements": lambda x, index, updates, reduction: (
        x.scatter(0, index, updates)
        if reduction == "none"
        else x.scatter_reduce(0, index, updates, {"add": "sum", "max": "amax"}[reduction])
    ),
}
VIEWS = ("reshape", "transpose", "broadcast", "slice", "split", "squeeze", "unsqueeze", "stop_gradient")


@dataclass
class Case:
    op: str
    args: list[Spec]
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def is_view(self) -> bool:
        """Whether PyTorch would move no data, where gradc must write a result."""
        return self.op in VIEWS

    def __str__(self) -> str:
        args = [f"{arg['dtype']}{arg['shape']}" for arg in self.args[:3]] + ["…"] * (len(self.args) > 3)
        return f"{self.op}({', '.join(args + [f'{key}={value}' for key, value in self.attributes.items()])})"


def real(*shape: int, dtype: str = "f32") -> Spec:
    return {"dtype": dtype, "shape": list(shape), "uniform": [0.5, 1.5]}


def index(*shape: int, below: int) -> Spec:
    return {"dtype": "i64", "shape": list(shape), "uniform": [0, below]}


def flags(*shape: int) -> Spec:
    return {"dtype": "bool", "shape": list(shape), "data": True}


def cases(ops: str, *args: Spec, **attributes: Any) -> list[Case]:
    return [Case(op, list(args), attributes) for op in ops.split()]


SQUARE = real(1024, 1024)
IMAGES = real(8, 64, 56, 56)
HEADS = real(4, 8, 255, 64)
OTHER_FLOATS = [real(1023, 1023, dtype=dtype) for dtype in ("f16", "bf16", "f64")]
ROW_SHAPES = [SQUARE, real(262144, 3), real(4, 262144)]
REDUCTIONS = "sum mean max min logsumexp var"

ELEMENTWISE = [
    *cases("neg abs sign square sqrt rsqrt reciprocal exp log expm1 log1p sin cos tanh erf floor ceil round", SQUARE),
    *cases("relu leaky_relu sigmoid silu softplus gelu elu dropout stop_gradient", SQUARE | {"uniform": [-3, 3]}),
    *cases("add sub mul div pow maximum minimum eq ne lt le gt ge mse bce_with_logits", SQUARE, SQUARE),
    *cases("tan lgamma identity", SQUARE),
    *cases("mod floor_div atan2 huber", SQUARE | {"uniform": [-9, 9]}, SQUARE),
    *cases("mod floor_div", index(1024, 1024, below=10000), index(1024, 1024, below=99) | {"uniform": [1, 99]}),
    *cases("arange", end=1 << 20),
    *cases("and or", flags(1024, 1024), flags(1024, 1024)),
    *cases("not", flags(1024, 1024)),
    *cases("where", flags(1024, 1024), SQUARE, SQUARE),
    *cases("clamp", SQUARE, min=0.7, max=1.2),
    *cases("cast", SQUARE, dtype="f16"),
    *cases("mul", real(262144, 3), real(3)),
    *(case for x in OTHER_FLOATS for case in cases("add", x, x) + cases("tanh log", x)),
]
ALONG_AXES = [
    *cases(f"{REDUCTIONS} prod", SQUARE, axes=[1]),
    *(case for x in ROW_SHAPES for case in cases("sum max", x, axes=[0])),
    *(case for x in ROW_SHAPES[1:] + OTHER_FLOATS for case in cases("sum", x, axes=[1])),
    *(case for x in ROW_SHAPES for case in cases("argmax cumsum softmax layer_norm", x)),
    *(case for x in ROW_SHAPES for case in cases("sort", x) + cases("cumprod", x | {"uniform": [0.99, 1.01]})),
    *cases("argsort", SQUARE, axis=0),
    *cases("argmin log_softmax rms_norm", SQUARE),
    *cases("norm_back", SQUARE, SQUARE),
    *cases("batch_norm", IMAGES),
    *cases("group_norm", IMAGES, groups=8),
    *cases("cross_entropy", real(256, 10000), index(256, below=10000)),
    *cases("top_k", real(1, 25200), k=1000),
    *cases("top_k", real(64, 32000), k=50),
    *cases("top_k", real(16384, 8), k=2),
]
MOVEMENT = [
    *(case for x in ROW_SHAPES + OTHER_FLOATS for case in cases("transpose", x)),
    *cases("transpose", IMAGES, perm=[0, 2, 3, 1]),
    *cases("reshape", SQUARE, shape=[256, 4096]),
    *cases("broadcast", real(1024, 1), shape=[1024, 1024]),
    *cases("slice", SQUARE, axis=1, step=2),
    *cases("concat", SQUARE, SQUARE, axis=1),
    *cases("concat", *[real(1024, 4)] * 256, axis=1),
    *cases("stack", SQUARE, SQUARE, axis=1),
    *cases("split", SQUARE, sizes=512, axis=1),
    *cases("squeeze unsqueeze tril triu", SQUARE),
    *cases("roll", SQUARE, shifts=5, axis=1),
    *cases("roll", IMAGES, shifts=[3, 3], axis=[2, 3]),
    *cases("update_slice", HEADS, real(4, 8, 1, 64), index(below=255), axis=2),
    *cases("update_slice", HEADS, real(4, 8, 100, 64), index(below=155), axis=2),
    *(
        Case("scatter", [real(8000, 128), index(4000, below=8000), real(4000, 128)], {"reduce": how})
        for how in ("none", "add", "mul", "max")
    ),
    *(Case("resize", [real(2, 64, 56, 56)], {"mode": mode, "size": 100}) for mode in ("nearest", "linear", "cubic")),
    *cases("resize", real(2, 3, 512, 512), mode="linear", size=224, antialias=True),
    *cases("pad", IMAGES, pads=[[0, 0], [0, 0], [1, 1], [1, 1]]),
    *cases("onnx.Pad", IMAGES, mode="reflect", pads=[0, 0, 3, 3, 0, 0, 3, 3]),
    *(
        Case("onnx.Resize", [real(2, 64, 56, 56)], {"mode": mode, "scales": [1, 1, 2, 2]})
        for mode in ("nearest", "linear")
    ),
    *cases("take", real(30000, 256), index(4096, below=30000)),
    *cases("take", real(1000000), index(1000000, below=1000000)),
    *cases("take_along", SQUARE, index(1024, 1024, below=1024)),
    *cases("take_along", real(262144, 4), index(262144, 1, below=4)),
    *cases("one_hot", index(4096, below=256), classes=256),
    *(
        Case(
            "onnx.ScatterElements", [real(2000, 32), index(10000, 32, below=2000), real(10000, 32)], {"reduction": how}
        )
        for how in ("none", "add", "max")
    ),
]
PRODUCTS = [
    *(case for dtype in ("f32", "f64", "bf16") for case in cases("matmul", *[real(511, 511, dtype=dtype)] * 2)),
    *cases("matmul", real(65536, 4, 4), real(65536, 4, 4)),
    *cases("linear", real(1, 2048), real(2048, 2048)),
    *cases("linear", real(65536, 3), real(16, 3)),
    *cases("attention", HEADS, HEADS, HEADS, causal=True),
    *cases("attention", real(1, 8, 1, 64), real(1, 8, 2048, 64), real(1, 8, 2048, 64)),
    *cases("attention", HEADS, *[real(4, 2, 255, 64)] * 2, causal=True),
    *cases("attention", real(1, 8, 1, 64), *[real(1, 2, 2048, 64)] * 2),
    *cases("einsum", HEADS, HEADS, equation="bhqd,bhkd->bhqk"),
    *cases("einsum", real(256, 256), real(256, 256), real(256, 256), equation="ij,jk,lk->il"),
    *cases("einsum", SQUARE, SQUARE, equation="ij,ij->i"),
    *cases("rope", HEADS),
    *cases("rotate", HEADS, real(255, 32), real(255, 32)),
    *cases("dequantise", {"dtype": "u8", "shape": [1024, 576], "uniform": [0, 64]}, format="q4_k"),
    *cases("lstm", real(16, 50, 128), real(512, 128), real(512, 128)),
    *cases("gru", real(16, 50, 128), real(384, 128), real(384, 128)),
]
WINDOWS = [
    *cases("conv2d", IMAGES, real(64, 64, 3, 3), padding=1),
    *cases("conv2d", IMAGES, real(64, 64, 3, 3), padding=1, stride=2),
    *cases("conv2d", IMAGES, real(64, 8, 3, 3), padding=1, groups=8),
    *cases("conv2d", IMAGES, real(64, 1, 3, 3), padding=1, stride=2, groups=64),
    *cases("conv2d", real(8, 512, 7, 7), real(512, 1, 3, 3), padding=1, groups=512),
    *cases("conv2d", real(2, 3, 224, 224), real(384, 3, 16, 16), stride=16),
    *cases("conv3d", real(2, 16, 16, 28, 28), real(32, 16, 3, 3, 3), padding=1),
    *cases("conv1d", real(2, 1, 160000), real(128, 1, 400), stride=160),
    *cases("conv_transpose1d", real(1, 128, 512), real(128, 64, 16), stride=8),
    *cases("conv_transpose2d", real(2, 64, 28, 28), real(64, 32, 4, 4), stride=2, padding=1),
    *cases("max_pool2d avg_pool2d", IMAGES, kernel=3, stride=2, padding=1),
    *cases("max_pool2d avg_pool2d", real(2, 64, 20, 20), kernel=13, stride=1, padding=6),
]
CASES = ELEMENTWISE + ALONG_AXES + MOVEMENT + PRODUCTS + WINDOWS
