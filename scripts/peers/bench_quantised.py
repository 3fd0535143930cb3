"""Times networks of 8-bit integers beside ONNX Runtime on the CPU, and compares their results."""

import argparse
import sys
from pathlib import Path

import torch  # First, since it may need a newer C++ library than the others would load.

# isort: split
import onnxruntime
import quantised_networks
import report
import torch_peer
from gradc_peer import Gradc, difference

ROOT = Path(__file__).resolve().parents[2]
# A value that rounds the other way tips others over in turn, so ONNX Runtime's own modes differ by a tenth on MiniLM.
# What must hold is that gradc is about as near to the network of floats.
MOST_ERROR = 1.2


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench-quantised", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: {' '.join(quantised_networks.ROWS)}")
    parser.add_argument("--device", default="cpu", help="gradc's")
    parser.add_argument("--threads", type=int, default=2, help="for both (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each takes; its best median counts")
    parser.add_argument("--seconds", type=float, default=0.5, help="of timing in each turn")
    parser.add_argument("--gradc", type=Path, default=ROOT / "build" / "gradc", help="the program to time")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "networks", help="keeps the networks")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(quantised_networks.ROWS):
        parser.error(f"there is no row {', '.join(sorted(unknown))}")
    return options


def onnx_runtime_call(row: str, path: Path, threads: int, is_exact: bool = False) -> torch_peer.Call:
    """Without VNNI, its usual products of u8 with i8 saturate at 16 bits."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    settings.add_session_config_entry("session.x64quantprecision", str(int(is_exact)))
    session = onnxruntime.InferenceSession(path, settings)
    inputs, name = quantised_networks.inputs_of(row), session.get_outputs()[0].name
    return lambda: {name: torch.from_numpy(session.run(None, inputs)[0])}


def measure(gradc: Gradc, row: str, options: argparse.Namespace) -> tuple[report.Row, bool]:
    """Also says whether gradc is as accurate."""
    path = quantised_networks.write(row, options.folder)
    flags = ["--input", str(path.with_suffix(".npz"))]
    got, want = gradc.results(path, {}, *flags), onnx_runtime_call(row, path, options.threads, is_exact=True)()
    in_floats = quantised_networks.write(f"{row.split(':')[0]}:floats", options.folder)
    truth = onnx_runtime_call(row, in_floats, options.threads)()
    is_accurate = difference(got, truth) <= MOST_ERROR * difference(want, truth)
    call = onnx_runtime_call(row, path, options.threads)
    turns = [
        (gradc.median_us(path, options.seconds, *flags), torch_peer.median_us(call, "cpu", options.seconds))
        for _ in range(options.rounds)
    ]
    ours, theirs = (min(times) for times in zip(*turns, strict=True))
    return report.Row(row, ours, theirs, "ONNX Runtime", difference(got, want)), is_accurate


def main() -> None:
    options = parse_options()
    gradc = Gradc(options.gradc, ["--device", options.device, "--threads", str(options.threads)])
    print(f"gradc's speed beside ONNX Runtime {onnxruntime.__version__} on {options.threads} threads\n")
    print(report.HEADER)
    rows, inaccurate = [], []
    for name in options.rows or quantised_networks.ROWS:
        row, is_accurate = measure(gradc, name, options)
        print(report.table_line(row), flush=True)
        rows.append(row)
        if not is_accurate:
            inaccurate.append(name)
    print(report.mean_line(rows))
    if inaccurate:
        sys.exit(f"gradc is further from the network of floats than ONNX Runtime is on {', '.join(inaccurate)}")


if __name__ == "__main__":
    main()
