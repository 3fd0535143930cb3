"""Writes each fuzz target's first corpus into FOLDER/TARGET, and its dictionary to FOLDER/TARGET.dict.

usage: seeds.py GRADC FOLDER
"""

import gzip
import io
import json
import re
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "tests/onnx"), str(ROOT / "tests/cli")]

import gguf_files  # noqa: E402
import protos  # noqa: E402

ONNX_TESTS = Path("/usr/share/libonnx-testdata/data")
LARGEST = 2000  # In bytes. A short input runs faster, and a change to it more often matters.

BLOCKS = """{"dims": {"d": 2}, "inputs": {"x": {"shape": ["n", "d"], "data": [1, NaN, -0, 4.0]}}, // A comment.
"blocks": {"dense": {"args": ["x"], "dims": {"in": null, "out": 2}, "outputs": ["y"],
  "params": {"w": {"shape": ["out", "in"], "kaiming_normal": {"gain": "relu", "mode": "fan_out"}}},
  "state": {"s": {"dtype": "i64", "shape": [2], "uniform": [0, 9], "next": "y"}},
  "nodes": {"y": {"op": "linear", "args": ["x", "w", null, {"dim": "in"}], "shape": ["out"]}}},
 "pair": {"args": ["a", "b"], "outputs": ["p", "q"],
  "nodes": {"p": {"block": "dense", "args": ["a"], "dims": {"in": "d"}}, "q": {"op": "add", "args": ["p.w", "b"]}}}},
"nodes": {"h": {"block": "pair", "args": ["x", true], "repeat": 2, "results": ["c"]}}, "outputs": ["c"], "loss": "h"}"""

EXPRESSIONS = [
    "tanh(x @ w + [1, 2, 3]) ** -0.5 >= 1e-3 / (n * d)",
    "concat([x, `x`], axis=-1) % 2 // sum(x, axes=[0, 1], keepdims=true)",
    "cell(cast(take(x, i), dtype='f32'), x=x, k=d, results=[again])",
    "scan(sum(x, axes=0), x, body=cell, reverse=true)",
    "while(x, body=cell, with=[x], max_steps=4 * n)",
    "if(sum(x) > 0, x, x, then=cell, else=cell)",
    "(4 * d - n) // 2 ** n",
]

STEPS = [
    {"set": {"x": [[1, 2]], "i": [-1], "s": 3}, "grad": True, "update": {"optimizer": "sgd", "lr": 0.1}},
    {"rebind": {"w": {"uniform": [0, 1]}}, "set": {"x": {"shape": [3, 2], "data": 1}}, "outputs": ["all"]},
    {"loss": "loss", "grad": True, "advance": False, "feed": {"x": "y"}, "out": "o.npz", "save": "p.npz"},
    {"update": {"optimizer": "adam"}, "checkpoint": "c"},
    {"resume": "c", "checkpoint": "c"},
    {"device": "ref", "release": True, "fuse": False, "reuse": False, "training": True, "matmul_precision": "f16"},
    {"set": {"i": {"dtype": "i64", "data": [7]}, "w": {"xavier_normal": 1}}, "eager": True, "device": "cpu"},
    {"update": {"optimizer": "adamw", "betas": [0.9, 0.99], "amsgrad": True, "clip_norm": 1, "freeze": ["v*"]}},
    {"update": {"optimizer": "rmsprop", "centered": True, "momentum": 0.5, "loss_scale": 8, "skip_non_finite": True}},
    {"update": {"optimizer": "adagrad", "accumulate": "add", "weight": 2, "clip_value": 1, "lr_decay": 0.1}},
]

TABLES = [
    'Title\n\n"a ""b""",c\r\n1.5,-2\n"1,234.5",nan\n',
    "sep=;\n;x;y\n0;1,5;1.234,5\n1;TRUE;1e-400;\n",
    "# note\n1 2\n9007199254740993  \u22124\n",
    "1\t2,5\n3\t1\u202f000\n",
    '# name,x,pet,y\n"a,\nb",1.5,cat,\n,,,\n#2,NA,"d""g",3\n',
    '"x" "y"\n"r1" 1 2\n',
    "pet\ncat\n\n#1\n",
]

MAGIC = [b"\x1f\x8b\x08", b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b"\xff" * 4, b"\xff" * 7 + b"\x7f"]
NUMBERS = [b"4294967296", b"1099511627776", b"9223372036854775807", b"-1", b"1e308", b"NaN", b"-Infinity"]


def npy(descr: str, shape: tuple[int, ...], size: int, fortran: bool = False, version: int = 1) -> bytes:
    header = repr({"descr": descr, "fortran_order": fortran, "shape": shape}).encode() + b"\n"
    length = len(header).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + length + header + bytes(range(size))


ARRAYS = [
    npy("<f4", (2, 3), 24),
    npy(">f2", (2, 3), 12, fortran=True, version=2),
    npy("|b1", (2, 1, 2), 4, fortran=True, version=3),
    npy("<u8", (1,), 8),
    npy("<i8", (0, 2), 0),
    npy("float64", (), 8),
]


def npz(method: int) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        archive.comment = b"note"
        for index, array in enumerate(ARRAYS[:2]):
            archive.writestr(f"{index}.npy", array)
    return stream.getvalue()


def safetensors(dtype: str, size: int) -> bytes:
    header = {
        "__metadata__": {"a": "b"},
        "x": {"dtype": dtype, "shape": [1, 2], "data_offsets": [0, size]},
        "y": {"dtype": "U64", "shape": [], "data_offsets": [size, size + 8]},
    }
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(range(size + 8))


def onnx_structures() -> list[bytes]:
    """What ONNX's own test models lack: functions, branches, external data and the patterns that are recognised."""
    node, scalar = protos.node, protos.scalar
    inputs = [protos.port("x", ["batch", 2]), protos.port("c", [], protos.BOOL)]
    body = [scalar("k", 2), node("Mul", "a k", "m"), node("LeakyRelu", "m", "b", alpha=protos.Reference("slope"))]
    leak = protos.function("local.Leak", "a", "b", body, slope=0.5)
    branch = protos.graph([node("local.Leak", "w", "out", slope=0.1)], outputs="out", stored=[protos.noise("w", [2])])
    norm = [node("ReduceMean", "x", "m", axes=[-1]), node("Sub", "x m", "d"), node("Mul", "d d", "s")]
    norm += [node("ReduceMean", "s", "v", axes=[-1]), scalar("e", 1e-5), node("Add", "v e", "a")]
    norm += [node("Sqrt", "a", "r"), node("Div", "d r", "n"), node("Mul", "n w", "y")]
    attention = [node("Transpose", "x", "k", perm=[1, 0]), node("MatMul", "x k", "s"), node("Add", "s w", "m")]
    attention += [node("Softmax", "m", "p"), node("MatMul", "p x", "y")]
    weights = [protos.external("w", [2], location="weights.bin", offset=4, length=8)]
    return [
        protos.model([node("If", "c", "y", then_branch=branch, else_branch=branch)], inputs, functions=[leak]),
        protos.model(norm, inputs, stored=weights, opset=13),
        protos.model(attention, inputs, stored=weights, producer="pytorch"),
        protos.message((1, 2), (2, protos.FLOAT16), (5, 0x3C00, 0xC000)),
    ]


def gguf_seeds() -> list[bytes]:
    """A block of each type, and the metadata of each architecture."""
    stored = gguf_files.Stored
    keys = {"general.alignment": 8, "lists": [[1.5], [2.5]], "words": ["a"], "truth": True, "split.count": 1}
    files = [gguf_files.encode(keys, {"w": stored([1, 256], kind, bytes(range(256)) * 2)}, 3, 8) for kind in range(44)]
    for architecture in gguf_files.ARCHITECTURES:
        keys, tensors = gguf_files.tiny_model(architecture)
        names = ["token_embd.weight", "blk.0.attn_qkv.weight", "rope_freqs.weight"]
        keys |= {f"{architecture}.rope.scaling.type": "yarn", f"{architecture}.rope.scaling.factor": 4.0}
        files.append(gguf_files.encode(keys, dict.fromkeys(names, tensors["output_norm.weight"])))
    return files


def small_files(folder: Path, pattern: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted(folder.rglob(pattern)) if path.stat().st_size < LARGEST]


def written_by(gradc: str, *args: str | Path) -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([gradc, *args], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return small_files(Path(folder), "*.*")


def corpora(gradc: str) -> dict[str, list[bytes]]:
    idx = b"\0\0\x0b\x02" + struct.pack(">2I2h", 1, 2, 3, -4)
    lines = [json.dumps(step).encode() for step in STEPS]
    random_graphs = written_by(gradc, "fuzz", "--write-only", "--count=500", "--ops=2", "--largest=24")
    own_npz = written_by(gradc, "run", ROOT / "graphs/linear_regression.json", "--device=ref", "--out=out.npz")
    return {
        "onnx": small_files(ONNX_TESTS, "model.onnx") + onnx_structures(),
        "graph": [BLOCKS.encode(), BLOCKS.encode("utf-16"), *small_files(ROOT / "graphs", "*.json"), *random_graphs],
        "expression": [text.encode() for text in EXPRESSIONS],
        "steps": [*lines, b"\n".join(lines[:3]), b"\n".join(lines[3:])],
        "npy": [*ARRAYS, gzip.compress(ARRAYS[0])],
        "npz": [npz(zipfile.ZIP_STORED), npz(zipfile.ZIP_DEFLATED), *own_npz],
        "safetensors": [safetensors("BF16", 4), safetensors("BOOL", 2), safetensors("F64", 16)],
        "gguf": gguf_seeds(),
        "csv": [table.encode() for table in TABLES] + [TABLES[0].encode("utf-16")],
        "idx": [idx, gzip.compress(idx), gzip.compress(idx[:5]) + gzip.compress(idx[5:])],
    }


def words_in(*patterns: str) -> list[bytes]:
    """The short string literals of these source files, which are the names that they look for."""
    text = b"".join(path.read_bytes() for pattern in patterns for path in (ROOT / "lib").glob(pattern))
    return re.findall(rb'"([\w#/?!=.-]{1,32})"', text)


def dictionaries() -> dict[str, list[bytes]]:
    dtypes = words_in("tensor/dtype.cpp")
    syntax = [b"/*", b"*/", b"//", b"\\u0000", b"\\ud800", b"null", b"true", *NUMBERS]
    return {
        "onnx": words_in("onnx/*/*.cpp"),
        "graph": words_in("model/graph_*.cpp", "model/block*.cpp", "model/tensor_spec.cpp", "ops/*.cpp")
        + dtypes
        + syntax,
        "expression": words_in("model/expressions.cpp", "ops/*.cpp") + dtypes + NUMBERS,
        "steps": words_in("runtime/call.cpp", "optim/update.cpp", "model/tensor_spec.cpp") + dtypes + syntax,
        "npy": words_in("tensor_io/npy.cpp") + NUMBERS,
        "npz": [b"PK\1\2", b"PK\3\4", b"PK\5\6", b"PK\6\6", b"PK\6\7", *words_in("tensor_io/format.cpp")],
        "safetensors": words_in("tensor_io/safetensors.cpp") + [dtype.upper() for dtype in dtypes] + syntax,
        "gguf": words_in("tensor_io/gguf.cpp") + [b"\0\0\0\0\0\1\0\0", b"\0\0\xc0\x7f"],
        "csv": words_in("tensor_io/csv*.cpp") + [mark.encode() for mark in "\u2212\u00a0\u202f\u2019"] + NUMBERS,
        "idx": [bytes([0, 0, kind]) for kind in range(8, 15)],
    }


def main(gradc: str, folder: Path) -> None:
    for target, files in corpora(gradc).items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for index, contents in enumerate(files):
            (folder / target / f"seed-{index}").write_bytes(contents)
    for target, words in dictionaries().items():
        lines = ['"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in sorted({*words, *MAGIC})]
        (folder / f"{target}.dict").write_text("".join(lines))


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()), Path(sys.argv[2]))
