"""Runs a gradc graph on PyTorch, with the function that a PyTorch user would call for each op."""

import zlib
from collections.abc import Callable
from functools import partial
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


def run_loop(node: Graph, arguments: list[Any], run: Callable[[str, list[Any]], list[Tensor]]) -> list[Tensor]:
    """A loop or a branch as Python's own, where `run` runs the block under a key."""
    if node["op"] == "if":
        return run("then" if arguments[0] else "else", arguments[1:])
    if node["op"] == "while":
        for _ in range(node["max_steps"]):
            *arguments, go_on = run("body", arguments)
            if not go_on:
                return arguments
        raise RuntimeError("the loop has not ended")
    count, axis, order = node.get("carry", 1), node.get("axis", 0), -1 if node.get("reverse") else 1
    carried, sequences, stacks = arguments[:count], arguments[count:], []
    for step in range(node.get("steps") or sequences[0].shape[axis])[::order]:
        outputs = run("body", carried + [sequence.select(axis, step) for sequence in sequences])
        carried = outputs[:count]
        stacks.append(outputs[count:])
    if not stacks:
        raise RuntimeError("PyTorch cannot stack nothing")
    return carried + [torch.stack(values, axis) for values in zip(*stacks[::order], strict=True)]


def evaluate(graph: Graph, leaves: dict[str, Tensor], nodes: Graph | None = None) -> dict[str, Tensor]:
    """Every value. Nodes must be listed after their arguments. Python itself reads those that are expressions."""
    values = dict(leaves)

    def value_of(argument: Any) -> Any:
        return values[argument] if isinstance(argument, str) else argument

    def run_block(node: Graph, key: str, arguments: list[Any]) -> list[Tensor]:
        block = graph["blocks"][node[key]]
        given = dict(zip(block["args"], [*arguments, *map(value_of, node.get("with", []))], strict=True))
        inner = evaluate(graph, values | given, block.get("nodes", {}))
        return [inner[name] for name in block["outputs"]]

    for name, node in (graph["nodes"] if nodes is None else nodes).items():
        if isinstance(node, str):
            values[name] = eval(node, OPS | graph.get("dims", {}) | values)
            continue
        arguments = [value_of(argument) for argument in node["args"]]
        attributes = {
            key: value
            for key, value in node.items()
            if key not in ("op", "args", "about", "results") and value is not None
        }
        if "shape" in attributes:
            attributes["shape"] = sizes(attributes["shape"], graph)
        if node["op"] in ("scan", "while", "if"):
            results: Any = run_loop(node, arguments, partial(run_block, node))
        else:
            results = OPS[node["op"]](*arguments, **attributes)
        several = [results] if isinstance(results, Tensor) else results
        values.update(zip([name, *node.get("results", [])], several, strict=False))
    return values


def forward(graph: Graph, leaves: dict[str, Tensor]) -> Tensor:
    """The loss, or else the first output."""
    return evaluate(graph, leaves)[result_name(graph)]
