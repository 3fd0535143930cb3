"""Writes GGUF files, sound or damaged, and tiny models of each architecture."""

import random
import struct
from dataclasses import dataclass

F32, F16, Q4_0, Q8_0, IQ2_XXS = 0, 1, 2, 8, 16
WIDTH, INNER, HEADS, KV_HEADS, VOCAB, LAYERS = 32, 64, 4, 2, 11, 2
DEPTH = WIDTH // HEADS
ARCHITECTURES = ["llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3", "phi3", "gpt2"]


@dataclass
class Stored:
    shape: list
    kind: int
    data: bytes
    values: list = None
    offset: int = None


def text(value):
    return struct.pack("<Q", len(value.encode())) + value.encode()


def typed(value):
    """Bytes stand for themselves, with their type."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, list):
        elements = [typed(element) for element in value]
        return (
            struct.pack("<I", 9) + elements[0][:4] + struct.pack("<Q", len(value)) + b"".join(x[4:] for x in elements)
        )
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    kind, code = {bool: (7, "?"), int: (4, "I"), float: (6, "f")}[type(value)]
    return struct.pack(f"<I{code}", kind, value)


def encode(keys, tensors, version=3, alignment=32):
    """`keys` and `tensors` are dicts, or lists of pairs."""
    keys, tensors = (list(x.items()) if isinstance(x, dict) else x for x in (keys, tensors))
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys))
    header += b"".join(text(key) + typed(value) for key, value in keys)
    data = b""
    for name, tensor in tensors:
        data += bytes(-len(data) % alignment)
        header += text(name) + struct.pack(f"<I{len(tensor.shape)}Q", len(tensor.shape), *reversed(tensor.shape))
        header += struct.pack("<IQ", tensor.kind, len(data) if tensor.offset is None else tensor.offset)
        data += tensor.data
    return header + bytes(-len(header) % alignment) + data


def seeded(shape, kind=F32, seed=0, around=0.0):
    dice, count = random.Random(seed), shape[0] * (shape[1] if len(shape) > 1 else 1)
    if kind in (F32, F16):
        values = [around + dice.randrange(-64, 64) / 256 for _ in range(count)]
        return Stored(shape, kind, struct.pack(f"<{count}{'f' if kind == F32 else 'e'}", *values), values)
    data, values = b"", []
    for _ in range(count // 32):
        reach = 8 if kind == Q4_0 else 128
        scale, steps = dice.randrange(1, 8) / 16 / reach, [dice.randrange(-reach, reach) for _ in range(32)]
        nibbles = bytes((steps[i] + 8) & 15 | ((steps[i + 16] + 8) & 15) << 4 for i in range(16))
        data += struct.pack("<e", scale) + (nibbles if kind == Q4_0 else struct.pack("32b", *steps))
        values += [scale * step for step in steps]
    return Stored(shape, kind, data, values)


def tiny_model(architecture="llama", kind=Q8_0):
    """Its keys and its tensors."""
    sizes = {"block_count": LAYERS, "context_length": 16, "embedding_length": WIDTH, "feed_forward_length": INNER}
    sizes |= {"attention.head_count": HEADS, "attention.head_count_kv": KV_HEADS}
    sizes["attention.layer_norm_epsilon" if architecture == "gpt2" else "attention.layer_norm_rms_epsilon"] = 1e-5
    layer = {"attn_norm": [WIDTH], "attn_output": [WIDTH, WIDTH], "ffn_norm": [WIDTH], "ffn_down": [WIDTH, INNER]}
    if architecture in ("phi3", "gpt2"):
        layer["attn_qkv"] = [WIDTH + 2 * KV_HEADS * DEPTH, WIDTH]
        layer["ffn_up"] = [INNER * (2 if architecture == "phi3" else 1), WIDTH]
    else:
        layer |= {"attn_q": [WIDTH, WIDTH], "attn_k": [KV_HEADS * DEPTH, WIDTH], "attn_v": [KV_HEADS * DEPTH, WIDTH]}
        layer |= {"ffn_gate": [INNER, WIDTH], "ffn_up": [INNER, WIDTH]}
    if architecture in ("qwen3", "gemma3"):
        layer |= {"attn_q_norm": [DEPTH], "attn_k_norm": [DEPTH]}
    if architecture in ("gemma2", "gemma3"):
        layer |= {"post_attention_norm": [WIDTH], "post_ffw_norm": [WIDTH]}
        sizes |= {"attention.sliding_window": 3, "attention.sliding_window_pattern": 2}
    shapes = {"token_embd": [VOCAB, WIDTH], "output_norm": [WIDTH]}
    shapes |= {"position_embd": [16, WIDTH]} if architecture == "gpt2" else {}
    shapes |= {f"blk.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    tensors = {}
    for name, shape in shapes.items():
        tensors[f"{name}.weight"] = seeded(shape, kind if len(shape) > 1 else F32, name, around=2 - len(shape))
        if (architecture == "gpt2" and "embd" not in name) or (architecture == "qwen2" and name.endswith("attn_q")):
            tensors[f"{name}.bias"] = seeded(shape[:1], F32, f"{name}.bias")
    keys = {"general.architecture": architecture, "tokenizer.ggml.tokens": [str(i) for i in range(VOCAB)]}
    return keys | {f"{architecture}.{key}": value for key, value in sizes.items()}, tensors


def shards(keys, tensors, count):
    """The bytes of each."""
    named = list(tensors.items())
    split = {"split.count": count, "split.tensors.count": len(named)}
    return [encode(({} if i else keys) | split | {"split.no": i}, named[i::count]) for i in range(count)]
