"""Runs a gradc graph on PyTorch, with the function that a PyTorch user would call for each op."""

import zlib
from typing import Any

import torch
from torch import Tensor
from torch_ops import DTYPES, OPS

Graph = dict[str, Any]


def sizes(shape: list[int | str], graph: Graph) -> list[int]:
    return [graph["dims"][size] if isinstance(size, str) else size for size in shape]


def tensor_of(result: dict[str, Any]) -> Tensor:
    data = [float(x) if isinstance(x, str) else x for x in result["data"]]
    return torch.tensor(data, dtype=DTYPES[result["dtype"]]).reshape(result["shape"])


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


def evaluate(graph: Graph, leaves: dict[str, Tensor]) -> dict[str, Tensor]:
    """Every value. Nodes must be listed after their arguments."""
    values = dict(leaves)
    for name, node in graph["nodes"].items():
        arguments = [values[argument] if isinstance(argument, str) else argument for argument in node["args"]]
        attributes = {
            key: value for key, value in node.items() if key not in ("op", "args", "about") and value is not None
        }
        if "shape" in attributes:
            attributes["shape"] = sizes(attributes["shape"], graph)
        values[name] = OPS[node["op"]](*arguments, **attributes)
    return values


def forward(graph: Graph, leaves: dict[str, Tensor]) -> Tensor:
    """The loss, or else the first output."""
    return evaluate(graph, leaves)[result_name(graph)]
