"""Times epochs of the Fashion-MNIST MLP in gradc and in PyTorch, at its best: no DataLoader, and a fused AdamW."""

import gzip
import json
import statistics
import subprocess
import time
from pathlib import Path

import torch
from torch import Tensor, nn

EPOCHS, BATCH = 4, 128


def read_idx(path: Path, header: int) -> Tensor:
    return torch.frombuffer(bytearray(gzip.decompress(path.read_bytes())), dtype=torch.uint8, offset=header)


def torch_seconds(images: Path, labels: Path, device: str) -> list[float]:
    x = ((read_idx(images, 16).reshape(-1, 784).float() - 73) / 90).to(device)
    y = read_idx(labels, 8).long().to(device)
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    seconds = []
    for _ in range(EPOCHS):
        start = time.perf_counter()
        for rows in torch.randperm(len(x), device=device).split(BATCH):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x[rows]), y[rows])
            torch.autograd.backward(loss)
            optimizer.step()
        loss.item()
        seconds.append(time.perf_counter() - start)
    return seconds


def time_epochs(gradc: list[str], graph: Path, data: Path, on_gpu: bool) -> None:
    images, labels = data / "train-images-idx3-ubyte.gz", data / "train-labels-idx1-ubyte.gz"
    flags = [f"--input=x={images}", f"--input=labels={labels}", f"--epochs={EPOCHS}", f"--batch-size={BATCH}"]
    lines = subprocess.check_output([*gradc, str(graph), *flags, "--optimizer=adamw", "--json"]).splitlines()
    ours = statistics.median(json.loads(line)["seconds"] for line in lines[1:])
    theirs = statistics.median(torch_seconds(images, labels, "cuda" if on_gpu else "cpu")[1:])
    print(f"an epoch after the first: gradc {ours:.3f} s, PyTorch {torch.__version__} {theirs:.3f} s")
