"""Times single ops, forward and backward, beside eager PyTorch, and lists those that are much slower."""

import functools
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import report
import torch
import torch_peer
from gradc_peer import Gradc
from numerical_cases import NUMERICAL_CASES
from op_cases import CASES, ONNX_OPS, Case, Spec
from torch import Tensor
from torch_graph import Graph, make_tensor
from torch_numerical_ops import RANDOM_OPS
from torch_ops import OPS

ALL_CASES = CASES + NUMERICAL_CASES
BAR = 0.5
SECONDS = 0.03
DTYPE_NAMES = {torch.float64: "f64", torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def operand(name: str, spec: Spec, folder: Path) -> tuple[Tensor, Spec]:
    """Values that a spec cannot describe reach gradc in a file."""
    value = make_tensor(name, spec, {})
    if "shaped_by" not in spec:
        return value, spec
    value = spec["shaped_by"](value).contiguous()
    np.save(folder / f"{name}.npy", value.numpy())
    return value, {"dtype": spec["dtype"], "shape": spec["shape"], "file": f"{name}.npy"}


def graph_of(case: Case, slope: Tensor | None) -> Graph:
    """With a slope for the result, it has the loss whose gradients PyTorch finds from that slope."""
    specs = {f"a{index}": spec for index, spec in enumerate(case.args)}
    nodes: dict[str, Any] = {"y": {"op": case.op, "args": list(specs), **case.attributes}}
    if slope is None:
        return {"inputs": specs, "nodes": nodes, "outputs": ["y"]}
    params = {name: spec for name, spec in specs.items() if "f" in spec["dtype"]}
    inputs = {name: spec for name, spec in specs.items() if name not in params}
    inputs["slope"] = {"dtype": DTYPE_NAMES[slope.dtype], "shape": list(slope.shape), "normal": [0, 1]}
    nodes |= {"terms": {"op": "mul", "args": ["y", "slope"]}, "loss": {"op": "sum", "args": ["terms"]}}
    return {"inputs": inputs, "params": params, "nodes": nodes, "outputs": ["loss"], "loss": "loss"}


def measure(gradc: Gradc, case: Case, device: str, path: Path) -> list[report.Row]:
    operands = [operand(f"a{index}", spec, path.parent) for index, spec in enumerate(case.args)]
    args = [value.to(device) for value, _ in operands]
    case = Case(case.op, [spec for _, spec in operands], case.attributes)
    function = (OPS | ONNX_OPS | RANDOM_OPS)[case.op]
    if not args:
        function = functools.partial(function, device=device)

    def written_out(value: Tensor) -> Tensor:
        return value.clone(memory_format=torch.contiguous_format) if case.is_view else value

    def forward() -> dict[str, Tensor]:
        return {"y": written_out(function(*args, **case.attributes))}

    def backward() -> dict[str, Tensor]:
        params = [arg for arg in args if arg.requires_grad]
        # As backward() does, which would not keep a gradient that is a piece of the slope.
        gradients = torch.autograd.grad(forward()["y"], params, slope)
        dense = [each if each._base is not slope else each.clone() for each in gradients]
        return {"grad": written_out(dense[0])}

    def timed(label: str, graph: Graph, call: torch_peer.Call) -> report.Row:
        path.write_text(json.dumps(graph))
        flags = ["--grad"] if "loss" in graph else []
        times: list[tuple[float, float]] = []
        # A slow result gets a second turn, in case it was noise.
        while not times or (len(times) < 2 and times[0][1] < BAR * times[0][0]):
            times.append((gradc.median_us(path, SECONDS, *flags), torch_peer.median_us(call, device, SECONDS)))
        return report.Row(label, min(ours for ours, _ in times), min(theirs for _, theirs in times), "eager", 0)

    rows = [timed(str(case), graph_of(case, None), forward)]
    for arg in args:
        arg.requires_grad_(arg.is_floating_point())
    if (y := forward()["y"]).requires_grad and case.op != "stop_gradient":
        slope = torch.randn_like(y)
        rows.append(timed(f"{case}, with gradients", graph_of(case, slope), backward))
    return rows


def run(gradc: Gradc, ops: list[str], device: str) -> None:
    print("| op | gradc, µs | PyTorch, µs | gradc's speed |\n| --- | ---: | ---: | ---: |")
    speeds = []
    with tempfile.TemporaryDirectory() as folder:
        for case in (case for case in ALL_CASES if not ops or case.op in ops):
            for row in measure(gradc, case, device, Path(folder) / "op.json"):
                speeds.append(row.speed)
                if ops or row.speed < BAR:
                    times = f"{report.microseconds(row.gradc_us)} | {report.microseconds(row.peer_us)}"
                    print(f"| {row.workload} | {times} | {row.speed:.2f}× |", flush=True)
    slow = sum(speed < BAR for speed in speeds)
    print(
        f"\n{slow} of {len(speeds)} are under {BAR}×. The geometric mean is {statistics.geometric_mean(speeds):.2f}×."
    )
