"""Times gradc beside PyTorch's best mode, checks that their results agree, and prints the table."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import report
import torch
import torch_peer
from torch import Tensor
from torch_graph import Graph, make_leaves

ROOT = Path(__file__).resolve().parents[2]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("graphs", nargs="*", type=Path, help="default: the device's workloads in graphs/workloads")
    parser.add_argument("--device", default="cpu", help="cpu, or vulkan[:N] to be compared with CUDA")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="for both (default: %(default)s)")
    parser.add_argument("--modes", help="PyTorch's, out of eager,graph,compile (default: all that suit the device)")
    parser.add_argument("--matmul-precision", choices=["f32", "f16"], default="f32", help="f16 is autocast in PyTorch")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each takes; its best median counts")
    parser.add_argument("--seconds", type=float, default=0.5, help="of timing in each turn")
    parser.add_argument("--gradc", type=Path, default=ROOT / "build" / "gradc", help="the program to time")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the ratios")
    options = parser.parse_args()
    options.peer_device = "cpu" if options.device == "cpu" else "cuda"
    options.modes = options.modes.split(",") if options.modes else torch_peer.MODES[options.peer_device]
    folders = [ROOT / "graphs" / "workloads" / name for name in ("both", "cpu" if options.device == "cpu" else "gpu")]
    options.graphs = options.graphs or [path for folder in folders for path in sorted(folder.glob("*.json"))]
    if not options.gradc.is_file():
        parser.error(f"{options.gradc} does not exist: build it with scripts/demo")
    if options.peer_device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device to compare Vulkan with")
    return options


def use_pytorchs_cores() -> None:
    """Under OMP_PROC_BIND each of PyTorch's threads is bound to one core, and a child would inherit just the first."""
    threads = Path(f"/proc/{os.getppid()}/task").iterdir()
    os.sched_setaffinity(0, {core for thread in threads for core in os.sched_getaffinity(int(thread.name))})


def gradc(command: str, path: Path, graph: Graph, options: argparse.Namespace, *more: str) -> str:
    flags = ["--device", options.device, "--threads", str(options.threads), "--json"]
    flags += ["--matmul-precision", options.matmul_precision, *(["--grad"] if "loss" in graph else [])]
    words = [options.gradc.resolve(), command, path, *flags, *more]
    done = subprocess.run(words, capture_output=True, text=True, check=False, preexec_fn=use_pytorchs_cores)  # noqa: PLW1509
    if done.returncode != 0:
        sys.exit(f"gradc {command} {path} failed: {done.stdout}{done.stderr}")
    return done.stdout


def run_gradc(path: Path, graph: Graph, leaves: dict[str, Tensor], options: argparse.Namespace) -> dict[str, Tensor]:
    with tempfile.TemporaryDirectory() as folder:
        inputs = []
        for index, (name, value) in enumerate(leaves.items()):
            np.save(
                f"{folder}/{index}.npy", (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
            )
            inputs += ["--input", f"{name}={folder}/{index}.npy"]
        gradc("run", path, graph, options, *inputs, "--out", f"{folder}/results.npz")
        with np.load(f"{folder}/results.npz") as results:
            return {name: torch.from_numpy(results[name]).to(options.peer_device) for name in results}


def difference(got: dict[str, Tensor], want: dict[str, Tensor]) -> float:
    """The largest root mean square of a tensor's error, over that of the tensor."""

    def size(value: Tensor) -> float:
        return float(value.float().square().mean().sqrt().nan_to_num(float("inf")))

    # A gradient that is truly zero, as that of a key's bias is, holds nothing but rounding.
    floor = 1e-2 * max((size(value) for name, value in want.items() if name.startswith("grad.")), default=0.0)
    return max(size(got[name].float() - value) / max(size(value), floor, 1e-30) for name, value in want.items())


def measure(path: Path, options: argparse.Namespace) -> tuple[report.Row, bool]:
    """Also says whether the results agree."""
    graph = json.loads(path.read_text())
    device, autocast = options.peer_device, options.matmul_precision == "f16"
    leaves = make_leaves(graph, device)
    torch.compiler.reset()
    calls = {mode: torch_peer.make_call(graph, leaves, device, mode, autocast) for mode in options.modes}
    # Autocast rounds more than gradc does, so it would be a poor judge.
    judge = torch_peer.make_call(graph, leaves, device, "eager") if autocast else calls[options.modes[0]]
    error = difference(run_gradc(path, graph, leaves, options), judge())
    # Loose enough for a ReLU that flips within rounding. `gradc diff` is the strict test.
    tolerance = 3e-2 if autocast or any(value.element_size() == 2 for value in leaves.values()) else 2e-3

    ours, theirs = [], []
    for _ in range(options.rounds):
        time.sleep(0.05)  # Lets PyTorch's threads stop spinning.
        ours.append(json.loads(gradc("bench", path, graph, options, "--seconds", str(options.seconds)))["median_us"])
        theirs += [(torch_peer.median_us(call, device, options.seconds), mode) for mode, call in calls.items()]
    return report.Row(path.stem, min(ours), *min(theirs), error), error <= tolerance


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    place = f"{options.threads} threads" if options.peer_device == "cpu" else torch.cuda.get_device_name()
    title = f"gradc's speed beside PyTorch {torch.__version__.split('+')[0]} on {place}"
    print(f"{title}\n\n{report.HEADER}")
    rows, disagreeing = [], []
    for path in options.graphs:
        row, agrees = measure(path, options)
        print(report.table_line(row), flush=True)
        rows.append(row)
        if not agrees:
            disagreeing.append(row.workload)
    print(report.mean_line(rows))
    if options.chart:
        options.chart.write_text(report.chart(rows, title), encoding="utf-8")
    if disagreeing:
        sys.exit(f"gradc and PyTorch disagree on {', '.join(disagreeing)}")


if __name__ == "__main__":
    main()
