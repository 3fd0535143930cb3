"""Loading a model, and calling it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self, TypedDict, Unpack

from numpy.typing import NDArray

from . import _native
from ._errors import BadInput
from .graph import Graph

FilePath = str | os.PathLike[str]
Results = dict[str, NDArray[Any]]


class Device(NamedTuple):
    id: str
    name: str
    software: bool


class TensorType(NamedTuple):
    dtype: str
    shape: tuple[int | str, ...]


class StepKeys(TypedDict, total=False):
    device: str
    resume: FilePath | None
    release: bool
    outputs: Sequence[str]
    grad: bool
    training: bool
    eager: bool
    fuse: bool
    reuse: bool
    matmul_precision: Literal["f32", "f16", "int8"]
    update: dict[str, Any] | None
    loss: str
    advance: bool
    feed: dict[str, str]
    out: FilePath | None
    save: FilePath | None
    checkpoint: FilePath | None


def devices() -> list[Device]:
    """The CPU, the reference, and every Vulkan device."""
    return [Device(**row) for row in _native.devices()]


def open_model(model: FilePath | Graph) -> _native.Model:
    if isinstance(model, Graph):
        return model.build()
    if not isinstance(model, (str, os.PathLike)):
        raise TypeError(f"expected the path of a model or a gradc.Graph, not {type(model).__name__}")
    return _native.Model.read(model)


def load(
    model: FilePath | Graph,
    device: str | None = None,
    *,
    params: FilePath | Sequence[FilePath] | None = None,
    partial_params: bool = False,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    loss: str | None = None,
    matmul_precision: Literal["f32", "f16", "int8"] = "f32",
    memory: float | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> Session:
    """Opens a graph file, an ONNX or GGUF model, or a `Graph`. The keywords are the flags of `gradc run`.

    `device` is "cpu", "vulkan", "vulkan:N" or "ref". By default it is a hardware GPU if there is one, or else the CPU.
    """
    settings = {
        "device": device,
        "params": params,
        "partial_params": partial_params,
        "dims": dict(dims) if dims else None,
        "seed": seed,
        "loss": loss,
        "matmul_precision": matmul_precision,
        "memory": memory,
        "threads": threads,
        "overwrite": overwrite,
    }
    return Session(_native.Session(open_model(model), settings))


def _named_values(values: Mapping[str, Any] | None) -> dict[str, Any]:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise TypeError(f"values go by name, as in session(x=array), and this is a bare {type(values).__name__}")
    return dict(values)


class Session:
    """A loaded model. Inputs, params, optimizer state and recordings carry over from call to call.

    Values are copied as they go in, and results belong to the caller. Threads may share a session, and take turns.
    """

    def __init__(self, native: _native.Session) -> None:
        """Use `gradc.load` to make one."""
        self._native = native
        self._description = native.describe()

    def __call__(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Results:
        """Runs the model, and gives its outputs. Names that are not identifiers go in a mapping."""
        if values is not None:
            given = _named_values(values)
            if twice := given.keys() & named.keys():
                raise BadInput(f"{min(twice)!r} is given twice")
            named.update(given)
        return self._native.call(named, {}, {})

    def step(
        self,
        set: Mapping[str, Any] | None = None,
        *,
        rebind: Mapping[str, Any] | None = None,
        **keys: Unpack[StepKeys],
    ) -> Results:
        """Makes one call with the keys of a step, and gives its outputs, and its gradients as "grad.NAME".

        A key that is None is left out. A step that fails changes nothing.
        """
        if "expect" in keys:
            raise BadInput("only `gradc test` checks `expect`: assert on the results")
        given = {key: value for key, value in keys.items() if value is not None}
        return self._native.call(_named_values(set), _named_values(rebind), given)

    def read(self, name: str) -> NDArray[Any]:
        """A copy of the current value of an input, a param or a state."""
        return self._native.read(name)

    def _tensors(self, role: str) -> dict[str, TensorType]:
        rows = self._description["tensors"]
        return {row["name"]: TensorType(row["dtype"], tuple(row["shape"])) for row in rows if row["role"] == role}

    @property
    def inputs(self) -> dict[str, TensorType]:
        return self._tensors("input")

    @property
    def params(self) -> dict[str, TensorType]:
        return self._tensors("param")

    @property
    def state(self) -> dict[str, TensorType]:
        return self._tensors("state")

    @property
    def outputs(self) -> list[str]:
        return list(self._description["outputs"])

    @property
    def device(self) -> str:
        return str(self._native.status()["device"])

    @property
    def dims(self) -> dict[str, int]:
        """The current size of each named dimension that has one."""
        return dict(self._native.status()["dims"])

    @property
    def stats(self) -> dict[str, int]:
        """The launches, transfers and memory of the latest call."""
        return dict(self._native.status()["stats"])

    @property
    def skipped(self) -> bool:
        """Whether `skip_non_finite` cancelled the latest call's update. Such a call gives no results."""
        return bool(self._native.status()["skipped"])

    def close(self) -> None:
        """Frees the device's memory now, and not when the session is collected. Earlier results stay valid."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<gradc.Session: {', '.join(self.inputs)} -> {', '.join(self.outputs)}>"
