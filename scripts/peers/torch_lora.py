"""LoRA in PyTorch, as PEFT does it. It is a process of its own, so that its peak memory is that of training alone.

usage: torch_lora.py FOLDER THREADS RATE

FOLDER holds a transformers model, `factors.safetensors` with the first A of each layer by that layer's name, and
`batches.npy`. It prints the loss and the seconds of a step on each batch.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file


class Adapted(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, base: Any, down: Any) -> None:
        super().__init__()
        self.base = base
        self.down = torch.nn.Parameter(down.clone())
        self.up = torch.nn.Parameter(torch.zeros(base.out_features, len(down)))

    def forward(self, x: Any) -> Any:
        return self.base(x) + torch.nn.functional.linear(torch.nn.functional.linear(x, self.down), self.up)


def main() -> None:
    folder = Path(sys.argv[1])
    torch.set_num_threads(int(sys.argv[2]))
    transformers.logging.disable_progress_bar()
    auto: Any = transformers.AutoModelForCausalLM
    model = auto.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    for name, down in load_file(folder / "factors.safetensors").items():
        model.set_submodule(name, Adapted(model.get_submodule(name), down))
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=float(sys.argv[3]))
    for batch in torch.from_numpy(np.load(folder / "batches.npy")):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(batch, labels=batch, use_cache=False).loss
        loss.backward()
        optimizer.step()
        print(json.dumps({"loss": loss.item(), "seconds": time.perf_counter() - start}), flush=True)


if __name__ == "__main__":
    main()
