"""`gradc diff`, with its findings as an object."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from _gradc_launcher import PROGRAM

from . import _native
from ._errors import SystemFailure, error_of
from .capture import capture
from .graph import Graph
from .session import FilePath

_SHOWN_OF_FAULT = ("device", "pass", "detail", "against", "nodes", "cause", "explanation")
_SHOWN_NODES = 5


class Record(dict[str, Any]):
    """A JSON object, whose keys are also attributes."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"there is no {key!r}, but there are {', '.join(self)}") from None


class Findings(Record):
    """What `gradc diff --json` prints. It is true if the diff passed, and as text it says what went wrong."""

    passed: bool
    fault: Record | None
    matched: int
    unmatched: list[str]
    ranking: list[Record]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = ["PASS" if self.passed else "FAIL"]
        if fault := self.get("fault"):
            lines[0] += f" at node {fault.get('node')!r} ({fault.get('op')})"
            lines += [f"  {key}: {fault[key]}" for key in _SHOWN_OF_FAULT if fault.get(key)]
        if "matched" in self:
            lines.append(f"{self.matched} values matched, and {len(self.unmatched)} did not")
        for row in self.get("ranking", [])[:_SHOWN_NODES]:
            errors = f"own error {row.own_error:.2g}, total error {row.total_error:.2g}"
            lines.append(f"  {row.node} against {row.against}: {errors}")
        return "\n".join([*lines, *self.get("notes", [])])


def diff(
    model: FilePath | Graph,
    against: Any = None,
    inputs: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    **flags: Any,
) -> Findings:
    """Holds `model` to another runtime's values, node by node, and names the first one that goes wrong.

    `against` is a capture, another model, a mapping of arrays, or a PyTorch module or ONNX Runtime session to capture
    on `inputs`. With none, two devices are compared. Other keywords are flags of `gradc diff`, such as `device`,
    `grad`, `rtol`, `report` or `fuse=False`. A difference is a finding. A diff that cannot be made raises an exception.
    """
    with tempfile.TemporaryDirectory(prefix="gradc-") as name:
        folder = Path(name)
        if against is not None:
            flags["against"] = _other_side(against, inputs, flags, folder)
        words = [word for key, value in flags.items() for word in _words(key, value)]
        words += [f"--dim={dimension}={size}" for dimension, size in (dims or {}).items()]
        if inputs and (against is None or isinstance(against, (str, os.PathLike, Graph, Mapping))):
            _native.write_arrays(folder / "inputs.safetensors", dict(inputs))
            words += _words("input", folder / "inputs.safetensors")
        command = [PROGRAM, "diff", "--json", *words, "--", _as_file(model, folder / "model.json")]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if not done.stdout:
        raise SystemFailure(f"gradc diff ended with the status {done.returncode}: {done.stderr.strip()}")
    reply = json.loads(done.stdout.splitlines()[-1], object_hook=Record)
    if "error" in reply and "passed" not in reply:
        raise error_of(reply.error, done.returncode)
    return Findings(reply)


def _other_side(against: Any, inputs: Mapping[str, Any] | None, flags: Mapping[str, Any], folder: Path) -> str:
    if isinstance(against, (str, os.PathLike, Graph)):
        return _as_file(against, folder / "against.json")
    values = folder / "against.safetensors"
    if isinstance(against, Mapping):
        _native.write_arrays(values, dict(against))
    elif inputs is None:
        raise TypeError(f"to run a {type(against).__name__}, diff needs its inputs, as in {{'x': array}}")
    else:
        capture(against, inputs, values, grad=bool(flags.get("grad")), train=bool(flags.get("training")))
    return str(values)


def _as_file(model: FilePath | Graph, place: Path) -> str:
    if not isinstance(model, Graph):
        return os.fspath(model)
    model.save(place)
    return str(place)


def _words(key: str, value: Any) -> list[str]:
    flag = "--" + key.replace("_", "-")
    if key in ("fuse", "reuse"):  # On by default, and spelt as a step's keys are.
        return ["--no-" + key] if value is False else []
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, (list, tuple)):
        return [f"{flag}={','.join(value)}"] if key == "devices" else [f"{flag}={item}" for item in value]
    return [f"{flag}={value}"]
