"""Runs a gradc graph on PyTorch, with the function that a PyTorch user would call for each op."""

import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Graph = dict[str, Any]

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i64": torch.int64,
    "i32": torch.int32,
}


def norm_back(dz: Tensor, x: Tensor, eps: float = 1e-5) -> Tensor:
    sigma = (x.var(-1, correction=0, keepdim=True) + eps).sqrt()
    y = (x - x.mean(-1, keepdim=True)) / sigma
    return (dz - dz.mean(-1, keepdim=True) - y * (dz * y).mean(-1, keepdim=True)) / sigma


def reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axes=None, keepdims=False: function(x, tuple(range(x.ndim)) if axes is None else axes, keepdims)


OPS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in ("neg", "abs", "square", "sqrt", "rsqrt", "exp", "log", "sin", "cos")},
    **{name: getattr(torch, name) for name in ("tanh", "erf", "relu", "sigmoid", "matmul", "add", "sub", "mul", "div")},
    **{name: getattr(functional, name) for name in ("silu", "gelu", "linear", "conv1d", "conv2d")},
    "sum": reduction(torch.sum),
    "mean": reduction(torch.mean),
    "max": reduction(torch.amax),
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, perm=None: x.mT if perm is None else x.permute(perm),
    "concat": lambda *parts, axis=0: torch.cat(parts, axis),
    "take": lambda x, index, axis=0: x[(slice(None),) * (axis % x.ndim) + (index.long(),)],
    "max_pool2d": lambda x, kernel, **options: functional.max_pool2d(x, kernel, **options),
    "avg_pool2d": lambda x, kernel, **options: functional.avg_pool2d(x, kernel, **options),
    "softmax": lambda x, axis=-1: x.softmax(axis),
    "log_softmax": lambda x, axis=-1: x.log_softmax(axis),
    "layer_norm": lambda x, w=None, b=None, eps=1e-5: functional.layer_norm(x, x.shape[-1:], w, b, eps),
    "rms_norm": lambda x, w=None, eps=1e-5: functional.rms_norm(x, x.shape[-1:], w, eps),
    "norm_back": norm_back,
    "attention": lambda q, k, v, mask=None, causal=False, scale=None: functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal, scale=scale
    ),
    "mse": functional.mse_loss,
    "cross_entropy": lambda z, labels: functional.cross_entropy(z.reshape(-1, z.shape[-1]), labels.reshape(-1).long()),
}


def sizes(shape: list[int | str], graph: Graph) -> list[int]:
    return [graph["dims"][size] if isinstance(size, str) else size for size in shape]


def make_tensor(name: str, spec: dict[str, Any], graph: Graph) -> Tensor:
    """Draws from PyTorch's generator, so gradc must be handed the result."""
    shape = sizes(spec["shape"], graph)
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    value = torch.empty(shape, dtype=DTYPES[spec.get("dtype", "f32")])
    if "normal" in spec:
        return value.normal_(*spec["normal"], generator=generator)
    if "uniform" in spec:
        draw = value.uniform_ if value.is_floating_point() else value.random_
        return draw(*spec["uniform"], generator=generator)
    data = torch.tensor(spec["data"], dtype=value.dtype)
    return value.copy_(data if data.ndim == 0 else data.reshape(shape))


def make_leaves(graph: Graph, device: str) -> dict[str, Tensor]:
    return {
        name: make_tensor(name, spec, graph).to(device).requires_grad_(role == "params" and "loss" in graph)
        for role in ("inputs", "params")
        for name, spec in graph.get(role, {}).items()
    }


def result_name(graph: Graph) -> str:
    return str(graph.get("loss", graph["outputs"][0]))


def forward(graph: Graph, leaves: dict[str, Tensor]) -> Tensor:
    """The loss, or else the first output. Nodes must be listed after their arguments."""
    values = dict(leaves)
    for name, node in graph["nodes"].items():
        arguments = [values[argument] if isinstance(argument, str) else argument for argument in node["args"]]
        attributes = {key: value for key, value in node.items() if key not in ("op", "args", "about")}
        if "shape" in attributes:
            attributes["shape"] = sizes(attributes["shape"], graph)
        values[name] = OPS[node["op"]](*arguments, **attributes)
    return values[result_name(graph)]
