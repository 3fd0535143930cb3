"""Holds gradc decode to a greedy loop in ONNX Runtime, which gives the model a past that grows."""

import json
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

DTYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(int32)": np.int32,
    "tensor(int64)": np.int64,
    "tensor(bool)": np.bool_,
}


def runtime_logits(model: Path, prompt: Sequence[int], then: Sequence[int], dims: dict[str, int]) -> list[Any]:
    """The logits after the prompt, and after each token that follows it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    ports = {port.name: port for port in session.get_inputs()}
    pasts = {
        name: np.zeros([1] + [size if isinstance(size, int) else dims.get(size, 0) for size in port.shape[1:]])
        for name, port in ports.items()
        if name.startswith("past")
    }
    presents = [re.sub("^past(_key_values)?", "present", name) for name in pasts]
    rows, length = [], 0
    for tokens in (prompt, *([token] for token in then)):
        feed = pasts | {
            "input_ids": [tokens],
            "attention_mask": np.ones((1, length + len(tokens))),
            "position_ids": [range(length, length + len(tokens))],
            "use_cache_branch": [length > 0],
        }
        given: dict[str, Any] = {name: np.asarray(feed[name], DTYPES[port.type]) for name, port in ports.items()}
        logits, *longer = session.run(["logits", *presents], given)
        pasts, length = dict(zip(pasts, longer, strict=True)), length + len(tokens)
        rows.append(logits[0, -1].astype(np.float64))
    return rows


def decode(gradc: Path, model: Path, prompt: Sequence[int], count: int, *flags: str) -> tuple[Any, str]:
    """Its line of JSON, and what it wrote to standard error."""
    command = [str(gradc), "decode", str(model), "--tokens", ",".join(map(str, prompt)), "--count", str(count)]
    done = subprocess.run([*command, "--json", *flags], capture_output=True, text=True)
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


def worst_shortfall(model: Path, prompt: Sequence[int], tokens: Sequence[int], dims: dict[str, int]) -> float:
    """How far a token's logit falls below ONNX Runtime's best, as a share of their range. 0 if all are its own."""
    rows = runtime_logits(model, prompt, tokens[:-1], dims)
    return max(float((row.max() - row[token]) / np.ptp(row)) for row, token in zip(rows, tokens, strict=True))
