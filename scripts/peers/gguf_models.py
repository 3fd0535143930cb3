"""A small seeded model of each architecture, and of each of its variants that takes another path through gradc."""

from dataclasses import dataclass, field
from typing import Any

import torch
import transformers

VOCAB = 96
CONTEXT = 64
SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}


@dataclass
class Seeded:
    kind: str  # As transformers names it.
    quantisation: str
    config: dict[str, Any] = field(default_factory=dict)
    converter: dict[str, Any] = field(default_factory=dict)
    prompt: int = 20

    def build(self) -> Any:
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(
            self.kind, **(self.config if self.kind == "gpt2" else SIZES | self.config)
        )
        auto: Any = transformers.AutoModelForCausalLM
        model = auto.from_config(config, attn_implementation="eager")  # The others leave out soft caps.
        with torch.no_grad():
            for param in model.parameters():
                # Fresh biases and norms would hide their own absence, and small matrices make attention uniform.
                param.add_(torch.randn_like(param) * (0.2 if param.ndim == 1 else 0.08))
        return model.eval()


def rope(kind: str, **settings: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0} | settings}


def long_rope(original: int, share: float) -> dict[str, Any]:
    pairs = range(int(32 * share))
    factors = {"short_factor": [1 + i / 50 for i in pairs], "long_factor": [1.0 + i for i in pairs]}
    lengths = {"original_max_position_embeddings": original}
    return lengths | rope("longrope", partial_rotary_factor=share, **factors, **lengths)


YARN = {"factor": 4.0, "original_max_position_embeddings": 16}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 5}
GEMMA3_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
GPT2 = {"vocab_size": VOCAB, "n_embd": 256, "n_layer": 2, "n_head": 4, "n_positions": CONTEXT, "n_ctx": CONTEXT}

MODELS = {
    "llama": Seeded("llama", "Q4_K_M"),
    "llama-biases": Seeded("llama", "Q5_K_M", {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
    "llama-split": Seeded("llama", "F16", {"tie_word_embeddings": True}, {"split_max_tensors": 7}),
    "llama-linear": Seeded("llama", "Q2_K", rope("linear", factor=4.0)),
    "llama-3": Seeded("llama", "Q3_K_M", rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **YARN)),
    "llama-yarn": Seeded("llama", "IQ4_XS", rope("yarn", **YARN)),
    "llama-tuned-yarn": Seeded(
        "llama", "IQ4_NL", rope("yarn", beta_fast=2.0, beta_slow=0.25, truncate=False, attention_factor=1.3, **YARN)
    ),
    "qwen2": Seeded("qwen2", "Q4_0", rope("yarn", **YARN)),
    "qwen3": Seeded("qwen3", "Q4_1", {"head_dim": 128, "tie_word_embeddings": True}),
    "gemma": Seeded("gemma", "Q5_0", {"head_dim": 32, "num_key_value_heads": 1}),
    "gemma2": Seeded("gemma2", "Q5_1", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": Seeded("gemma3_text", "Q6_K", GEMMA | {"num_hidden_layers": 7, "rope_parameters": GEMMA3_ROPES}),
    "phi3": Seeded("phi3", "BF16", {"sliding_window": 7, "original_max_position_embeddings": CONTEXT}),
    "phi3-short": Seeded("phi3", "Q8_0", long_rope(32, 1), prompt=12),
    "phi3-long": Seeded("phi3", "Q4_K_S", long_rope(16, 0.75)),
    "gpt2": Seeded("gpt2", "Q8_0", GPT2 | {"bos_token_id": None, "eos_token_id": None}),
}
