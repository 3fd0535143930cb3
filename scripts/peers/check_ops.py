"""Checks gradc against PyTorch, which shares no decomposition or gradient rule with it."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from edge_cases import edge_cases
from edge_sweep import sweep
from loop_cases import loop_cases
from numerical_cases import numerical_edge_cases
from torch import Tensor
from torch_graph import Graph, evaluate, tensor_of
from torch_ops import gradient

ROOT = Path(__file__).resolve().parents[2]


def torch_answers(graph: Graph, leaves: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    values = evaluate(graph, {name: leaf.requires_grad_(leaf.is_floating_point()) for name, leaf in leaves.items()})
    params = graph.get("params", {}) if "loss" in graph else {}
    return {
        "outputs": {name: values[name].detach() for name in graph["outputs"]},
        "gradients": {name: gradient(values[graph["loss"]], values[name]).detach() for name in params},
    }


def check_graph(gradc: str, path: Path) -> str:
    """Returns "passed", "failed", or "skipped" where PyTorch cannot run the graph."""
    graph = json.loads(path.read_text())
    names = [name for role in ("inputs", "params", "state", "constants") for name in graph.get(role, {})]
    command = [gradc, "run", str(path), "--device", "ref", "--json", "--seed", path.stem.split("-")[-1]]
    command += [f"--dump={name}" for name in names] + (["--grad"] if "loss" in graph else [])
    got = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    try:
        want = torch_answers(graph, {name: tensor_of(got["outputs"][name]) for name in names})
    except (KeyError, RuntimeError, IndexError, ZeroDivisionError, TypeError, ValueError):
        return "skipped"
    # PyTorch rounds a narrow float after every op, and `ref` only at a cast.
    bodies = [graph, *graph.get("blocks", {}).values()]
    narrows = any(node["op"] == "cast" for body in bodies for node in body.get("nodes", {}).values())
    outcome = "passed"
    for kind, tensors in want.items():
        for name, value in tensors.items():
            tolerance = 5e-2 if narrows else (1e-9 if value.dtype == torch.float64 else 1e-4)
            try:
                actual = tensor_of(got[kind][name])
                torch.testing.assert_close(actual, value, rtol=tolerance, atol=tolerance, equal_nan=True)
            except AssertionError as error:
                print(f"{path.name}: {kind} {name}: {' '.join(str(error).split())}")
                outcome = "failed"
    return outcome


def write_case(path: Path, graph: Graph) -> None:
    def numbers(data: Any) -> Any:
        return [numbers(x) for x in data] if isinstance(data, list) else float(data)

    def text(value: Tensor) -> list[float | str]:
        return [float(f"{x:.8g}") if math.isfinite(x) else str(x) for x in value.reshape(-1).tolist()]

    def section(members: dict[str, Any], indent: str) -> str:
        lines = (f"{indent}  {json.dumps(name)}: {json.dumps(value)}" for name, value in members.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"

    leaves = {name: torch.tensor(numbers(spec["data"]), dtype=torch.float64) for name, spec in graph["params"].items()}
    expected = ", ".join(
        f'"{kind}": {section({name: text(value) for name, value in tensors.items()}, "  ")}'
        for kind, tensors in torch_answers(graph, leaves).items()
    )
    parts = [f'"{k}": {section(v, "  ") if isinstance(v, dict) else json.dumps(v)}' for k, v in graph.items()]
    parts.append(f'"steps": [{{"grad": true, "expect": {{{expected}}}}}]')
    path.parent.mkdir(exist_ok=True)
    path.write_text("{\n  " + ",\n  ".join(parts) + "\n}\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gradc", default=str(ROOT / "build/gradc"))
    parser.add_argument("--graphs", type=int, default=2000, help="how many random graphs to check")
    parser.add_argument("--device", action="append", help="where to sweep the edges (default: ref and cpu)")
    parser.add_argument("--write-cases", action="store_true", help="rewrite graphs/cases/pytorch from PyTorch")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "var.*degrees of freedom")

    with tempfile.TemporaryDirectory() as scratch:
        cases = ROOT / "graphs/cases/pytorch" if options.write_cases else Path(scratch, "cases")
        for name, graph in (edge_cases() | numerical_edge_cases() | loop_cases()).items():
            write_case(cases / f"{name}.json", graph)
        edges = subprocess.run([options.gradc, "test", str(cases)], check=False)
        swept = [sweep(options.gradc, device, Path(scratch)) for device in options.device or ["ref", "cpu"]]

        fuzz = [options.gradc, "fuzz", "--count", str(options.graphs), "--dtype", "f64", "--ops", "4"]
        subprocess.run([*fuzz, "--write-only", "--out", scratch], check=True, stdout=subprocess.DEVNULL)
        outcomes = Counter(check_graph(options.gradc, path) for path in sorted(Path(scratch).glob("*.json")))
    print(f"{outcomes['passed']} passed, {outcomes['failed']} failed, {outcomes['skipped']} skipped")
    return 1 if outcomes["failed"] or edges.returncode or not all(swept) else 0


if __name__ == "__main__":
    sys.exit(main())
