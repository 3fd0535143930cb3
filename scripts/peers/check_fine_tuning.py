"""Runs the two examples of docs/fine-tuning.md, and holds them to PyTorch and to ONNX Runtime."""

import argparse
import itertools
import json
import logging
import os
import random
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from check_gguf import SMOL, LlamaTools
from safetensors.torch import load_file, save_file

TEXT = Path("/usr/share/common-licenses/GPL-3")
ROWS, LENGTH, BATCHES, EPOCHS, HELD_OUT_ROWS = 2, 128, 10, 2, 4
RATE = 0.001
LOSS_TOLERANCE = 1e-3  # Relative. Adam's first steps magnify the rounding of a gradient that is nearly zero.

DISTILBERT = "distilbert/distilbert-base-uncased"
FRAMES = ["the film was {}.", "what a {} meal!", "i found the hotel {}.", "honestly, their service is {}."]
WORDS = [
    "awful terrible dull bad horrible poor boring dreadful nasty lousy miserable disappointing weak ugly painful "
    "rotten",
    "great wonderful lovely good superb fine excellent brilliant delightful splendid amazing pleasant nice perfect "
    "charming fantastic",
]
HELD_OUT_WORDS = 4  # Of each kind.
LOGIT_TOLERANCE = 1e-4  # Of the largest.

# A child's peak starts at its parent's size, so a small process starts the one that is measured.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""


def measured(*command: Any, cwd: Path) -> tuple[list[Any], float]:
    """Its lines of JSON, and its peak resident MiB."""
    words = [sys.executable, "-c", MEASURE, *map(str, command)]
    done = subprocess.run(words, cwd=cwd, check=False, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(done.stdout)  # Under --json, that is where the error is.
    *lines, peak = map(json.loads, done.stdout.splitlines())
    return lines, peak


def report(passed: bool, text: str) -> bool:
    print(text + ("" if passed else " FAILED"), flush=True)
    return passed


class Check:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.where = ["--device", options.device, "--threads", options.threads, "--json"]

    def gradc(self, *args: Any) -> list[Any]:
        return measured(self.options.gradc, *args, *self.where, cwd=self.folder)[0]

    def convert(self, *args: Any) -> None:
        subprocess.run([self.options.gradc, *map(str, args)], cwd=self.folder, check=True)


class Smol(Check):
    def prepare(self) -> None:
        """Gives PyTorch the dequantised weights, gradc's first adapters and the same batches."""
        tools = LlamaTools(self.options.converter, self.options.programs)
        source = Path(huggingface_hub.snapshot_download(SMOL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
        self.model = self.options.gguf or tools.quantise(tools.convert(source, self.folder / "f16.gguf", True), "Q8_0")
        ids = transformers.AutoTokenizer.from_pretrained(source)(TEXT.read_text())["input_ids"]
        count = BATCHES * ROWS * LENGTH
        (self.folder / "ids.txt").write_text(json.dumps(ids[:count]))
        (self.folder / "held.txt").write_text(json.dumps(ids[count : count + HELD_OUT_ROWS * LENGTH]))
        self.batches = np.array(ids[:count] * EPOCHS).reshape(-1, ROWS, LENGTH)
        np.save(self.folder / "batches.npy", self.batches)
        self.train = ["train", self.model, "--tokens-file", "ids.txt", "--lora", 8, "--batch-size", ROWS, "--lr", RATE]
        self.gradc(*self.train, "--epochs", 0, "--save", "start.safetensors")

        auto: Any = transformers.AutoModelForCausalLM
        peer = auto.from_pretrained(source, dtype=torch.float32)
        tools.load_dequantised(self.model, peer)
        peer.save_pretrained(self.folder)
        names = tools.gguf.get_tensor_name_map(tools.gguf.MODEL_ARCH.LLAMA, peer.config.num_hidden_layers)
        start = load_file(self.folder / "start.safetensors")
        layers = [
            name for name, layer in peer.model.named_modules(prefix="model") if isinstance(layer, torch.nn.Linear)
        ]
        assert len(start) == 2 * len(layers)
        # The converter reorders the rows of q and k. Those are rows of B too, which starts as zeros.
        factors = {name: start[f"{names.get_name(name)}.weight.lora_a"] for name in layers}
        save_file(factors, self.folder / "factors.safetensors")

    def held_out_loss(self, *params: str) -> float:
        (result,) = self.gradc("predict", self.model, "--tokens-file", "held.txt", "--output", "loss", *params)
        return float(result["outputs"]["loss"]["data"][0])

    def losses_of_steps(self) -> list[float]:
        update = {"optimizer": "adam", "lr": RATE}
        steps = [{"set": {"tokens": batch.tolist()}, "update": update, "outputs": ["loss"]} for batch in self.batches]
        (self.folder / "steps.jsonl").write_text("".join(json.dumps(step) + "\n" for step in steps))
        lines = self.gradc("run", self.model, "--params", "start.safetensors", "--steps", "steps.jsonl")
        return [line["outputs"]["loss"]["data"][0] for line in lines]

    def holds(self) -> bool:
        self.prepare()
        flags = ["--epochs", EPOCHS, "--no-shuffle", "--save", "adapters.safetensors", *self.where]
        epochs, peak = measured(self.options.gradc, *self.train, *flags, cwd=self.folder)
        peer = Path(__file__).with_name("torch_lora.py")
        steps, peer_peak = measured(sys.executable, peer, self.folder, self.options.threads, RATE, cwd=self.folder)

        wanted = np.array([step["loss"] for step in steps])
        error = np.abs(self.losses_of_steps() / wanted - 1).max()
        epoch_error = np.abs([epoch["loss"] for epoch in epochs] / wanted.reshape(EPOCHS, -1).mean(1) - 1).max()
        before, after = self.held_out_loss(), self.held_out_loss("--params", "adapters.safetensors")
        self.convert("merge", self.model, "--params", "adapters.safetensors", "--out", "merged.safetensors")
        merged = self.held_out_loss("--params", "merged.safetensors")
        prompt = ["--tokens", ",".join(map(str, self.batches[0, 0, :32])), "--count", 16]
        texts = [
            self.gradc("decode", self.model, *prompt, "--params", f"{name}.safetensors")[0]["tokens"]
            for name in ("adapters", "merged")
        ]
        # The last epoch, so that neither side counts its start.
        seconds = epochs[-1]["seconds"] / BATCHES
        peer_seconds = sum(step["seconds"] for step in steps[-BATCHES:]) / BATCHES
        verdicts = [
            report(after < before, f"held-out loss: {before:.4f} before, {after:.4f} after"),
            report(
                max(error, epoch_error) <= LOSS_TOLERANCE,
                f"losses: {error:.1e} from PyTorch's over {len(steps)} steps, and {epoch_error:.1e} in train's epochs",
            ),
            report(
                abs(merged / after - 1) <= 1e-5 and texts[0] == texts[1],
                f"merged: held-out loss {merged:.4f}, and {'the same' if texts[0] == texts[1] else 'other'} tokens",
            ),
            report(seconds < peer_seconds, f"a step: {seconds:.2f} s, and PyTorch's {peer_seconds:.2f} s"),
            report(peak < peer_peak, f"peak memory: {peak:.0f} MiB, and PyTorch's {peer_peak:.0f} MiB"),
        ]
        return all(verdicts)


class DistilBert(Check):
    def prepare(self) -> None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILBERT)
        for name, part in (("train", slice(HELD_OUT_WORDS, None)), ("test", slice(HELD_OUT_WORDS))):
            rows = [
                (frame.format(word), label)
                for label, words in enumerate(WORDS)
                for frame, word in itertools.product(FRAMES, words.split()[part])
            ]
            random.Random(0).shuffle(rows)
            batch = tokenizer([text for text, _ in rows], padding="max_length", max_length=12, return_tensors="np")
            self.inputs = {key: batch[key] for key in ("input_ids", "attention_mask")}
            self.labels = np.array([label for _, label in rows])
            np.savez(self.folder / f"{name}.npz", labels=self.labels, **self.inputs)
        torch.manual_seed(0)
        auto: Any = transformers.AutoModelForSequenceClassification
        torch.onnx.export(
            auto.from_pretrained(DISTILBERT).eval(),
            tuple(map(torch.from_numpy, self.inputs.values())),
            self.folder / "distilbert.onnx",
            input_names=list(self.inputs),
            output_names=["logits"],
            dynamic_axes=dict.fromkeys(self.inputs, {0: "batch", 1: "time"}) | {"logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )

    def holds_with(self, title: str, *flags: Any) -> bool:
        params, tuned = f"{title}.safetensors", self.folder / f"{title}.onnx"
        data = ["--input", "train.npz", "--validation", "test.npz", "--batch-size", 16, "--epochs", 3]
        epochs = self.gradc(
            "train", "distilbert.onnx", "--loss", "cross_entropy:logits", *data, *flags, "--save", params
        )
        self.gradc("predict", "distilbert.onnx", "--params", params, "--input", "test.npz", "--out", f"{title}.npz")
        self.convert("export", "distilbert.onnx", "--params", params, "--out", tuned)
        onnx.checker.check_model(tuned, full_check=True)
        ours = np.load(self.folder / f"{title}.npz")["logits"]
        (theirs,) = onnxruntime.InferenceSession(tuned).run(["logits"], self.inputs)
        error = np.abs(ours - theirs).max() / np.abs(theirs).max()
        same, right = ((theirs.argmax(1) == other).sum() for other in (ours.argmax(1), self.labels))
        rows = len(self.labels)
        counted = round(epochs[-1]["val_metrics"]["accuracy"] * rows)
        return report(
            error <= LOGIT_TOLERANCE and same == rows and right == counted and right >= 0.9 * rows,
            f"DistilBERT, {title}: ONNX Runtime gives {same} of {rows} predictions the same, with logits {error:.1e} "
            f"apart, and {right} are right",
        )

    def holds(self) -> bool:
        self.prepare()
        whole = self.holds_with("whole", "--lr", 5e-5)
        return self.holds_with("adapters", "--lora", 8, "--train-only", "*classifier*", "--lr", 1e-3) and whole


def whole_path(text: str) -> Path:
    return Path(text).resolve()


def main() -> int:
    checks: dict[str, Any] = {"smol": Smol, "distilbert": DistilBert}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gradc", type=whole_path, default=Path(__file__).resolve().parents[2] / "build" / "gradc")
    parser.add_argument("--converter", type=Path, required=True, help="llama.cpp's source")
    parser.add_argument("--programs", type=Path, required=True, help="the folder of llama-quantize")
    parser.add_argument("--gguf", type=whole_path, help="SmolLM2-135M-Instruct, if it is converted already")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", choices=checks)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    agrees = True
    for name in [options.only] if options.only else checks:
        with tempfile.TemporaryDirectory() as scratch:
            agrees &= checks[name](options, Path(scratch)).holds()
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
