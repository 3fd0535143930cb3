"""A small classifier with dropout and batch norm, its data, and readers and writers for tensor files."""

import array
import json
import random
import struct

from harness import CommandTest

DEVICES = ("cpu", "vulkan")

CLASSIFIER = {
    "dims": {"batch": 8},
    "inputs": {"x": {"shape": ["batch", 4]}, "labels": {"shape": ["batch"], "dtype": "i64"}},
    "params": {"w": {"shape": [6, 4], "xavier_uniform": 1}, "head": {"shape": [3, 6], "xavier_uniform": 1}},
    "state": {"mean": {"shape": [6], "data": 0, "next": "m"}, "var": {"shape": [6], "data": 1, "next": "v"}},
    "nodes": {
        "h": {"op": "linear", "args": ["x", "w"]},
        "n": {"op": "batch_norm", "args": ["h", "mean", "var"], "results": ["m", "v"]},
        "d": {"op": "dropout", "args": ["n"], "p": 0.2},
        "logits": {"op": "linear", "args": ["d", "head"]},
        "loss": {"op": "cross_entropy", "args": ["logits", "labels"]},
        "class": {"op": "argmax", "args": ["logits"]},
        "right": {"op": "eq", "args": ["class", "labels"]},
        "score": {"op": "cast", "args": ["right"], "dtype": "f32"},
        "accuracy": {"op": "mean", "args": ["score"]},
    },
    "outputs": ["class", "loss", "accuracy"],
    "loss": "loss",
}

# The loss is the mean of (w - x)^2, so that SGD has a closed form.
MEAN = {
    "inputs": {"x": {"shape": ["batch"]}},
    "params": {"w": {"shape": [], "data": 0}},
    "nodes": {
        "error": {"op": "sub", "args": ["w", "x"]},
        "squared": {"op": "square", "args": ["error"]},
        "loss": {"op": "mean", "args": ["squared"]},
        "average": {"op": "mean", "args": ["x"]},
    },
    "outputs": ["error", "average"],
    "loss": "loss",
}


def npy_header(code, shape):
    descr = {"f": "<f4", "q": "<i8"}[code]
    header = repr({"descr": descr, "fortran_order": False, "shape": tuple(shape)}).ljust(117) + "\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode()


class TrainingTest(CommandTest):
    ROWS = 50

    def setUp(self):
        super().setUp()
        draw = random.Random(1)
        self.labels = [draw.randrange(3) for _ in range(self.ROWS)]
        self.x = [draw.gauss(4 * (column == label), 0.5) for label in self.labels for column in range(4)]
        self.write("g.json", CLASSIFIER)
        self.write("mean.json", MEAN)
        self.data = [f"--input=x={self.npy('x.npy', self.x, (self.ROWS, 4))}"]
        self.data.append(f"--input=labels={self.npy('labels.npy', self.labels, code='q')}")

    def npy(self, name, values, shape=None, code="f"):
        header = npy_header(code, shape or (len(values),))
        (self.folder / name).write_bytes(header + array.array(code, values).tobytes())
        return name

    def bytes(self, name):
        return (self.folder / name).read_bytes()

    def saved(self, name):
        """The f32 tensors of a safetensors file, flat."""
        contents = self.bytes(name)
        (size,) = struct.unpack_from("<Q", contents)
        data = contents[8 + size :]
        return {
            key: array.array("f", data[slice(*entry["data_offsets"])]).tolist()
            for key, entry in json.loads(contents[8 : 8 + size]).items()
            if entry.get("dtype") == "F32"
        }

    def train(self, graph, *args, device="cpu", **options):
        """Returns each epoch's line."""
        done = self.gradc("train", graph, f"--device={device}", "--threads=1", "--json", *args, **options)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def error(self, graph, *args, status=2, **options):
        return self.train(graph, *args, status=status, **options)[-1]["error"]
