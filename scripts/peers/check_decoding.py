"""Exports small seeded decoders, and holds gradc decode to greedy decoding in ONNX Runtime."""

import argparse
import contextlib
import io
import logging
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch  # isort: skip
import transformers
from onnx_decoding import decode, worst_shortfall
from onnxruntime_genai.models import builder
from optimum.exporters.onnx import main_export, utils
from optimum.onnx import merge_decoders

VOCABULARY, DEPTH = 300, 16
COMMON = {"vocab_size": VOCABULARY, "initializer_range": 0.3, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
# With its head tied to its embedding, a model of random weights repeats one token.
SIZES = COMMON | {
    "tie_word_embeddings": False,
    "hidden_size": 4 * DEPTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
GPT = SIZES | {"max_position_embeddings": 700}
LLAMA = GPT | {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": DEPTH}
CONFIGS: dict[str, dict[str, Any]] = {
    "llama": LLAMA,
    "mistral": LLAMA | {"sliding_window": 9},
    "qwen3": LLAMA,
    "gemma2": LLAMA | {"sliding_window": 9, "attn_logit_softcapping": 5.0},
    "phi3": LLAMA | {"original_max_position_embeddings": 700},
    "gpt2": GPT,
    "gptj": GPT | {"rotary_dim": 8},
    "gpt_neox": GPT | {"intermediate_size": 96},
    "opt": GPT | {"ffn_dim": 96, "word_embed_proj_dim": 4 * DEPTH, "init_std": 0.3},
    "bloom": SIZES,
}


def by_optimum(source: Path, out: Path, **options: Any) -> None:
    main_export(str(source), out, task="text-generation-with-past", do_validation=False, **options)


def without_positions(source: Path, out: Path, **options: Any) -> None:
    kinds = utils.MODEL_TYPES_REQUIRING_POSITION_IDS
    before = set(kinds)
    kinds.clear()
    try:
        by_optimum(source, out, **options)
    finally:
        kinds.update(before)


def merged(source: Path, out: Path) -> None:
    """As older releases wrote them, with a branch on use_cache_branch."""
    without_positions(source, out / "branch")
    merge_decoders(out / "branch/model.onnx", out / "branch/model.onnx", save_path=out / "model.onnx")


def by_genai(precision: str, provider: str) -> Callable[[Path, Path], None]:
    def export(source: Path, out: Path) -> None:
        # The seeded models have no tokenizer to copy.
        with mock.patch.object(builder.Model, "save_processing"):
            builder.create_model(None, str(source), str(out), precision, provider, str(out / "cache"), hf_token="false")

    return export


EXPORTS: dict[str, tuple[Callable[[Path, Path], None], str]] = {
    "optimum": (by_optimum, " ".join(CONFIGS)),
    "optimum-f16": (lambda source, out: by_optimum(source, out, dtype="fp16"), "llama"),
    "no-positions": (without_positions, "llama gpt2"),
    "no-positions-f16": (lambda source, out: without_positions(source, out, dtype="fp16"), "llama"),
    "merged": (merged, "llama gpt2"),
    "genai": (by_genai("fp32", "cpu"), "llama mistral qwen3 gemma2 phi3"),
    "genai-f16": (by_genai("fp16", "cuda"), "llama"),
    "genai-int4": (by_genai("int4", "cpu"), "llama"),
}


def exported(kind: str, style: str, folder: Path) -> Path:
    source, out = folder / kind, folder / f"{kind}-{style}"
    if not (out / "model.onnx").exists():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind])
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(source)
        with contextlib.redirect_stdout(io.StringIO()):
            EXPORTS[style][0](source, out)
    return out / "model.onnx"


def passes(model: Path, gradc: Path, device: str) -> bool:
    # Where rounding is coarse, two logits may be too close to order.
    allowed = 0.02 if model.parent.name.endswith(("f16", "int4")) else 0
    worst, notes = 0.0, ""
    for length in (1, 19, 520):
        prompt = [i * 37 % VOCABULARY for i in range(1, length + 1)]
        result, notes = decode(gradc, model, prompt, 24, "--device", device)
        if "error" in result:
            print(f"FAIL {model.parent.name} on {device}: {notes.strip()}")
            return False
        worst = max(worst, worst_shortfall(model, prompt, result["tokens"], {"kv_cache_dim": DEPTH}))
    verdict = "the same tokens" if worst == 0 else f"a logit is {worst:.2%} of the range below the best"
    print(f"{'ok  ' if worst <= allowed else 'FAIL'} {model.parent.name} on {device}: {verdict}", end="")
    print(" (with a fixed past)" if notes else "", flush=True)
    return worst <= allowed


def main() -> int:
    models = {f"{kind}-{style}": (kind, style) for style, (_, kinds) in EXPORTS.items() for kind in kinds.split()}
    parser = argparse.ArgumentParser("scripts/check-decoding", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(models)}")
    parser.add_argument("--gradc", type=Path, default=Path(__file__).resolve().parents[2] / "build/gradc")
    parser.add_argument("--device", action="append", help="may be given again (default: cpu)")
    parser.add_argument("--folder", type=Path, metavar="DIR", help="keeps the exports for later runs")
    options = parser.parse_args()
    if unknown := set(options.names) - set(models):
        parser.error(f"unknown names: {', '.join(unknown)}")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        results = [
            passes(exported(*models[name], options.folder or Path(scratch)), options.gradc, device)
            for name in options.names or models
            for device in options.device or ["cpu"]
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
