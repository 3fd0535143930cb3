"""Holds gradc's reading of GGUF files to the `gguf` package: random bytes of each type must give the same bits."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType

BLOCKS = "F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4".split()  # noqa: SIM905
PLAIN = {"F32": np.float32, "F64": np.float64, "I8": np.int8, "I16": np.int16, "I32": np.int32, "I64": np.int64}
ROWS, COLUMNS = 64, 512
GRAPH = '{"params": {"w": {"file": "w.gguf"}}, "nodes": {"y": "cast(w, dtype=%s)"}, "outputs": ["y"]}'


def write(path: Path, kind: Any, data: Any) -> None:
    writer = gguf.GGUFWriter(path, "none")
    writer.add_custom_alignment(64)
    writer.add_array("words", ["one", "two"])
    writer.add_tensor("before", np.zeros(3, np.float32))
    writer.add_tensor("w", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def holds(gradc: Path, device: str, kind: Any, folder: Path) -> bool:
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    data = np.random.default_rng(kind.value).integers(0, 256, (ROWS, COLUMNS // elements * size), dtype=np.uint8)
    write(folder / "w.gguf", kind, data)
    (folder / "graph.json").write_text(GRAPH % (kind.name.lower() if kind.name in PLAIN else "f32"))
    command = [str(gradc), "run", "graph.json", "--device", device, "--out", "y.npy"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if kind.name not in BLOCKS and kind.name not in PLAIN:
        return done.returncode == 2 and f"its type {kind.name} is not supported" in done.stderr
    if done.returncode != 0:
        print(done.stderr, end="")
        return False
    with np.errstate(all="ignore"):  # Random scales include infinities and NaN.
        want = data.view(PLAIN[kind.name]) if kind.name in PLAIN else gguf.dequantize(data, kind)
    return bool(np.array_equal(np.load(folder / "y.npy"), want, equal_nan=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gradc", type=Path, default=Path(__file__).parents[2] / "build" / "gradc")
    parser.add_argument("--device", action="append", help="may be given again (default: ref and cpu)")
    options = parser.parse_args()
    agrees = True
    for device in options.device or ["ref", "cpu"]:
        with tempfile.TemporaryDirectory() as scratch:
            wrong = [kind.name for kind in Type if not holds(options.gradc.resolve(), device, kind, Path(scratch))]
        print(f"{device}: {len(Type) - len(wrong)} of {len(Type)} types are read or refused as they should be", *wrong)
        agrees &= not wrong
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
