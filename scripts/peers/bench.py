"""Times gradc beside a peer's best mode, checks that their results agree, and prints the table."""

import argparse
import json
import sys
from pathlib import Path

import networks
import op_sweep
import report
import torch
import torch_peer
from gradc_peer import Gradc, difference
from torch_graph import make_leaves

ROOT = Path(__file__).resolve().parents[2]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("graphs", nargs="*", type=Path, default=[], help="default: those in graphs/workloads")
    what.add_argument("--networks", nargs="*", metavar="ROW", help="whole networks, such as resnet50:32:f16")
    what.add_argument("--ops", nargs="*", metavar="OP", help="single ops beside eager PyTorch; lists the slow ones")
    parser.add_argument("--device", default="cpu", help="cpu, or vulkan[:N] to be compared with CUDA")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="for both (default: %(default)s)")
    parser.add_argument("--modes", help="PyTorch's, out of eager,graph,compile (default: all that suit the device)")
    parser.add_argument("--matmul-precision", choices=["f32", "f16"], default="f32", help="f16 is autocast in PyTorch")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each takes; its best median counts")
    parser.add_argument("--seconds", type=float, default=0.5, help="of timing in each turn")
    parser.add_argument("--gradc", type=Path, default=ROOT / "build" / "gradc", help="the program to time")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "networks", help="keeps exported networks")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the ratios")
    options = parser.parse_args()
    on_cpu = options.device == "cpu"
    options.peer_device = "cpu" if on_cpu else "cuda"
    usual_modes = ["eager"] if on_cpu and options.networks is not None else torch_peer.MODES[options.peer_device]
    options.modes = options.modes.split(",") if options.modes else usual_modes
    folders = [ROOT / "graphs" / "workloads" / name for name in ("both", "cpu" if on_cpu else "gpu")]
    options.graphs = options.graphs or [path for folder in folders for path in sorted(folder.glob("*.json"))]
    if options.networks == []:
        options.networks = (networks.CPU_ROWS if on_cpu else networks.GPU_ROWS).split()
    if unknown := set(options.ops or []) - {case.op for case in op_sweep.ALL_CASES}:
        parser.error(f"the sweep has no case for {', '.join(sorted(unknown))}")
    if options.matmul_precision == "f16" and (options.networks or options.ops is not None):
        parser.error("--matmul-precision is for graphs: networks and ops have f16 rows of their own")
    if not options.gradc.is_file():
        parser.error(f"{options.gradc} does not exist: build it with scripts/demo")
    if not on_cpu and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device to compare Vulkan with")
    return options


def take_turns(
    gradc: Gradc, path: Path, flags: list[str], calls: dict[str, torch_peer.Call], options: argparse.Namespace
) -> tuple[float, float, str]:
    """gradc's best time, and the peer's with its mode."""
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(gradc.median_us(path, options.seconds, *flags))
        theirs += [
            (torch_peer.median_us(call, options.peer_device, options.seconds), mode) for mode, call in calls.items()
        ]
    return min(ours), *min(theirs)


def measure_graph(gradc: Gradc, path: Path, options: argparse.Namespace) -> tuple[report.Row, bool]:
    """Also says whether the results agree."""
    graph = json.loads(path.read_text())
    device, autocast = options.peer_device, options.matmul_precision == "f16"
    leaves = make_leaves(graph, device)
    calls = {mode: torch_peer.make_call(graph, leaves, device, mode, autocast) for mode in options.modes}
    # Autocast rounds more than gradc does, so it would be a poor judge.
    judge = torch_peer.make_call(graph, leaves, device, "eager") if autocast else calls[options.modes[0]]
    flags = ["--grad"] if "loss" in graph else []
    error = difference(gradc.results(path, leaves, *flags), judge())
    # Loose enough for a ReLU that flips within rounding. `gradc diff` is the strict test.
    tolerance = 3e-2 if autocast or any(value.element_size() == 2 for value in leaves.values()) else 2e-3
    return report.Row(path.stem, *take_turns(gradc, path, flags, calls, options), error), error <= tolerance


def measure_network(gradc: Gradc, row: str, options: argparse.Namespace) -> tuple[report.Row, bool]:
    network = networks.Network(row)
    folder = options.folder / row.replace(":", "-")
    model, x = network.build()
    path = network.export(model, x, folder, gradc.program)
    flags = ["--input", f"x={folder / 'x.npy'}", *(["--grad"] if network.has_gradients else [])]
    if options.peer_device == "cpu" and not network.has_gradients:
        calls = {"ONNX Runtime": networks.onnx_runtime_call(path, x, options.threads)}
    else:
        calls = {mode: network.pytorch_call(model, x, options.peer_device, mode) for mode in options.modes}
    # The exporter folds and renames weights, so gradients cannot be matched by name. `gradc diff` checks those.
    error = difference(gradc.results(path, {}, *flags), {"y": next(iter(calls.values()))()["y"]})
    return report.Row(row, *take_turns(gradc, path, flags, calls, options), error), error <= (
        5e-2 if network.is_half else 2e-3
    )


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    flags = ["--device", options.device, "--threads", str(options.threads)]
    gradc = Gradc(options.gradc, [*flags, "--matmul-precision", options.matmul_precision])
    on_cpu = options.peer_device == "cpu"
    peer = f"PyTorch {torch.__version__.split('+')[0]}" + (" and ONNX Runtime" if on_cpu and options.networks else "")
    title = f"gradc's speed beside {peer} on {f'{options.threads} threads' if on_cpu else torch.cuda.get_device_name()}"
    print(f"{title}\n")
    if options.ops is not None:
        op_sweep.run(gradc, options.ops, options.peer_device)
        return

    print(report.HEADER)
    rows, disagreeing = [], []
    for each in options.networks or options.graphs:
        torch.compiler.reset()
        row, agrees = (measure_network if options.networks else measure_graph)(gradc, each, options)
        print(report.table_line(row), flush=True)
        rows.append(row)
        if not agrees:
            disagreeing.append(row.workload)
    print(report.mean_line(rows))
    if halves := [row for row in rows if row.workload.endswith(":f16")]:
        print(report.mean_line(halves, "geometric mean of the f16 rows"))
    if options.chart:
        options.chart.write_text(report.chart(rows, title), encoding="utf-8")
    if disagreeing:
        sys.exit(f"gradc and its peer disagree on {', '.join(disagreeing)}")


if __name__ == "__main__":
    main()
