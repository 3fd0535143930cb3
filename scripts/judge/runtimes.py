"""Runs a model on ONNX Runtime and on gradc."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import numpy_helper

from .draft import Draft
from .dtypes import BF16, FLOATS, GRADC_NAMES, Array, numpy_type
from .packing import Package
from .replay import Results

REFUSED = 2
TIME_LIMIT = 300
DTYPES = {name: dtype for dtype, name in GRADC_NAMES.items()}


class NoAnswer(Exception):
    """ONNX Runtime has no kernel for the model, or rejects it."""


class Refusal(Exception):
    pass


class Crash(Exception):
    pass


def run_onnx_runtime(draft: Draft, package: Package) -> Results:
    if any(value.dtype == BF16 for value in draft.outputs + [x for x in draft.leaves if x.name in package.feeds]):
        raise NoAnswer("bf16 cannot pass through its Python interface")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    names = [y.name for y in draft.outputs]
    try:
        model = package.model.SerializeToString()
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
        return dict(zip(names, session.run(names, package.feeds), strict=True))
    except Exception as error:  # Its errors share no narrower base.
        raise NoAnswer(str(error)) from error


def array_of(result: dict[str, Any]) -> Array:
    dtype = DTYPES[result["dtype"]]
    data = np.array(result["data"], np.float64 if dtype in FLOATS else np.int64)
    return data.astype(numpy_type(dtype)).reshape(result["shape"])


def write_model(package: Package, folder: Path) -> dict[str, Path]:
    """In the layout of ONNX's tests. Returns each input's file."""
    (folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(package.model.SerializeToString())
    files = {name: folder / f"test_data_set_0/input_{i}.pb" for i, name in enumerate(package.feeds)}
    for name, file in files.items():
        file.write_bytes(numpy_helper.from_array(package.feeds[name], name).SerializeToString())
    return files


@dataclass
class Gradc:
    program: Path
    device: str

    def call(self, *arguments: str | Path) -> str:
        try:
            done = subprocess.run([self.program, *arguments], capture_output=True, text=True, timeout=TIME_LIMIT)
        except subprocess.TimeoutExpired as error:
            raise Crash(f"no answer in {TIME_LIMIT} s") from error
        message = " ".join((done.stderr or done.stdout).split())
        if done.returncode == REFUSED:
            raise Refusal(message)
        if done.returncode != 0:
            raise Crash(f"exit status {done.returncode}: {message}")
        return done.stdout

    def import_with_loss(self, folder: Path, loss: str) -> Path:
        """An ONNX file cannot name a loss."""
        graph = folder / "graph.json"
        self.call("import", folder / "model.onnx", "--out", graph)
        graph.write_text(json.dumps(json.loads(graph.read_text()) | {"loss": loss}))
        return graph

    def run(self, draft: Draft, package: Package, folder: Path) -> Results:
        inputs = [f"--input={name}={file}" for name, file in write_model(package, folder).items()]
        graph = [self.import_with_loss(folder, draft.loss.name), "--grad"] if draft.loss else [folder / "model.onnx"]
        reply = json.loads(self.call("run", *graph, *inputs, f"--device={self.device}", "--threads=1", "--json"))
        results = reply["outputs"] | {f"grad.{name}": result for name, result in reply.get("gradients", {}).items()}
        return {name: array_of(result) for name, result in results.items()}
