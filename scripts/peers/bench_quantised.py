"""Times networks of 8-bit integers beside ONNX Runtime on the CPU, and compares their results."""

import argparse
import sys
from pathlib import Path

import onnxruntime
import quantised_networks
import report
import torch
import torch_peer
from gradc_peer import Gradc, difference

ROOT = Path(__file__).resolve().parents[2]
# A value that rounds the other way moves by a whole step, and tips others over in turn.
TOLERANCE = 0.1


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


def measure(gradc: Gradc, row: str, options: argparse.Namespace) -> report.Row:
    path = quantised_networks.write(row, options.folder)
    flags = ["--input", str(path.with_suffix(".npz"))]
    error = difference(gradc.results(path, {}, *flags), onnx_runtime_call(row, path, options.threads, True)())
    call = onnx_runtime_call(row, path, options.threads)
    turns = [
        (gradc.median_us(path, options.seconds, *flags), torch_peer.median_us(call, "cpu", options.seconds))
        for _ in range(options.rounds)
    ]
    return report.Row(row, min(ours for ours, _ in turns), min(theirs for _, theirs in turns), "ONNX Runtime", error)


def main() -> None:
    options = parse_options()
    gradc = Gradc(options.gradc, ["--device", options.device, "--threads", str(options.threads)])
    print(f"gradc's speed beside ONNX Runtime {onnxruntime.__version__} on {options.threads} threads\n")
    print(report.HEADER)
    rows = []
    for row in options.rows or quantised_networks.ROWS:
        rows.append(measure(gradc, row, options))
        print(report.table_line(rows[-1]), flush=True)
    print(report.mean_line(rows))
    if disagreeing := [row.workload for row in rows if not row.difference <= TOLERANCE]:
        sys.exit(f"gradc and ONNX Runtime disagree on {', '.join(disagreeing)}")


if __name__ == "__main__":
    main()
