"""Whole networks with seeded weights, so that nothing is downloaded.

A row is NAME:BATCH, with `:f16` for half-precision weights or `:grad` for a loss and its gradients. NAME is a model
of torchvision's, or bert, llama or whisper.
"""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_peer import Call, as_cuda_graph

GPU_ROWS = """resnet50:1 resnet50:32 resnet50:32:f16 resnet50:16:grad mobilenet_v3_large:32 efficientnet_b0:32:f16
    convnext_tiny:16:f16 vit_b_16:16 vit_b_16:16:f16 bert:1:f16 bert:16:f16 bert:8:grad whisper:4:f16 llama:4:f16"""
CPU_ROWS = """resnet50:1 resnet50:2:grad mobilenet_v3_large:1 efficientnet_b0:1 convnext_tiny:1 vit_b_16:1 bert:1
    bert:1:grad whisper:1 llama:1"""
SMALL_LLAMA = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 12,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 32000,
}


class FirstResult(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: torch.nn.Module, **options: bool) -> None:
        super().__init__()
        self.model, self.options = model, options

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x, **self.options)[0]


def transformer(name: str, batch: int) -> tuple[torch.nn.Module, Tensor]:
    import transformers as hf

    if name == "whisper":
        return FirstResult(hf.WhisperModel(hf.WhisperConfig()).encoder), torch.randn(batch, 80, 3000)
    tokens = torch.randint(5, 30000, (batch, 128))
    if name == "bert":
        return FirstResult(hf.BertModel(hf.BertConfig(), add_pooling_layer=False)), tokens
    return FirstResult(hf.LlamaForCausalLM(hf.LlamaConfig(**SMALL_LLAMA)), use_cache=False), tokens


def vision_model(name: str, batch: int) -> tuple[torch.nn.Module, Tensor]:
    import torchvision

    model = torchvision.models.get_model(name)
    # Fresh statistics and zeroed heads would make the activations vanish or blow up.
    with torch.no_grad():
        norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
        for layer in norms:
            layer.momentum = 1.0
        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear) and not layer.weight.any():
                layer.weight.normal_(0, 0.02)
        if norms:
            model.train()(torch.randn(4, 3, 224, 224))
    return model, torch.randn(batch, 3, 224, 224)


@dataclass
class Network:
    row: str

    @property
    def is_half(self) -> bool:
        return self.row.endswith(":f16")

    @property
    def has_gradients(self) -> bool:
        return self.row.endswith(":grad")

    def build(self) -> tuple[torch.nn.Module, Tensor]:
        """The same model and input every time."""
        name, batch = self.row.split(":")[:2]
        torch.manual_seed(0)
        model, x = (transformer if name in ("bert", "llama", "whisper") else vision_model)(name, int(batch))
        if self.is_half:
            model, x = model.half(), x.half() if x.is_floating_point() else x
        return model.eval(), x

    def export(self, model: torch.nn.Module, x: Tensor, folder: Path, gradc: Path) -> Path:
        """Writes the input as x.npy, and returns the file for gradc to run. It keeps what an earlier run wrote."""
        onnx, graph = folder / "model.onnx", folder / "graph.json"
        if not (folder / "x.npy").exists():
            folder.mkdir(parents=True, exist_ok=True)
            torch.onnx.export(model, (x,), onnx, input_names=["x"], output_names=["y"], dynamo=True, verbose=False)
            np.save(folder / "x.npy", x.numpy())
        if not self.has_gradients:
            return onnx
        subprocess.run([gradc, "import", onnx, "--out", graph, "--overwrite"], check=True, capture_output=True)
        imported = json.loads(graph.read_text())
        imported["nodes"] |= {"squares": {"op": "square", "args": ["y"]}, "loss": {"op": "mean", "args": ["squares"]}}
        graph.write_text(json.dumps(imported | {"loss": "loss"}))
        return graph

    def pytorch_call(self, model: torch.nn.Module, x: Tensor, device: str, mode: str) -> Call:
        """As torch_peer.make_call. Half-precision images get the layout that cuDNN is fastest with."""
        model, x = model.to(device), x.to(device)
        if self.is_half and x.ndim == 4:
            model, x = model.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
        params = list(model.parameters())
        forward = torch.compile(model) if mode == "compile" else model

        def call() -> dict[str, Tensor]:
            with torch.set_grad_enabled(self.has_gradients):
                y = forward(x)
            if self.has_gradients:
                torch.autograd.grad(y.square().mean(), params)
            return {"y": y.detach()}

        call()
        return as_cuda_graph(call) if device == "cuda" and mode != "eager" else call


def onnx_runtime_call(path: Path, x: Tensor, threads: int) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda: {"y": torch.from_numpy(session.run(None, {"x": x.numpy()})[0])}
