"""Converts and quantises models with llama.cpp's tools, and holds gradc to their dequantised weights in PyTorch.

It compares the logits, the gradients that flow through the weights, and the greedy tokens of `gradc decode`.
"""

import argparse
import contextlib
import importlib
import io
import json
import logging
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from gguf_models import MODELS, VOCAB, Seeded
from safetensors.torch import load_file, save_file

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_PROMPT = "Water boils at one hundred degrees at the level of the sea, and"
TOLERANCE = 1e-4  # Of a tensor's largest magnitude.
NEW_TOKENS = 16


class LlamaTools:
    def __init__(self, converter: Path, programs: Path) -> None:
        sys.path[:0] = [str(converter), str(converter / "gguf-py")]
        self.gguf = importlib.import_module("gguf")
        self.conversion = importlib.import_module("conversion")
        self.programs = programs

    def convert(self, folder: Path, out: Path, has_tokenizer: bool, **options: Any) -> Path:
        kind = self.conversion.get_model_class(json.loads((folder / "config.json").read_text())["architectures"][0])
        converter = kind(folder, self.gguf.LlamaFileType.MOSTLY_F16, out, **options)
        if not has_tokenizer:
            converter.set_vocab = lambda: converter.gguf_writer.add_tokenizer_model("none")
        with contextlib.redirect_stderr(io.StringIO()):  # Its progress bars.
            converter.write()
        return min(out.parent.glob(f"{out.stem}*.gguf"))

    def quantise(self, path: Path, quantisation: str) -> Path:
        if quantisation == "F16":
            return path
        out = path.with_name(f"{quantisation}.gguf")
        subprocess.run([self.programs / "llama-quantize", path, out, quantisation], check=True, capture_output=True)
        return out

    def load_dequantised(self, path: Path, model: Any) -> dict[str, Any]:
        """Puts the file's matrices into the model. Gives the params that the file keeps as f32, by its names."""
        shards = sorted(path.parent.glob("*-of-*.gguf")) if "-of-" in path.name else [path]
        readers = [self.gguf.GGUFReader(shard) for shard in shards]
        held = {tensor.name: tensor for reader in readers for tensor in reader.tensors}
        family = readers[0].fields["general.architecture"].contents()
        number = next(number for number, name in self.gguf.MODEL_ARCH_NAMES.items() if name == family)
        names = self.gguf.get_tensor_name_map(number, model.config.num_hidden_layers)
        vectors: dict[str, Any] = {}
        for own_name, param in model.named_parameters():
            name = names.get_name(own_name, try_suffixes=(".weight", ".bias"))
            is_reordered = family == "llama" and (".attn_q." in name or ".attn_k." in name)
            if param.ndim == 1:
                vectors |= {} if is_reordered else {name: param}
                continue
            values = torch.tensor(self.gguf.dequantize(held[name].data, held[name].tensor_type))
            if is_reordered:
                values = values.reshape(-1, model.config.head_dim // 2, 2, values.shape[1]).transpose(1, 2)
            param.data = (values.T if family == "gpt2" and name.startswith("blk.") else values).reshape(param.shape)
        return vectors


def error_of(got: Any, want: Any) -> float:
    return float(((got - want).abs().max() / want.abs().max()).nan_to_num(torch.inf))


class Comparison:
    def __init__(self, gradc: Path, path: Path, model: Any, vectors: dict[str, Any], tokens: Any) -> None:
        self.gradc, self.path, self.prompt = gradc, path, tokens[0].tolist()
        self.inputs = path.with_name("inputs.safetensors")
        save_file({"tokens": tokens.int()}, self.inputs)
        logits = model(tokens).logits
        self.logits = logits.detach()
        loss = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())
        slopes = torch.autograd.grad(loss, list(vectors.values()))
        # Softmax ignores what is added to every key, so such a gradient is only noise.
        self.gradients = {name: slope for name, slope in zip(vectors, slopes, strict=True) if slope.abs().max() > 1e-6}
        sequence = tokens[:1]
        with torch.no_grad():
            for _ in range(NEW_TOKENS):
                sequence = torch.cat([sequence, model(sequence).logits[:, -1:].argmax(-1)], 1)
        self.greedy = sequence[0, -NEW_TOKENS:].tolist()

    def command(self, *args: Any) -> str:
        return subprocess.run([self.gradc, *map(str, args)], check=True, stdout=subprocess.PIPE, text=True).stdout

    def results(self, *flags: str) -> Any:
        out = self.path.with_name("results.safetensors")
        self.command("run", self.path, "--input", self.inputs, "--out", out, *flags)
        return {name: value.clone() for name, value in load_file(out).items()}

    def holds_on(self, device: str, title: str) -> bool:
        logits = error_of(self.results("--device", device)["logits"], self.logits)
        got = self.results("--device", device, "--grad")
        gradients = max(error_of(got[f"grad.{name}"], want) for name, want in self.gradients.items())
        flags = ["--tokens", ",".join(map(str, self.prompt)), "--count", NEW_TOKENS, "--device", device, "--json"]
        is_same = json.loads(self.command("decode", self.path, *flags))["tokens"] == self.greedy
        passed = logits <= TOLERANCE and gradients <= 10 * TOLERANCE and is_same
        print(
            f"{title} on {device}: logits {logits:.1e}, {len(self.gradients)} gradients {gradients:.1e}, "
            f"{'the same' if is_same else 'other'} {NEW_TOKENS} tokens{'' if passed else ' FAILED'}",
            flush=True,
        )
        return passed


Subject = tuple[str, Path, Any, Any]  # The quantisation, the file, PyTorch's model and the tokens.


def seeded_files(seeded: Seeded, tools: LlamaTools, folder: Path) -> Iterator[Subject]:
    model = seeded.build()
    model.save_pretrained(folder)
    words = {"model": {"vocab": {str(i): i for i in range(VOCAB)}}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(words))  # Gemma 3's converter counts them.
    whole = tools.convert(folder, folder / "whole.gguf", False, **seeded.converter)
    tokens = torch.randint(VOCAB, (2, seeded.prompt))
    yield seeded.quantisation, tools.quantise(whole, seeded.quantisation), model, tokens


def smol_files(tools: LlamaTools, folder: Path) -> Iterator[Subject]:
    source = Path(huggingface_hub.snapshot_download(SMOL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    auto: Any = transformers.AutoModelForCausalLM
    model = auto.from_pretrained(source, dtype=torch.float32).eval()
    tokens = transformers.AutoTokenizer.from_pretrained(source)(SMOL_PROMPT, return_tensors="pt")["input_ids"]
    whole = tools.convert(source, folder / "whole.gguf", True)
    for quantisation in ("F16", "Q8_0", "Q4_K_M"):
        yield quantisation, tools.quantise(whole, quantisation), model, tokens


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gradc", type=Path, default=Path(__file__).parents[2] / "build" / "gradc")
    parser.add_argument("--converter", type=Path, required=True, help="llama.cpp's source")
    parser.add_argument("--programs", type=Path, required=True, help="the folder of llama-quantize")
    parser.add_argument("--device", action="append", help="may be given again (default: cpu)")
    parser.add_argument("--only", action="append", choices=[*MODELS, "smol"], help="may be given again")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    tools = LlamaTools(options.converter, options.programs)
    agrees = True
    for name in options.only or [*MODELS, "smol"]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            subjects = smol_files(tools, folder) if name == "smol" else seeded_files(MODELS[name], tools, folder)
            for quantisation, path, model, tokens in subjects:
                comparison = Comparison(options.gradc, path, model, tools.load_dequantised(path, model), tokens)
                for device in options.device or ["cpu"]:
                    agrees &= comparison.holds_on(device, f"{name} as {quantisation}")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
