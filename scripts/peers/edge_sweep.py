"""Every op's values and gradients at zeros, ties, bounds, infinities, NaN and empty axes, against PyTorch's."""

import json
import math
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import torch
from edge_uses import ELEMENTWISE, ON_INTEGERS, OTHERS, Operands, Use, emptied, integer_values, operand_values
from torch import Tensor
from torch_graph import Graph, evaluate, tensor_of
from torch_ops import DTYPES, gradient


@dataclass
class Call:
    label: str
    operands: Operands
    weights: Tensor
    expected: dict[str, Tensor]


def graph_of(use: Use, dtype: str) -> Graph:
    """With a loss that weighs each element of y."""
    names = [f"x{i}" if shape is not None or i in use.fixed else None for i, shape in enumerate(use.shapes)]
    types = {
        torch.bool: "bool",
        torch.int64: dtype if use.op in ("pow", "mod", "floor_div") else "i64",
        torch.float32: dtype,
    }
    fixed = {f"x{i}": {"dtype": types[torch.tensor(data).dtype], "data": data} for i, data in use.fixed.items()}
    free = {f"x{i}": {"dtype": dtype, "shape": shape, "data": 0} for i, shape in enumerate(use.shapes) if shape}
    nodes = {
        "y": {"op": use.op, "args": names, **use.attributes},
        "real": {"op": "cast", "args": ["y"], "dtype": "f64" if dtype == "f64" else "f32"},
        "weighted": {"op": "mul", "args": ["real", "weights"]},
        "loss": {"op": "sum", "args": ["weighted"]},
    }
    return {"params": free, "constants": fixed, "nodes": nodes, "outputs": ["y"], "loss": "loss"}


def calls_of(use: Use, graph: Graph, dtype: torch.dtype) -> Iterator[Call]:
    fixed = {name: torch.tensor(x["data"], dtype=DTYPES[x["dtype"]]) for name, x in graph["constants"].items()}
    has_gradients = dtype.is_floating_point
    # A weight of zero is how a mask reaches an op, and is where a careless rule makes a NaN.
    patterns = [[1.0, 2.0, -1.0], [0.0]][: 1 + has_gradients]
    for (label, operands), pattern in product(
        operand_values(use) if has_gradients else integer_values(use, dtype), patterns
    ):
        leaves = {name: x.to(dtype).clone().requires_grad_(has_gradients) for name, x in operands.items()}
        try:
            y = evaluate({"nodes": {"y": graph["nodes"]["y"]}}, leaves | fixed)["y"]
            weights = torch.tensor(pattern).repeat(y.numel())[: y.numel()].reshape(y.shape)
            gradients = {name: gradient((y * weights).sum(), x).detach() for name, x in leaves.items() if has_gradients}
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
            if all(x.numel() for x in operands.values()):
                raise
            continue  # PyTorch refuses these empty axes.
        yield Call(f"{label}, weighted by {pattern}", operands, weights, {"y": y.detach()} | gradients)


def documented(use: Use, call: Call, name: str, got: Tensor) -> Tensor:
    """The elements that differ in one of the ways that docs/ops.md lists."""
    expected, x = call.expected[name], call.operands.get("x0")
    if use.op == "gelu" and name == "y":
        return got == math.inf
    if use.op == "elu" and x is not None:
        return x.isnan() & got.isnan()
    if use.op == "clamp" and x is not None and use.attributes["min"] > use.attributes.get("max", math.inf):
        return got == 0
    if use.op == "max_pool2d" and name != "y" and x is not None:
        return x.isnan()
    if use.op in ("cumprod", "scatter") and name != "y" and not all(x.isfinite().all() for x in call.operands.values()):
        return expected.isnan() | got.isnan() & (use.op == "cumprod")
    if use.attributes.get("causal"):
        return expected.isnan() | (~got.isfinite() & ~expected.isfinite())
    if use.op.startswith("conv") and not call.operands["x1"].isfinite().all():
        return got.isnan()
    return ~got.isfinite() & ~expected.isfinite() & (use not in ELEMENTWISE)


def mismatch(use: Use, call: Call, name: str, got: Tensor) -> str | None:
    expected = call.expected[name]
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"{name} is {got.dtype}{list(got.shape)}, not {expected.dtype}{list(expected.shape)}"
    wrong = got != expected
    if got.is_floating_point():
        scale = 1 if use in ELEMENTWISE else max([1, *expected[expected.isfinite()].abs().tolist()])
        tolerance = 1e-9 if got.dtype == torch.float64 else 1e-4
        wrong = ~(
            got.isclose(expected, tolerance, tolerance * scale, equal_nan=True) | documented(use, call, name, got)
        )
    if not wrong.any():
        return None
    at = tuple(wrong.nonzero()[0].tolist())
    given = f" of {[x[at].item() for x in call.operands.values()]}" if use in ELEMENTWISE else ""
    return f"{'' if name == 'y' else 'grad.'}{name}{list(at)}{given} is {got[at]}, not {expected[at]}"


def as_json(x: Tensor) -> dict[str, Any]:
    return {"shape": list(x.shape), "data": [v if math.isfinite(v) else str(v) for v in x.reshape(-1).tolist()]}


def differences(use: Use, dtype: str, command: list[str], file: Path) -> Iterator[str]:
    graph = graph_of(use, dtype)
    calls = list(calls_of(use, graph, DTYPES[dtype]))
    if not calls:
        return
    graph["inputs"] = {"weights": {"dtype": graph["nodes"]["real"]["dtype"], "shape": list(calls[0].weights.shape)}}
    file.write_text(json.dumps(graph))
    sets = ({name: as_json(x) for name, x in (call.operands | {"weights": call.weights}).items()} for call in calls)
    steps = "".join(json.dumps({"set": one, "grad": DTYPES[dtype].is_floating_point}) + "\n" for one in sets)
    done = subprocess.run([*command, file, "--json", "--steps", "-"], input=steps, capture_output=True, text=True)
    if done.returncode != 0:
        yield f"{use} in {dtype}: exit status {done.returncode}: {(done.stdout + done.stderr)[:300]}"
        return
    for call, reply in zip(calls, map(json.loads, done.stdout.splitlines()), strict=True):
        for name in call.expected:
            if found := mismatch(use, call, name, tensor_of((reply["outputs"] | reply.get("gradients", {}))[name])):
                yield f"{use} in {dtype}, at {call.label}: {found}"


def sweep(gradc: str, device: str, scratch: Path) -> bool:
    floats = [*ELEMENTWISE, *OTHERS, *(empty for use in ELEMENTWISE + OTHERS for empty in emptied(use))]
    every = [*product(floats, ["f64" if device == "ref" else "f32"]), *product(ON_INTEGERS, ["i64", "i32", "i8", "u8"])]
    command = [gradc, "run", "--device", device, "--threads", "1"]
    found = [line for use, dtype in every for line in differences(use, dtype, command, scratch / "edge.graph")]
    print(*found, f"{device}: {len(every)} uses of ops at their edges, {len(found)} differences", sep="\n")
    return not found
