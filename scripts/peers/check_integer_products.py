"""Checks random products of 8-bit integers against ONNX Runtime.

Its own kernels for them may saturate, so it computes each in f32 after DequantizeLinear. Sums stay below 2^24 and
scales are powers of two, so that is exact, and results must agree bit for bit.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
Array = NDArray[Any]


class Case:
    """One product, as operators on integers or between QDQ pairs."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.inputs: dict[str, Array] = {}
        self.stored: dict[str, Array] = {}
        self.form = self.pick("integer", "linear", "qdq")
        self.op = self.pick("MatMul", "Conv")
        self.attributes: dict[str, Any] = {}
        a_shape, b_shape = self.convolution() if self.op == "Conv" else self.matrices()
        self.axis = 0 if self.op == "Conv" else len(b_shape) - 1
        self.operand("a", a_shape, (), stored=0.15)
        self.operand("b", b_shape, self.pick((), (b_shape[self.axis],)), stored=0.8)
        self.stored |= {"y_scale": np.array(2.0 ** self.pick(-3, -1), np.float32)}
        self.stored |= {"y_zero": self.levels((), self.pick(np.uint8, np.int8))}

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def size(self, most: int) -> int:
        size = int(self.random.integers(1, most + 1))
        return int(self.pick(size, size, -(-size // 16) * 16, 1 + size % 7))

    def matrices(self) -> tuple[list[int], list[int]]:
        batch, depth = self.pick([], [], [3], [2, 3]), self.size(self.pick(200, 1200))
        return [*batch, self.size(160), depth], [*self.pick([], [], batch), depth, self.size(300)]

    def convolution(self) -> tuple[list[int], list[int]]:
        rank, groups = self.pick(1, 2, 2, 2), self.pick(1, 1, 1, 2, 12)
        channels, filters = (1, 1) if groups > 2 and self.pick(True, False) else (self.size(40), self.size(80))
        kernel = [self.pick(1, 2, 3, 3) for _ in range(rank)]
        self.attributes = {
            "group": groups,
            "strides": [self.pick(1, 1, 2) for _ in kernel],
            "dilations": [self.pick(1, 1, 2) for _ in kernel],
            "pads": [self.pick(0, 1, 1, 2) for _ in 2 * kernel],
        }
        image = [4 + self.size(12) for _ in kernel]
        return [self.pick(1, 2), groups * channels, *image], [groups * filters, channels, *kernel]

    def levels(self, shape: Any, dtype: Any) -> Array:
        """Over the whole range, or as trained weights are, where few pairs could saturate."""
        low = np.iinfo(dtype).min
        spread = self.pick(None, 24, 36)
        drawn = self.random.normal(128, spread, shape) if spread else self.random.uniform(-20, 275, shape)
        return np.array(np.clip(drawn, 0, 255).round() + low, dtype)

    def operand(self, name: str, shape: list[int], lines: tuple[int, ...], stored: float) -> None:
        dtype = self.pick(np.uint8, np.int8)
        middle = np.full(lines, np.iinfo(dtype).min + 128, dtype)
        (self.stored if self.random.random() < stored else self.inputs)[name] = self.levels(shape, dtype)
        self.pick(self.stored, self.stored, self.inputs)[f"{name}_zero"] = self.pick(middle, self.levels(lines, dtype))
        exponents = self.random.integers(-6, -4, lines) * (self.form != "integer")
        self.stored[f"{name}_scale"] = np.array(2.0**exponents, np.float32)

    def model(self, nodes: list[onnx.NodeProto]) -> bytes:
        type_of = helper.np_dtype_to_tensor_dtype
        ports = [helper.make_tensor_value_info(name, type_of(x.dtype), x.shape) for name, x in self.inputs.items()]
        stored = [numpy_helper.from_array(x, name) for name, x in self.stored.items()]
        graph = helper.make_graph(nodes, "product", ports, [helper.make_empty_tensor_value_info("y")], stored)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        return bytes(model.SerializeToString())

    def in_floats(self, absolute: bool = False) -> bytes:
        """With `absolute`, it gives the sums of the terms' sizes."""
        nodes = []
        for name in "ab":
            nodes.append(helper.make_node("DequantizeLinear", with_levels(name), [f"{name}0"], axis=self.axis))
            nodes.append(helper.make_node("Abs" if absolute else "Identity", [f"{name}0"], [f"{name}1"]))
        nodes.append(helper.make_node(self.op, ["a1", "b1"], ["sums"], **self.attributes))
        if absolute or self.form == "integer":
            to = TensorProto.FLOAT if absolute else TensorProto.INT32
            return self.model([*nodes, helper.make_node("Cast", ["sums"], ["y"], to=to)])
        return self.model([*nodes, helper.make_node("QuantizeLinear", ["sums", "y_scale", "y_zero"], ["y"])])

    def as_tested(self) -> bytes:
        if self.form == "qdq":
            return self.in_floats()
        if self.form == "integer":
            op, inputs = f"{self.op}Integer", ["a", "b", "a_zero", "b_zero"]
        else:
            op, inputs = f"QLinear{self.op}", [*with_levels("a"), *with_levels("b"), "y_scale", "y_zero"]
        return self.model([helper.make_node(op, inputs, ["y"], **self.attributes)])

    def expected(self) -> Array | None:
        """Nothing if f32 might round."""
        step = self.stored["a_scale"].min() * self.stored["b_scale"].min()
        if run_peer(self.in_floats(absolute=True), self.inputs).max() >= step * 2**24:
            return None
        return run_peer(self.in_floats(), self.inputs)


def with_levels(name: str) -> list[str]:
    return [name, f"{name}_scale", f"{name}_zero"]


def run_peer(model: bytes, inputs: dict[str, Array]) -> Array:
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    return np.asarray(onnxruntime.InferenceSession(model, settings).run(None, inputs)[0])


def find_fault(case: Case, want: Array, command: list[str], folder: Path) -> str | None:
    (folder / "model.onnx").write_bytes(case.as_tested())
    words = [*command, str(folder / "model.onnx"), "--out", str(folder / "y.npz")]
    for name, value in case.inputs.items():
        np.save(folder / f"{name}.npy", value)
        words += ["--input", f"{name}={folder / name}.npy"]
    (folder / "y.npz").unlink(missing_ok=True)
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        return f"status {done.returncode}: {done.stderr.strip()}"
    with np.load(folder / "y.npz") as results:
        got = results["y"]
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{got.shape} in place of {want.dtype}{want.shape}"
    return None if np.array_equal(got, want) else f"{np.sum(got != want)} of {want.size} results differ"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/check-integer-products", description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--limits", help="as for gradc")
    parser.add_argument("--count", type=int, default=300, help="of cases (default: %(default)s)")
    parser.add_argument("--first", type=int, default=0, help="the first case's seed")
    parser.add_argument("--gradc", type=Path, default=ROOT / "build" / "gradc", help="the program to check")
    options = parser.parse_args()
    command = [str(options.gradc), "run", "--device", options.device, "--poison"]
    command += ["--limits", options.limits] if options.limits else []
    checked = faults = 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.first, options.first + options.count):
            case = Case(seed)
            if (want := case.expected()) is None:
                continue
            checked += 1
            if fault := find_fault(case, want, command, Path(folder)):
                faults += 1
                shapes = [(case.inputs | case.stored)[name].shape for name in "ab"]
                print(f"seed {seed}, {case.form} {case.op} of {shapes}: {fault}", flush=True)
    print(f"{checked - faults} of {checked} products agree with ONNX Runtime")
    sys.exit(1 if faults or not checked else 0)


if __name__ == "__main__":
    main()
