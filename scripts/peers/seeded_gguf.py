"""Writes a Llama with seeded weights and no vocabulary, for timing: `seeded_gguf.py 135m|1b|8b OUT.gguf`.

The file is f16, and llama-quantize makes the other types from it.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np


@dataclass(frozen=True)
class Size:
    width: int
    layers: int
    heads: int
    kv_heads: int
    feed_forward: int
    vocabulary: int
    has_own_head: bool = False


SIZES = {
    "135m": Size(576, 30, 9, 3, 1536, 49152),
    "1b": Size(2048, 16, 32, 8, 8192, 128256),
    "8b": Size(4096, 32, 32, 8, 14336, 128256, has_own_head=True),
}


def tensor_shapes(size: Size) -> dict[str, tuple[int, ...]]:
    width, kv_width = size.width, size.width // size.heads * size.kv_heads
    layer = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (kv_width, width),
        "attn_v": (kv_width, width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        "ffn_gate": (size.feed_forward, width),
        "ffn_up": (size.feed_forward, width),
        "ffn_down": (width, size.feed_forward),
    }
    shapes = {"token_embd": (size.vocabulary, width), "output_norm": (width,)}
    shapes |= {f"blk.{i}.{name}": shape for i in range(size.layers) for name, shape in layer.items()}
    return shapes | ({"output": (size.vocabulary, width)} if size.has_own_head else {})


def write(path: Path, size: Size) -> None:
    out = gguf.GGUFWriter(path, "llama")
    out.add_context_length(8192)
    out.add_embedding_length(size.width)
    out.add_block_count(size.layers)
    out.add_feed_forward_length(size.feed_forward)
    out.add_head_count(size.heads)
    out.add_head_count_kv(size.kv_heads)
    out.add_layer_norm_rms_eps(1e-5)
    out.add_rope_dimension_count(size.width // size.heads)
    out.add_rope_freq_base(500000.0)
    out.add_vocab_size(size.vocabulary)
    out.add_tokenizer_model("none")
    out.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    shapes = tensor_shapes(size)
    for name, shape in shapes.items():
        dtype = np.dtype(np.float32 if len(shape) == 1 else np.float16)
        out.add_tensor_info(f"{name}.weight", shape, dtype, int(np.prod(shape)) * dtype.itemsize)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_ti_data_to_file()
    # Drawing every weight would take longer than the timing. One tensor is in memory at a time.
    generator = np.random.default_rng(0)
    pool = (generator.standard_normal(1 << 24, dtype=np.float32) * 0.02).astype(np.float16)
    for shape in shapes.values():
        if len(shape) == 1:
            out.write_tensor_data(np.ones(shape, np.float32))
        else:
            out.write_tensor_data(np.resize(np.roll(pool, generator.integers(pool.size)), shape))
    out.close()


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in SIZES:
        sys.exit(__doc__)
    write(Path(sys.argv[2]), SIZES[sys.argv[1]])
