import dataclasses
import json
import os
import struct
from pathlib import Path

import gradc
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.norm, self.relu = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.relu(self.norm(self.fc(x))) * 2
        y += x
        return self.relu(y)


def read(path):
    """By the format's own description."""
    raw = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", raw)[0]
    types = {"F32": "f4", "I64": "i8", "BOOL": "?", "BF16": "u2"}
    return {
        name: np.frombuffer(raw[start:][slice(*row["data_offsets"])], types[row["dtype"]]).reshape(row["shape"])
        for name, row in json.loads(raw[8:start]).items()
        if name != "__metadata__"
    }


def test_a_module_gives_each_value_as_it_was_and_is_left_alone(normal):
    model, x = torch.nn.Sequential(Block()), normal(8, 4)
    values = read(gradc.capture(model, {"x": x}, "values.safetensors"))
    assert list(values) == ["x", "0.fc", "0.norm", "0.relu", "0/mul", "0/add", "0.relu#2", "0", "output"]
    assert model.training and model[0].norm.num_batches_tracked == 0 and not model[0].fc._forward_hooks
    with torch.no_grad():
        assert_array_equal(values["0.norm"], model.eval()[0].norm(model[0].fc(torch.tensor(x))))
    assert_array_equal(values["0/add"], values["0/mul"] + x)
    assert "0/add" not in read(gradc.capture(model, {"x": x}, "values.safetensors", functions=False))


def test_gradients(normal):
    model, x = Block().eval(), torch.tensor(normal(8, 4), requires_grad=True)
    values = read(gradc.capture(model, {"x": x}, "values.safetensors", loss=lambda y: y.square().sum()))
    assert model.fc.weight.grad is None and x.grad is None
    model(x).square().sum().backward()
    assert_allclose(values["grad.fc.weight"], model.fc.weight.grad, rtol=1e-6)
    assert_allclose(values["grad.x"], x.grad, rtol=1e-6)
    assert_allclose(values["grad.fc"].sum(0), model.fc.bias.grad, rtol=1e-5)
    with pytest.raises(ValueError, match="scalar"):
        gradc.capture(model, {"x": x}, "values.safetensors", grad=True)


def test_further_results_and_bf16(normal):
    model = torch.nn.ModuleDict({"rnn": torch.nn.LSTM(4, 2)}).bfloat16()
    model.forward = lambda x: {"states": model["rnn"](x)[0]}
    values = read(gradc.capture(model, {"x": torch.tensor(normal(3, 4)).bfloat16()}, "v.safetensors", functions=False))
    assert list(values) == ["x", "rnn", "rnn:1:0", "rnn:1:1", "output:states"]
    assert_array_equal(values["rnn"][-1:], values["rnn:1:0"])


def test_values_with_no_storage_are_passed_over(normal):
    model, x = torch.nn.Module(), normal(2, 4)
    model.forward = torch.vmap(torch.sin)
    assert_allclose(read(gradc.capture(model, {"x": x}, "values.safetensors"))["output"], np.sin(x), rtol=1e-6)


def test_onnx_from_a_file_with_external_data_or_a_session(normal):
    x, w = normal(2, 4), normal(4, 400)
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]>g (float[2, 4] x) => (float[2, 400] y) { h = MatMul(x, w) y = Relu(h) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    Path("sub").mkdir()
    onnx.save(model, "sub/net.onnx", save_as_external_data=True, location="weights")
    for source in ("sub/net.onnx", onnxruntime.InferenceSession("sub/net.onnx")):
        values = read(gradc.capture(source, {"x": x}, "values.safetensors"))
        assert list(values) == ["x", "h", "y"]
        assert_allclose(values["h"], x @ w, atol=1e-5)
        assert_allclose(gradc.load("sub/net.onnx", "cpu")(x=x)["y"], values["y"], atol=1e-5)
    with pytest.raises(FileExistsError, match="the model"):
        gradc.capture("sub/net.onnx", {"x": x}, "sub/net.onnx", overwrite=True)


def test_other_files_are_kept(normal):
    Path("model.safetensors").write_text("weights")
    with pytest.raises(FileExistsError, match="overwrite"):
        gradc.capture(Block(), {"x": normal(2, 4)}, "model.safetensors")
    with pytest.raises(RuntimeError):
        gradc.capture(Block(), {"x": normal(2, 5)}, "model.safetensors", overwrite=True)
    assert [path.read_text() for path in Path().iterdir()] == ["weights"]


def test_a_link_and_a_pipe_stay_what_they_are(normal):
    os.symlink("elsewhere/values.safetensors", "link")
    gradc.capture(Block(), {"x": normal(2, 4)}, "link")
    os.mkfifo("pipe")
    with pytest.raises(FileExistsError, match="a pipe"):
        gradc.capture(Block(), {"x": normal(2, 4)}, "pipe", overwrite=True)
    assert Path("link").is_symlink() and "output" in read("link") and Path("pipe").is_fifo()


def test_training_mode_leaves_the_running_statistics(normal):
    model = Block()
    values = read(gradc.capture(model, {"x": normal(8, 4)}, "values.safetensors", train=True, loss=torch.sum))
    assert_allclose(values["norm"].mean(0), 0, atol=1e-6)
    assert model.norm.num_batches_tracked == 0 and not model.norm.running_mean.any()


def test_a_dataclass_of_results(normal):
    model = torch.nn.Module()
    model.forward = dataclasses.make_dataclass("Result", ["logits"])
    assert "output:logits" in read(gradc.capture(model, {"logits": normal(2)}, "values.safetensors"))


def test_onnx_values_of_types_that_numpy_lacks():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]>g (float[2] x, bfloat16[2] b) => (float[2] y) {
            half = Cast<to=16>(x) eighth = Cast<to=17>(x) nibbles = Cast<to=22>(x) list = SequenceConstruct(x)
            y = Cast<to=1>(b)
        }"""
    )
    inputs = {"x": np.array([1, 2], ">f4"), "b": torch.tensor([3, 4]).bfloat16()}
    values = read(gradc.capture(model, inputs, "values.safetensors"))
    assert {name: value.tolist() for name, value in values.items()} == {
        "x": [1, 2],
        "b": [0x4040, 0x4080],
        "half": [0x3F80, 0x4000],
        "y": [3, 4],
    }
