"""Times gradc decode beside ONNX Runtime on the CPU, on a seeded decoder whose products are MatMulNBits.

The decoder has SmolLM2-135M's sizes, 4-bit weights, and the operators that ONNX Runtime's model builder writes. ONNX
Runtime shares one buffer between each past and its present, as its own generation loop does.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
LAYERS, WIDTH, INNER, HEADS, KEY_HEADS, DEPTH, VOCABULARY, CONTEXT, BLOCK = 30, 576, 1536, 9, 3, 64, 49152, 2048, 32
PASTS = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
ACCURACY_LEVELS = {"f32": 0, "int8": 4}  # By gradc's --matmul-precision.
TURNS = 3  # Each program's best counts, since a busy machine only ever adds time.


class Decoder:
    def __init__(self, accuracy_level: int) -> None:
        self.graph = helper.make_graph([], "decoder", [], [])
        self.draws = np.random.default_rng(0)
        self.accuracy_level = accuracy_level

    def stored(self, values: Any) -> str:
        name = f"w{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def op(self, op: str, *inputs: str, more: tuple[str, ...] = (), **attributes: Any) -> str:
        domain, _, op = op.rpartition(".")
        name = f"v{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op, inputs, [name, *more], domain=domain, **attributes))
        return name

    def blocks(self, rows: int, depth: int, *shape: int) -> list[str]:
        """Codes from 1 to 15, which have no bias, and their scales."""
        codes = self.draws.integers(1, 16, (2, rows, depth // 2), np.uint8)
        scales = self.draws.uniform(0.1, 0.4, (rows, depth // BLOCK)) / depth**0.5
        return [self.stored((codes[0] | codes[1] << 4).reshape(rows, *shape)), self.stored(scales.astype(np.float32))]

    def product(self, x: str, depth: int, rows: int) -> str:
        settings: dict[str, Any] = {
            "K": depth,
            "N": rows,
            "bits": 4,
            "block_size": BLOCK,
            "accuracy_level": self.accuracy_level,
        }
        return self.op("com.microsoft.MatMulNBits", x, *self.blocks(rows, depth, -1, BLOCK // 2), **settings)

    def norm(self, stream: str, update: str) -> tuple[str, str]:
        """The sum, and its norm."""
        total, gain = f"sum{len(self.graph.node)}", self.stored(np.ones(WIDTH, np.float32))
        return total, self.op(
            "com.microsoft.SkipSimplifiedLayerNormalization", stream, update, gain, more=("", "", total)
        )

    def model(self) -> onnx.ModelProto:
        one = self.stored([1])
        used = self.op("ReduceSum", "attention_mask", one)
        total = self.op("Gather", self.op("Shape", "attention_mask"), self.stored(1))
        lengths = [self.op("Cast", x, to=TensorProto.INT32) for x in (self.op("Sub", used, one), total)]
        angles = np.outer(np.arange(CONTEXT), 1e5 ** (-np.arange(0, DEPTH, 2) / DEPTH)).astype(np.float32)
        tables = [self.stored(np.cos(angles)), self.stored(np.sin(angles))]
        codes, scales = self.blocks(VOCABULARY, WIDTH, -1)
        stream = self.op("com.microsoft.GatherBlockQuantized", codes, "input_ids", scales, block_size=BLOCK)
        x = self.op("SimplifiedLayerNormalization", stream, self.stored(np.ones(WIDTH, np.float32)), stash_type=1)
        for parts in zip(PASTS[::2], PASTS[1::2], strict=True):
            inputs = [self.product(x, WIDTH, (HEADS + 2 * KEY_HEADS) * DEPTH), "", ""]
            inputs += [*(f"past_key_values.{part}" for part in parts), *lengths, *tables]
            settings = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": 1}
            presents = tuple(f"present.{part}" for part in parts)
            attended = self.op("com.microsoft.GroupQueryAttention", *inputs, more=presents, **settings)
            stream, x = self.norm(stream, self.product(attended, HEADS * DEPTH, WIDTH))
            gate = self.product(x, WIDTH, INNER)
            active = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), self.product(x, WIDTH, INNER))
            stream, x = self.norm(stream, self.product(active, INNER, WIDTH))
        self.product(x, WIDTH, VOCABULARY)
        self.graph.node[-1].output[0] = "logits"

        port, real = helper.make_tensor_value_info, TensorProto.FLOAT
        self.graph.input.append(port("input_ids", TensorProto.INT64, ["batch", "sequence"]))
        self.graph.input.append(port("attention_mask", TensorProto.INT64, ["batch", "total"]))
        self.graph.input.extend(port(f"past_key_values.{x}", real, ["batch", KEY_HEADS, "past", DEPTH]) for x in PASTS)
        self.graph.output.append(port("logits", real, ["batch", "sequence", VOCABULARY]))
        self.graph.output.extend(port(f"present.{x}", real, ["batch", KEY_HEADS, "total", DEPTH]) for x in PASTS)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=10)


def peer_decode(path: Path, options: argparse.Namespace) -> tuple[list[int], float]:
    """The new tokens, and the rate of all but the first."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = options.threads, 3
    session = onnxruntime.InferenceSession(path, settings)
    binding = session.io_binding()
    caches = [np.zeros((1, KEY_HEADS, options.count + 1, DEPTH), np.float32) for _ in PASTS]
    binding.bind_output("logits")
    for part, cache in zip(PASTS, caches, strict=True):
        shared = onnxruntime.OrtValue.ortvalue_from_numpy(cache)
        binding.bind_ortvalue_input(f"past_key_values.{part}", shared)
        binding.bind_ortvalue_output(f"present.{part}", shared)
    tokens, times = [1], []
    for _ in range(options.count):
        binding.bind_cpu_input("input_ids", np.array([tokens[-1:]]))
        binding.bind_cpu_input("attention_mask", np.ones((1, len(tokens)), np.int64))
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append(time.perf_counter() - start)
        tokens.append(int(binding.get_outputs()[0].numpy().argmax()))
    return tokens[1:], len(times[1:]) / sum(times[1:])


def own_decode(path: Path, precision: str, options: argparse.Namespace) -> tuple[list[int], float]:
    command = [options.gradc, "decode", path, "--tokens=1", f"--count={options.count}", "--device=cpu", "--json"]
    command += [f"--threads={options.threads}", f"--matmul-precision={precision}"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return report["tokens"], report["tokens_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-n-bits", description=__doc__)
    parser.add_argument("--gradc", type=Path, default=ROOT / "build" / "gradc")
    parser.add_argument("--threads", type=int, default=2, help="for both (default: %(default)s)")
    parser.add_argument("--count", type=int, default=128, metavar="TOKENS")
    parser.add_argument("--only", choices=list(ACCURACY_LEVELS), help="the precision of the activations")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "decoder.onnx"
        for precision in [options.only] if options.only else ACCURACY_LEVELS:
            onnx.save(Decoder(ACCURACY_LEVELS[precision]).model(), path)
            turns = [(own_decode(path, precision, options), peer_decode(path, options)) for _ in range(TURNS)]
            ours, theirs = (max(rate for _, rate in each) for each in zip(*turns, strict=True))
            same = sum(a == b for a, b in zip(turns[0][0][0], turns[0][1][0], strict=True))
            print(
                f"{precision}: {ours:.1f} tokens/s, ONNX Runtime {theirs:.1f}, speed {ours / theirs:.2f}x; "
                f"{same} of {options.count} tokens are the same",
                flush=True,
            )


if __name__ == "__main__":
    main()
