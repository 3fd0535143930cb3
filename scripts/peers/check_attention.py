"""Checks attention and its gradients against PyTorch's spelled-out softmax."""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

ROOT = Path(__file__).resolve().parents[2]
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
TOLERANCES = {"f32": 1e-4, "f16": 8e-3, "bf16": 6e-2}
LOWEST = torch.finfo(torch.float32).min
FILLS = [LOWEST, -1e9, -1e30, -65504.0, torch.finfo(torch.bfloat16).min, -math.inf]
SOFTMAXES = ["safe", "plain", "guarded"]
SIZES = [(9, 9, 8, 8), (70, 45, 24, 7), (33, 130, 16, 16), (130, 130, 64, 64), (40, 200, 128, 72), (520, 530, 32, 32)]


@dataclass
class Case:
    dtype: str
    softmax: str
    fill: float | None  # What the mask adds to a hidden score.
    sizes: tuple[int, int, int, int]  # Queries, keys, depth and value depth.
    causal: bool = False
    keeps: bool = False
    spoilt: str | None = None  # The operand that holds a NaN, or the mask an infinity.
    batch: tuple[int, ...] = (2, 3)


def operands_of(case: Case) -> dict[str, Tensor]:
    queries, keys, depth, width = case.sizes
    shapes = {"q": (queries, depth), "k": (keys, depth), "v": (keys, width), "pull": (queries, width)}
    # Sixteenths are exact in every dtype, and short as text.
    operands = {name: torch.randint(-24, 25, case.batch + shape) / 16 for name, shape in shapes.items()}
    shown = torch.rand(queries, keys) < 0.7
    shown[: queries // 3] = False  # As padding on the left does.
    if case.fill is not None:
        leading = tuple(random.choice([1, size]) for size in case.batch)
        operands["mask"] = torch.where(shown, torch.randint(-8, 9, leading + shown.shape) / 4, case.fill)
    if case.keeps:
        operands["keep"] = torch.rand(random.choice([(queries, keys), (queries, 1), (1, keys)])) < 0.6
    if case.spoilt in operands:
        operands[case.spoilt][..., -1 if case.spoilt in ("q", "mask") else 0, 0] = (
            math.inf if case.spoilt == "mask" else math.nan
        )
    return operands


def answers_of(case: Case, operands: dict[str, Tensor], precision: torch.dtype) -> dict[str, Tensor]:
    q, k, v = (operands[name].to(precision, copy=True).requires_grad_() for name in "qkv")
    scores = q @ k.mT * case.sizes[2] ** -0.5
    if "keep" in operands:
        scores = torch.where(operands["keep"], scores, 0)
    if "mask" in operands:
        scores = scores + operands["mask"]
    if case.causal:
        scores = torch.where(torch.ones(case.sizes[:2], dtype=torch.bool).tril(), scores, -math.inf)
    zeroed = {
        "safe": (scores == -math.inf).all(-1, keepdim=True),
        "plain": torch.tensor(False),
        "guarded": scores.softmax(-1).isnan(),
    }[case.softmax]
    y = torch.where(zeroed, 0, torch.where(zeroed, 0, scores).softmax(-1)) @ v
    (y * operands["pull"]).sum().backward()
    return {"y": y.detach()} | {name: x.grad for name, x in zip("qkv", (q, k, v), strict=True) if x.grad is not None}


def graph_of(case: Case, precision: torch.dtype, spec_of: Callable[[str, Tensor], Any]) -> dict[str, Any]:
    operands = operands_of(case)
    answers = answers_of(case, operands, precision)
    specs = {name: spec_of(name, value) for name, value in operands.items()}
    arguments = [f"{name}.cast" for name in "qkv"] + [name if name in specs else None for name in ("mask", "keep")]
    expect = {"outputs": {"y": spec_of("y", answers["y"].float())}}
    # A causal kernel passes over the future, so it does not spread a NaN there.
    if not case.causal or not any(answer.isnan().any() for answer in answers.values()):
        # A NaN in v spoils the others even through zero weights, as in PyTorch's own attention but not the form above.
        names = "v" if case.spoilt == "v" else "qkv"
        expect["gradients"] = {name: spec_of(f"grad.{name}", answers[name].float()) for name in names}
    # Scores beside -65504 have 8 bits after the point.
    tolerance = max(TOLERANCES[case.dtype], 8e-3 if case.fill == -65504 else 0)
    return {
        "about": f"PyTorch's values and gradients for attention with softmax {case.softmax} and a mask of {case.fill}.",
        "params": {name: specs[name] for name in "qkv"},
        "inputs": {name: spec for name, spec in specs.items() if name not in ("q", "k", "v")},
        "nodes": {f"{name}.cast": {"op": "cast", "args": [name], "dtype": case.dtype} for name in "qkv"}
        | {
            "attended": {"op": "attention", "args": arguments, "causal": case.causal, "softmax": case.softmax},
            "y": {"op": "cast", "args": ["attended"], "dtype": "f32"},
            "pulled": {"op": "mul", "args": ["y", "pull"]},
            "loss": {"op": "sum", "args": ["pulled"]},
        },
        "outputs": ["y"],
        "loss": "loss",
        "steps": [{"grad": True, "rtol": tolerance, "atol": tolerance, "expect": expect}],
    }


def inline(_name: str, value: Tensor) -> dict[str, Any]:
    if value.dtype == torch.bool:
        return {"dtype": "bool", "data": value.tolist()}
    data = [float(str(x)) if math.isfinite(x) else str(x) for x in value.reshape(-1).numpy()]
    return {"dtype": "f32", "shape": list(value.shape), "data": data}


def write_cases(folder: Path) -> None:
    sizes = (6, 4, 2, 2)
    cases = {
        "lowest": Case("f32", "safe", LOWEST, sizes, batch=()),
        "lowest_causal_f16": Case("f16", "plain", -1e30, sizes, causal=True, batch=()),
        "keep": Case("f32", "plain", LOWEST, sizes, keeps=True, spoilt="k", batch=()),
        "plain": Case("f32", "plain", -math.inf, sizes, batch=()),
        "guarded": Case("f32", "guarded", -math.inf, sizes, spoilt="mask", batch=()),
        "guarded_values": Case("bf16", "guarded", -math.inf, sizes, spoilt="v", batch=()),
    }
    folder.mkdir(exist_ok=True)
    for name, case in cases.items():
        graph = graph_of(case, torch.float32, inline)
        lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in graph.items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_random_case(folder: Path, number: int, precision: torch.dtype) -> None:
    """Any 63 in a row have each dtype, fill and softmax together."""
    case = Case(
        dtype=list(DTYPES)[number % 3],
        softmax=SOFTMAXES[number // 3 % 3],
        fill=[*FILLS, None][number % 7],
        sizes=random.choice(SIZES),
        causal=random.random() < 0.4,
        keeps=random.random() < 0.4,
        spoilt=random.choice([None, None, None, None, "q", "k", "v", "mask"]),
    )

    def in_file(name: str, value: Tensor) -> dict[str, str]:
        np.save(folder / f"{number}.{name}.npy", value.numpy())
        return {"file": f"{number}.{name}.npy"}

    label = f"{number}-{case.dtype}-{case.softmax}-{case.fill}-{case.spoilt}"
    (folder / f"{label}.json").write_text(json.dumps(graph_of(case, precision, in_file)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gradc", default=str(ROOT / "build/gradc"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--count", type=int, default=252, help="how many random cases to check")
    parser.add_argument("--write-cases", action="store_true", help="rewrite graphs/cases/attention from PyTorch")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    random.seed(0)
    if options.write_cases:
        write_cases(ROOT / "graphs/cases/attention")
        return 0

    # In f64, a mask of -1e9 does not absorb a score.
    precision = torch.float64 if options.device == "ref" else torch.float32
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(options.count):
            write_random_case(Path(scratch), number, precision)
        return subprocess.run([options.gradc, "test", scratch, "--device", options.device], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
