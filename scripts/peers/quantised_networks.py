"""Networks of 8-bit integers, as ONNX Runtime's quantiser writes them.

A row is NAME:FORM. `resnet50` has seeded weights. `minilm` is all-MiniLM-L6-v2 on 128 tokens, from Hugging Face.
"""

import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

Inputs = dict[str, NDArray[Any]]

STATIC_FORMS = {
    "qdq": {"quant_format": QuantFormat.QDQ},
    "qdq-u8": {"quant_format": QuantFormat.QDQ, "activation_type": QuantType.QUInt8},
    "qdq-u8-channels": {"quant_format": QuantFormat.QDQ, "activation_type": QuantType.QUInt8, "per_channel": True},
    "qoperator": {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
}
DYNAMIC_FORMS = {"int8": QuantType.QInt8, "uint8": QuantType.QUInt8}
ROWS = [f"minilm:{form}" for form in ("published", *DYNAMIC_FORMS)] + [f"resnet50:{form}" for form in STATIC_FORMS]


class ResNet50:
    """With its norms folded into the convolutions, as an exporter leaves it."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def weight(self, spread: float, *shape: int) -> str:
        values = spread * self.random.standard_normal(shape, np.float32)
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return str(self.weights[-1].name)

    def conv(self, x: str, channels: int, filters: int, size: int = 1, stride: int = 1, gain: float = 2) -> str:
        w = self.weight((gain / channels) ** 0.5 / size, filters, channels, size, size)
        sliding = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.node("Conv", x, w, self.weight(0.1, filters), **sliding)

    def block(self, x: str, channels: int, width: int, stride: int) -> str:
        y = self.node("Relu", self.conv(x, channels, width))
        y = self.node("Relu", self.conv(y, width, width, 3, stride))
        y = self.conv(y, width, 4 * width, gain=0.2)
        shortcut = x if channels == 4 * width else self.conv(x, channels, 4 * width, stride=stride, gain=1)
        return self.node("Relu", self.node("Add", y, shortcut))

    def model(self) -> onnx.ModelProto:
        x = self.node("Relu", self.conv("x", 3, 64, 7, 2))
        x, channels = self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
        for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
            for index in range(blocks):
                x, channels = self.block(x, channels, width, 2 if index == 0 and width > 64 else 1), 4 * width
        x = self.node("Flatten", self.node("GlobalAveragePool", x))
        y = self.node("Gemm", x, self.weight(0.02, 1000, channels), self.weight(0.1, 1000), transB=1)
        ports = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, 224, 224])]
        results = [helper.make_tensor_value_info(y, TensorProto.FLOAT, [1, 1000])]
        graph = helper.make_graph(self.nodes, "resnet50", ports, results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


class OneBatch(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Inputs) -> None:
        self.batches = iter([inputs])

    def get_next(self) -> Inputs | None:
        return next(self.batches, None)


def inputs_of(row: str) -> Inputs:
    random = np.random.default_rng(1)
    if row.startswith("resnet50"):
        return {"x": random.standard_normal((1, 3, 224, 224), np.float32)}
    tokens = random.integers(1000, 30000, (1, 128))
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}


def minilm_file(name: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def write(row: str, folder: Path) -> Path:
    """Returns the model's file, with its inputs beside it as a .npz. It keeps what an earlier run wrote."""
    name, form = row.split(":")
    path = folder / f"{name}-{form}.onnx"
    if path.with_suffix(".npz").exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    if form == "floats":
        onnx.save(ResNet50().model() if name == "resnet50" else onnx.load(minilm_file("model")), path)
    elif name == "resnet50":
        quantization.quantize_static(ResNet50().model(), path, OneBatch(inputs_of(row)), **STATIC_FORMS[form])
    elif form == "published":
        shutil.copyfile(minilm_file("model_quantized"), path)
    else:
        quantization.quantize_dynamic(onnx.load(minilm_file("model")), path, weight_type=DYNAMIC_FORMS[form])
    np.savez(path.with_suffix(".npz"), allow_pickle=False, **inputs_of(row))
    return path
