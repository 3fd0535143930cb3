"""gradc compiles a graph of tensors, with its gradients, and runs it on the CPU or on Vulkan."""

from _gradc_launcher import name_the_package as _name_the_package

try:
    from ._native import version as __version__
except ImportError as _error:
    raise ImportError(_name_the_package(str(_error))) from None

from . import ops  # type: ignore[attr-defined, unused-ignore]  # The build writes it.
from ._errors import BadInput, Error, Mismatch, SystemFailure
from .capture import capture
from .findings import Findings, diff
from .graph import Graph, Value
from .session import Device, Session, TensorType, devices, load
from .text import generate

__all__ = [
    "BadInput",
    "Device",
    "Error",
    "Findings",
    "Graph",
    "Mismatch",
    "Session",
    "SystemFailure",
    "TensorType",
    "Value",
    "__version__",
    "capture",
    "devices",
    "diff",
    "generate",
    "load",
    "ops",
]
