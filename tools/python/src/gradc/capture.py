"""Dumps every layer of a PyTorch module or an ONNX Runtime session, for `gradc diff --against`.

This file imports nothing else of gradc, so it also works alone, on a machine that has only the other runtime.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import inspect
import json
import math
import os
import struct
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MethodWrapperType
from typing import IO, Any

import numpy as np

# By the name that NumPy and PyTorch share. Values of other types are left out.
_DTYPES = {
    "bool": "BOOL",
    "uint8": "U8",
    "int8": "I8",
    "uint16": "U16",
    "int16": "I16",
    "uint32": "U32",
    "int32": "I32",
    "uint64": "U64",
    "int64": "I64",
    "float16": "F16",
    "bfloat16": "BF16",
    "float32": "F32",
    "float64": "F64",
}
_HEADER_START = b'{"__metadata__":{"written_by":"gradc.capture"'
_COPY_BYTES = 1 << 24


def capture(
    model: Any,
    inputs: Mapping[str, Any],
    path: str | os.PathLike[str],
    *,
    functions: bool = True,
    grad: bool = False,
    loss: Callable[[Any], Any] | None = None,
    train: bool = False,
    overwrite: bool = False,
) -> Path:
    """Runs `model` once, writes its inputs and each layer's output to a safetensors file, and returns the path.

    `model` is a PyTorch module, an ONNX file, an `onnx.ModelProto` or an ONNX Runtime session. An ONNX model's values
    keep their names. A module's are named as follows, in the order in which they were computed.

    - `block.relu` is the result of that submodule, `block.relu#2` is that of its second call, and `rnn:1` is a
      further result.
    - `block/add` is the result of a torch function that `block` called. `functions=False` leaves these out.
    - `output` is the model's result, or `output:KEY` where it returns a mapping or a dataclass.
    - `grad.NAME` is the gradient of a param, an input or one of the above, with `grad=True` or a `loss`.

    A module takes the inputs by keyword if `forward` has such parameters, and otherwise in their order. It runs in
    evaluation mode unless `train` is set. `loss` turns its result into the scalar to differentiate.

    An earlier capture at `path` is replaced. Any other file is replaced only with `overwrite`.
    """
    target = Path(path).resolve()  # A link stays a link.
    if not isinstance(inputs, Mapping):
        raise TypeError(f"inputs must map names to arrays, as in {{'x': array}}, and is a {type(inputs).__name__}")
    _check_target(target, model, overwrite)
    torch = sys.modules.get("torch")
    with tempfile.TemporaryFile(dir=target.parent) as spool:
        values = _Values(spool)
        if torch is not None and isinstance(model, torch.nn.Module):
            _Recorder(values, grad or loss is not None).run(model, inputs, functions, loss, train)
        elif grad or loss is not None or train:
            raise ValueError("grad, loss and train need a PyTorch module, since ONNX Runtime computes no gradients")
        else:
            _capture_onnx(model, inputs, values)
        values.write(target)
    return Path(path)


def _check_target(target: Path, model: Any, overwrite: bool) -> None:
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{target}: a capture is a regular file, and this is a folder, a pipe or a device")
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists() or target.stat().st_size == 0:
        return
    source = model if isinstance(model, (str, os.PathLike)) else getattr(model, "_model_path", None)
    if source is not None and target.samefile(source):
        raise FileExistsError(f"{target}: the capture would replace the model")
    with target.open("rb") as file:
        file.seek(8)
        if not overwrite and file.read(len(_HEADER_START)) != _HEADER_START:
            raise FileExistsError(f"{target}: this is not an earlier capture, so only overwrite=True replaces it")


@dataclasses.dataclass(frozen=True)
class _Stored:
    dtype: str
    shape: tuple[int, ...]
    item_size: int
    offset: int
    size: int


class _Values:
    """Named values, which wait on disk, so that a capture needs no more memory than the model's run."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._uses: Counter[str] = Counter()
        self.named: dict[str, _Stored] = {}

    def fresh_name(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"

    def store(self, array: np.ndarray, dtype: str) -> _Stored:
        offset = self._spool.tell()
        self._spool.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return _Stored(_DTYPES[dtype], array.shape, array.itemsize, offset, array.nbytes)

    def write(self, target: Path) -> None:
        # Wide types come first, so that every value is aligned. The header keeps the order of computing.
        laid_out = sorted(self.named.items(), key=lambda item: -item[1].item_size)
        header: dict[str, Any] = {"__metadata__": {"written_by": "gradc.capture"}, **dict.fromkeys(self.named)}
        end = 0
        for name, value in laid_out:
            header[name] = {"dtype": value.dtype, "shape": value.shape, "data_offsets": [end, end + value.size]}
            end += value.size
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            with draft.open("wb") as file:
                file.write(struct.pack("<Q", len(text)) + text)
                for _, value in laid_out:
                    self._spool.seek(value.offset)
                    for done in range(0, value.size, _COPY_BYTES):
                        file.write(self._spool.read(min(_COPY_BYTES, value.size - done)))
            draft.replace(target)


def _as_array(value: Any) -> np.ndarray:
    """A contiguous copy in the machine's byte order, which both runtimes assume."""
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def _capture_onnx(model: Any, inputs: Mapping[str, Any], values: _Values) -> None:
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers: list[Any] = ["CPUExecutionProvider"]
    if isinstance(model, onnxruntime.InferenceSession):
        # A session cannot gain outputs, so its model runs again with its providers and settings.
        for setting in ("graph_optimization_level", "intra_op_num_threads", "inter_op_num_threads"):
            setattr(options, setting, getattr(model.get_session_options(), setting))
        providers = [(name, model.get_provider_options()[name]) for name in model.get_providers()]
        model = model._model_path or model._model_bytes
    if isinstance(model, (str, os.PathLike)):
        folder = str(Path(model).absolute().parent)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        proto = onnx.load(model, load_external_data=False)
    elif isinstance(model, (bytes, onnx.ModelProto)):
        proto = onnx.load_from_string(model if isinstance(model, bytes) else model.SerializeToString())
    else:
        raise TypeError(f"expected a PyTorch module, an ONNX model or a session, and got a {type(model).__name__}")

    outputs = {output.name for output in proto.graph.output}
    names = [name for node in proto.graph.node if node.op_type != "Constant" for name in node.output if name]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, providers)
    # A plain `run` fails on a type that NumPy lacks, or passes it off as bytes.
    feeds = {name: _as_ort_value(value) for name, value in inputs.items()}
    for name, value in [*feeds.items(), *zip(names, session.run_with_ort_values(names, feeds), strict=True)]:
        if not value.has_value() or not value.is_tensor():
            continue
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type()).name
        if value.element_type() == onnx.TensorProto.BFLOAT16:
            raw = ctypes.string_at(value.data_ptr(), 2 * math.prod(value.shape()))
            values.named[name] = values.store(np.frombuffer(raw, np.int16).reshape(value.shape()), "bfloat16")
        elif dtype in _DTYPES:
            values.named[name] = values.store(value.numpy(), dtype)


def _as_ort_value(value: Any) -> Any:
    import onnx
    from onnxruntime import OrtValue

    if _dtype_name(value) != "bfloat16":
        return OrtValue.ortvalue_from_numpy(_as_array(value))
    bits = _as_array(value.view(sys.modules["torch"].int16 if hasattr(value, "detach") else np.int16))
    return OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)


class _Recorder:
    """Records one run of a PyTorch module."""

    def __init__(self, values: _Values, grad: bool) -> None:
        import torch

        self._torch = torch
        self._values = values
        self._grad = grad
        self._scopes: list[str] = []
        self._paused = False
        self._weights: set[int | None] = set()
        # The latest value, its version and its name, so that a layer's result is stored once.
        self._latest: tuple[Any, int, str] | None = None
        self._function_names: set[str] = set()

    def run(
        self, model: Any, inputs: Mapping[str, Any], functions: bool, loss: Callable[[Any], Any] | None, train: bool
    ) -> None:
        torch = self._torch
        weights = [*model.parameters(), *model.buffers()]
        self._weights = {_address(weight) for weight in weights}
        # Tensors that were made in inference mode have no version, which tells of changes in place.
        with torch.inference_mode(False), torch.set_grad_enabled(self._grad), contextlib.ExitStack() as undo:
            arguments = {name: self._as_tensor(value, weights) for name, value in inputs.items()}
            leaves = {name: param for name, param in model.named_parameters() if param.requires_grad}
            for name, value in arguments.items():
                if self._grad and torch.is_tensor(value) and value.is_floating_point():
                    leaves[name] = value.requires_grad_()
                    arguments[name] = value.clone()
                self._record(self._values.fresh_name(name), value, watch=False)
            for buffer in model.buffers() if train else []:
                # Training moves the running statistics.
                if not torch.nn.parameter.is_lazy(buffer):
                    undo.callback(buffer.data.copy_, buffer.detach().clone())
            for name, module in model.named_modules():
                undo.callback(setattr, module, "training", module.training)
                module.training = train
                if name and not isinstance(module, torch.jit.ScriptModule):
                    undo.enter_context(module.register_forward_pre_hook(self._entering(name)))
                    undo.enter_context(module.register_forward_hook(self._leave))
            positional, keywords = _split_arguments(model, arguments)
            with self._function_mode() if functions else contextlib.nullcontext():
                result = model(*positional, **keywords)
            self._record(self._values.fresh_name("output"), result)
            if self._grad:
                self._differentiate(loss(result) if loss else result, leaves)

    def _as_tensor(self, value: Any, weights: list[Any]) -> Any:
        """Returns a copy, which the module may change. What is not an array passes as it is."""
        if self._torch.is_tensor(value):
            return value.detach().clone()
        if hasattr(value, "__array__"):
            return self._torch.from_numpy(_as_array(value)).to(weights[0].device if weights else "cpu")
        return value

    def _entering(self, name: str) -> Callable[[Any, Any], None]:
        return lambda _module, _arguments: self._scopes.append(self._values.fresh_name(name))

    def _leave(self, _module: Any, _arguments: Any, result: Any) -> None:
        name = self._scopes.pop()
        if not self._paused:
            with self._pause():
                self._record(name, result)

    @contextlib.contextmanager
    def _pause(self) -> Iterator[None]:
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def _function_mode(self) -> Any:
        import torch

        call = self._call_function

        class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                return call(func, args, kwargs or {})

        return Mode()

    def _call_function(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._paused:
            return function(*args, **kwargs)
        first = args[0] if args and self._torch.is_tensor(args[0]) else None
        version = _version(first)
        result = function(*args, **kwargs)
        changed = first is not None and _version(first) != version
        # An assignment to a slice returns nothing, and dropout or `contiguous` may return their argument.
        value = first if changed and result is None else result
        tensors = [tensor for _, tensor in self._tensors(value) if changed or tensor is not first]
        if any(_address(tensor) not in self._weights for tensor in tensors):
            descriptor = getattr(function, "__self__", None) if isinstance(function, MethodWrapperType) else function
            label = getattr(descriptor, "__name__", "call").strip("_")
            name = self._values.fresh_name(f"{self._scopes[-1] if self._scopes else ''}/{label}")
            self._function_names.add(name)
            self._record(name, value)
        return result

    def _tensors(self, value: Any, suffix: str = "") -> Iterator[tuple[str, Any]]:
        if self._torch.is_tensor(value):
            if _address(value) is not None and not value.is_nested and _dtype_name(value) in _DTYPES:
                yield suffix, value
        elif isinstance(value, (Mapping, tuple, list)):
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from self._tensors(item, suffix if key == 0 and not suffix else f"{suffix}:{key}")
        elif dataclasses.is_dataclass(type(value)):
            fields = dataclasses.fields(value)
            yield from self._tensors({field.name: getattr(value, field.name, None) for field in fields}, suffix)

    def _record(self, prefix: str, value: Any, watch: bool = True) -> None:
        named = self._values.named
        for suffix, tensor in self._tensors(value):
            name = prefix + suffix if prefix + suffix not in named else self._values.fresh_name(prefix + suffix)
            if self._latest and self._latest[0] is tensor and self._latest[1] == _version(tensor):
                earlier = self._latest[2]
                named[name] = named.pop(earlier) if earlier in self._function_names else named[earlier]
            else:
                named[name] = self._store(tensor)
            self._latest = (tensor, _version(tensor), name)
            if watch and tensor.requires_grad and not tensor.is_leaf:
                tensor.register_hook(lambda gradient, name=name: self._record_gradient(name, gradient))

    def _record_gradient(self, name: str, gradient: Any) -> None:
        if gradient is not None and name in self._values.named:
            self._values.named[f"grad.{name}"] = self._store(gradient)

    def _store(self, tensor: Any) -> _Stored:
        host = tensor.detach().to_dense().cpu()
        bits = host.view(self._torch.int16) if host.dtype == self._torch.bfloat16 else host
        return self._values.store(bits.numpy(force=True), _dtype_name(tensor))

    def _differentiate(self, result: Any, leaves: dict[str, Any]) -> None:
        scalars = [tensor for _, tensor in self._tensors(result) if tensor.numel() == 1 and tensor.requires_grad]
        if len(scalars) != 1:
            raise ValueError("gradients need one scalar to differentiate: pass loss=, as in lambda y: y.sum()")
        gradients = self._torch.autograd.grad(scalars[0], list(leaves.values()), allow_unused=True)
        for name, gradient in zip(leaves, gradients, strict=True):
            if gradient is not None:
                self._values.named[f"grad.{name}"] = self._store(gradient)


def _address(tensor: Any) -> int | None:
    """That of its storage, which its views share. One that is sparse, lazy or inside `vmap` has none."""
    try:
        return int(tensor.untyped_storage().data_ptr())
    except (RuntimeError, ValueError):
        return None


def _version(tensor: Any) -> int:
    return 0 if tensor is None or _address(tensor) is None or tensor.is_inference() else int(tensor._version)


def _dtype_name(tensor: Any) -> str:
    return str(getattr(tensor, "dtype", None)).removeprefix("torch.")


def _split_arguments(module: Any, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """An export often renames the inputs, so the first ones go by position until `forward` knows a name."""
    try:
        signature = inspect.signature(module.forward)
    except ValueError:  # TorchScript's has none.
        return list(arguments.values()), {}
    items = list(arguments.items())
    first_known = next((i for i, (name, _) in enumerate(items) if name in signature.parameters), len(items))
    for count in (first_known, 0):
        positional, keywords = [value for _, value in items[:count]], dict(items[count:])
        with contextlib.suppress(TypeError):
            signature.bind(*positional, **keywords)
            return positional, keywords
    return list(arguments.values()), {}
