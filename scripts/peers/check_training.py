"""Compares `gradc train` with PyTorch's optimizers, schedulers and batch norm, from the same params and batches."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from epoch_time import time_epochs
from torch import Tensor, optim
from torch.nn import functional

ROOT = Path(__file__).resolve().parents[2]
Settings = dict[str, Any]

UPDATES: dict[str, Settings] = {
    "sgd": {"optimizer": "sgd", "lr": 0.1, "momentum": 0.9, "dampening": 0.2, "clip_value": 0.1},
    "nesterov": {"optimizer": "sgd", "lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01},
    "adam": {"optimizer": "adam", "lr": 0.02, "weight_decay": 0.01, "freeze": ["b"]},
    "amsgrad": {"optimizer": "adam", "lr": 0.02, "betas": [0.8, 0.7], "eps": 0.001, "amsgrad": True},
    "adamw": {"optimizer": "adamw", "lr": 0.02, "clip_norm": 0.3},
    "rmsprop": {"optimizer": "rmsprop"},
    "centered": {"optimizer": "rmsprop", "lr": 0.005, "alpha": 0.9, "momentum": 0.5, "centered": True},
    "adagrad": {"optimizer": "adagrad", "lr": 0.1, "lr_decay": 0.05, "initial_accumulator_value": 0.1},
}
RUNS = UPDATES | {
    "plain": {"optimizer": "sgd", "lr": 0.1},
    "accumulated": {"optimizer": "adamw", "lr": 0.02, "clip_norm": 0.3, "accumulate": 3},
    "cosine": {"optimizer": "adam", "lr": 0.02, "schedule": "cosine", "warmup": 4, "min_lr": 0.001},
    "stepped": {"optimizer": "adagrad", "schedule": "step", "step_size": 2, "gamma": 0.5},
}
OPTIMIZERS = {
    kind.__name__.lower(): kind for kind in (optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, optim.Adagrad)
}
NOT_OF_OPTIMIZER = [
    "optimizer",
    "clip_norm",
    "clip_value",
    "freeze",
    "accumulate",
    "schedule",
    "warmup",
    "min_lr",
    "step_size",
    "gamma",
]
STEPS, EPOCHS, BATCH = 20, 4, 6


class Network:
    """A classifier with batch norm, as a gradc graph and in PyTorch's f64."""

    def __init__(self, settings: Settings, rows: int):
        torch.manual_seed(1)
        shapes = {"w": (4, 3), "scale": (4,), "head": (3, 4), "b": (3,)}
        self.params = {name: torch.randn(shape).double().round(decimals=2) for name, shape in shapes.items()}
        self.state = {"mean": torch.zeros(4).double(), "var": torch.ones(4).double()}
        self.x, self.labels = torch.randn(rows, 3).double().round(decimals=2), torch.randint(3, (rows,))
        self.graph = self.make_graph()
        self.settings = settings
        self.trained = [p.requires_grad_() for name, p in self.params.items() if name not in settings.get("freeze", [])]
        own = {key: value for key, value in settings.items() if key not in NOT_OF_OPTIMIZER}
        self.optimizer = OPTIMIZERS[settings["optimizer"]](self.trained, **own)

    def make_graph(self) -> dict[str, Any]:
        return {
            "inputs": {
                "x": {"shape": ["batch", 3], "data": self.x.tolist()},
                "labels": {"shape": ["batch"], "dtype": "i32", "data": self.labels.tolist()},
            },
            "params": {name: {"data": value.tolist()} for name, value in self.params.items()},
            "state": {name: {"data": value.tolist(), "next": f"next_{name}"} for name, value in self.state.items()},
            "nodes": {
                "h": {"op": "linear", "args": ["x", "w"]},
                "n": {"op": "batch_norm", "args": ["h", "mean", "var", "scale"], "results": ["next_mean", "next_var"]},
                "a": {"op": "tanh", "args": ["n"]},
                "logits": {"op": "linear", "args": ["a", "head", "b"]},
                "loss": {"op": "cross_entropy", "args": ["logits", "labels"]},
            },
            "outputs": ["loss"],
            "loss": "loss",
        }

    def loss(self, rows: Tensor, training: bool = True) -> Tensor:
        p = self.params
        n = functional.batch_norm(
            self.x[rows] @ p["w"].T, self.state["mean"], self.state["var"], p["scale"], None, training
        )
        return functional.cross_entropy(n.tanh() @ p["head"].T + p["b"], self.labels[rows])

    def step(self, rows: Tensor) -> float:
        self.optimizer.zero_grad()
        loss = torch.stack([self.loss(batch) * len(batch) for batch in rows.split(BATCH)]).sum() / len(rows)
        torch.autograd.backward(loss)
        if "clip_norm" in self.settings:
            torch.nn.utils.clip_grad_norm_(self.trained, self.settings["clip_norm"])
        if "clip_value" in self.settings:
            torch.nn.utils.clip_grad_value_(self.trained, self.settings["clip_value"])
        self.optimizer.step()
        return float(loss.detach())

    def learned(self) -> dict[str, Tensor]:
        return {name: value.detach() for name, value in (self.params | self.state).items()}


def make_scheduler(network: Network) -> optim.lr_scheduler.LRScheduler:
    settings, optimizer, kinds = network.settings, network.optimizer, optim.lr_scheduler
    if settings.get("schedule") != "cosine":
        return kinds.StepLR(optimizer, settings.get("step_size", 1) * STEPS // EPOCHS, settings.get("gamma", 1))
    warmup = settings["warmup"]
    phases = [
        kinds.LinearLR(optimizer, 1 / warmup, total_iters=warmup - 1),
        kinds.CosineAnnealingLR(optimizer, STEPS - warmup, settings["min_lr"]),
    ]
    return kinds.SequentialLR(optimizer, phases, [warmup])


def flags_of(settings: Settings) -> list[str]:
    def text(value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)

    return [f"--{key.replace('_', '-')}" + ("" if v is True else f"={text(v)}") for key, v in settings.items()]


def largest_error(gradc: list[str], settings: Settings, folder: Path) -> float:
    """Over the params and running statistics after twenty steps, each epoch's last with a short batch."""
    per_step = BATCH * settings.get("accumulate", 1)
    network = Network(settings, rows=per_step * STEPS // EPOCHS - 2)
    scheduler = make_scheduler(network)
    for rows in torch.arange(len(network.x)).split(per_step) * EPOCHS:
        network.step(rows)
        scheduler.step()
    (folder / "graph.json").write_text(json.dumps(network.graph))
    run = [folder / "graph.json", "--no-shuffle", f"--epochs={EPOCHS}", f"--batch-size={BATCH}", *flags_of(settings)]
    subprocess.run([*gradc, *map(str, run), f"--save={folder}/p.npz"], check=True, capture_output=True)
    saved = np.load(folder / "p.npz")
    return max(float(np.abs(saved[name] - value.numpy()).max()) for name, value in network.learned().items())


def write_case(path: Path, update: Settings) -> None:
    def digits(value: Tensor | float) -> list[float]:
        return [float(f"{x:.8g}") for x in torch.as_tensor(value, dtype=torch.float64).reshape(-1).tolist()]

    network = Network(update, rows=BATCH)
    rows = torch.arange(BATCH)
    steps: list[Settings] = [{"update": update} for _ in range(STEPS)]
    losses = [network.step(rows) for _ in steps]
    steps[-1]["expect"] = {"outputs": {"loss": digits(losses[-1])}, "stats": {"launches": 1, "recorded": 0}}
    final = {name: digits(value) for name, value in (network.learned() | {"loss": network.loss(rows, False)}).items()}
    steps.append({"outputs": list(final), "expect": {"outputs": final}})
    graph = {"about": "Twenty updates end at PyTorch's params and running statistics."} | network.graph
    lines = [f'  "{key}": {json.dumps(value)},' for key, value in graph.items()]
    path.parent.mkdir(exist_ok=True)
    listed = ",\n".join(f"    {json.dumps(step)}" for step in steps)
    path.write_text("\n".join(["{", *lines, '  "steps": [', listed, "  ]", "}\n"]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gradc", default=str(ROOT / "build/gradc"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--write-cases", action="store_true", help="rewrite graphs/cases/optimizers from PyTorch")
    parser.add_argument("--time", action="store_true", help="time epochs of the Fashion-MNIST MLP instead")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="for --time")
    options = parser.parse_args()
    gradc = [options.gradc, "train", f"--device={options.device}"]
    if options.time:
        time_epochs(gradc, ROOT / "graphs/fashion_mlp.json", options.data, options.device != "cpu")
        return 0
    torch.set_num_threads(1)
    for name, update in UPDATES.items() if options.write_cases else ():
        write_case(ROOT / f"graphs/cases/optimizers/{name}.json", update)
    with tempfile.TemporaryDirectory() as scratch:
        errors = {name: largest_error(gradc, settings, Path(scratch)) for name, settings in RUNS.items()}
    for name, error in errors.items():
        print(f"{name:12} {error:.1e}")
    return 0 if all(error < 1e-5 for error in errors.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
