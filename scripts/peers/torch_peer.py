"""One call of a workload in each of PyTorch's modes, and its time."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch_graph import Graph, forward, result_name

Call = Callable[[], dict[str, Tensor]]

MODES = {"cpu": ["eager", "compile"], "cuda": ["graph", "compile"]}


def make_call(graph: Graph, leaves: dict[str, Tensor], device: str, mode: str, autocast: bool = False) -> Call:
    """`compile` is Inductor. On a GPU, it and `graph` are replayed as a CUDA graph."""

    def plain(*tensors: Tensor) -> Tensor:
        with torch.autocast(device, torch.float16, enabled=autocast):
            return forward(graph, dict(zip(leaves, tensors, strict=True)))

    model: Callable[..., Tensor] = plain
    if mode == "compile":
        model = torch.compile(plain, fullgraph=True, dynamic=False)
    elif [node["op"] for node in graph["nodes"].values()] == ["norm_back"]:
        model = native_norm_back(*leaves.values())
    params = {name: value for name, value in leaves.items() if value.requires_grad}

    def call() -> dict[str, Tensor]:
        result = model(*leaves.values())
        gradients = torch.autograd.grad(result, list(params.values())) if params else ()
        named = {f"grad.{name}": gradient for name, gradient in zip(params, gradients, strict=True)}
        return {result_name(graph): result.detach().contiguous(), **named}

    call()
    return as_cuda_graph(call) if device == "cuda" and mode != "eager" else call


def native_norm_back(_: Tensor, x: Tensor) -> Callable[..., Tensor]:
    """PyTorch's own kernel, which is given the statistics that its forward pass would have saved."""
    _, mean, rstd = torch.native_layer_norm(x, x.shape[-1:], None, None, 1e-5)
    backward = torch.ops.aten.native_layer_norm_backward
    return lambda dz, x: backward(dz, x, x.shape[-1:], mean, rstd, None, None, [True, False, False])[0]


def as_cuda_graph(call: Call) -> Call:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        call()
        call()
    torch.cuda.synchronize()
    recording = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording):
        results = call()

    # The recording has only the addresses of the tensors that `call` holds.
    def replay(_keeps_alive: Call = call) -> dict[str, Tensor]:
        recording.replay()
        return results

    return replay


def median_us(call: Call, device: str, seconds: float) -> float:
    """Inputs are resident, and a call ends when the device is idle."""
    warm_up = 2
    times: list[float] = []
    stop = time.perf_counter() + seconds
    while len(times) < warm_up + 6 or time.perf_counter() < stop:
        began = time.perf_counter()
        call()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times[warm_up:]) * 1e6
