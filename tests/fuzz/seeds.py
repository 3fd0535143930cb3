"""Writes a small first corpus for each fuzz target, into FOLDER/TARGET."""

import gzip
import io
import json
import struct
import sys
from pathlib import Path

import numpy as np

BLOCKS = """{"dims": {"d": 2}, "inputs": {"x": {"shape": ["n", "d"], "data": [1, NaN, -0, 4.0]}}, // A comment.
"blocks": {"dense": {"args": ["x"], "dims": {"in": null, "out": 2}, "outputs": ["y"],
  "params": {"w": {"shape": ["out", "in"], "kaiming_normal": {"gain": "relu", "mode": "fan_out"}}},
  "state": {"s": {"dtype": "i64", "shape": [2], "uniform": [0, 9], "next": "y"}},
  "nodes": {"y": {"op": "linear", "args": ["x", "w", null, {"dim": "in"}], "shape": ["out"]}}},
 "pair": {"args": ["a", "b"], "outputs": ["p", "q"],
  "nodes": {"p": {"block": "dense", "args": ["a"], "dims": {"in": "d"}}, "q": {"op": "add", "args": ["p.w", "b"]}}}},
"nodes": {"h": {"block": "pair", "args": ["x", true], "repeat": 2, "results": ["c"]}}, "outputs": ["c"], "loss": "h"}"""

STEPS = """{"set": {"x": [[1, 2]], "i": [-1], "s": 3}, "grad": true, "update": {"optimizer": "sgd", "lr": 0.1}}
{"rebind": {"w": {"uniform": [0, 1]}}, "set": {"x": {"shape": [3, 2], "data": 1}}, "outputs": ["all"], "eager": true}
{"device": "ref", "release": true, "fuse": false, "reuse": false, "training": true, "matmul_precision": "f16"}"""

TABLES = [
    'Title\n\n"a ""b""",c\r\n1.5,-2\n"1,234.5",nan\n',
    "sep=;\n;x;y\n0;1,5;1.234,5\n1;TRUE;1e-400;\n",
    "# note\n1 2\n9007199254740993  \u22124\n",
    "1\t2,5\n3\t1\u202f000\n",
]


def arrays() -> list[np.ndarray]:
    grid = np.arange(6).reshape(2, 3)
    return [grid.astype(code) for code in ("<f4", ">f2", "?", "<u8")] + [grid.T, np.zeros((0, 2)), np.array(1.5)]


def npy(array: np.ndarray, version: int) -> bytes:
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, (version, 0))
    return stream.getvalue()


def npz(compressed: bool) -> bytes:
    stream = io.BytesIO()
    (np.savez_compressed if compressed else np.savez)(stream, *arrays()[:2])
    return stream.getvalue()


def safetensors() -> bytes:
    header = {
        "__metadata__": {"a": "b"},
        "x": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]},
        "y": {"dtype": "U64", "shape": [], "data_offsets": [4, 12]},
    }
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(12)


def main(folder: Path) -> None:
    cases = Path(__file__).parents[2] / "graphs" / "cases"
    idx = b"\0\0\x0b\x02" + struct.pack(">2I2h", 1, 2, 3, -4)
    corpora = {
        "steps": [STEPS.encode()],
        "graph": [BLOCKS.encode(), BLOCKS.encode("utf-16")]
        + [path.read_bytes() for path in sorted(cases.rglob("*.json")) if path.stat().st_size < 2000],
        "npy": [npy(array, 1 + index % 3) for index, array in enumerate(arrays())],
        "npz": [npz(False), npz(True)],
        "safetensors": [safetensors()],
        "csv": [table.encode() for table in TABLES] + [TABLES[0].encode("utf-16")],
        "idx": [idx, gzip.compress(idx)],
    }
    for target, files in corpora.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for index, contents in enumerate(files):
            (folder / target / f"seed-{index}").write_bytes(contents)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
