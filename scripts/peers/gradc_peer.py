"""Runs and times gradc for a benchmark, and compares its results with a peer's."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


def use_pytorchs_cores() -> None:
    """Under OMP_PROC_BIND each of PyTorch's threads is bound to one core, and a child would inherit just the first."""
    threads = Path(f"/proc/{os.getppid()}/task").iterdir()
    os.sched_setaffinity(0, {core for thread in threads for core in os.sched_getaffinity(int(thread.name))})


@dataclass
class Gradc:
    program: Path
    flags: list[str]  # For every command.

    def output_of(self, command: str, path: Path, *more: str) -> str:
        words = [str(self.program.resolve()), command, str(path), "--json", *self.flags, *more]
        done = subprocess.run(words, capture_output=True, text=True, check=False, preexec_fn=use_pytorchs_cores)
        if done.returncode != 0:
            sys.exit(f"gradc {command} {path} failed: {done.stdout}{done.stderr}")
        return done.stdout

    def results(self, path: Path, inputs: dict[str, Tensor], *more: str) -> dict[str, Tensor]:
        with tempfile.TemporaryDirectory() as folder:
            given = []
            for index, (name, value) in enumerate(inputs.items()):
                storable = value.float() if value.dtype == torch.bfloat16 else value
                np.save(f"{folder}/{index}.npy", storable.numpy(force=True))
                given += ["--input", f"{name}={folder}/{index}.npy"]
            self.output_of("run", path, *more, *given, "--out", f"{folder}/results.npz")
            with np.load(f"{folder}/results.npz") as results:
                return {name: torch.from_numpy(results[name]) for name in results}

    def median_us(self, path: Path, seconds: float, *more: str) -> float:
        time.sleep(0.05)  # Lets the peer's threads stop spinning.
        return float(json.loads(self.output_of("bench", path, "--seconds", str(seconds), *more))["median_us"])


def difference(got: dict[str, Tensor], want: dict[str, Tensor]) -> float:
    """The largest root mean square of a tensor's error, over that of the tensor."""

    def size(value: Tensor) -> float:
        return float(value.float().square().mean().sqrt().nan_to_num(float("inf")))

    # A gradient that is truly zero, as that of a key's bias is, holds nothing but rounding.
    floor = 1e-2 * max((size(value) for name, value in want.items() if name.startswith("grad.")), default=0.0)
    return max(
        size(got[name].to(value.device).float() - value) / max(size(value), floor, 1e-30)
        for name, value in want.items()
    )
