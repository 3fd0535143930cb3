"""The attention operators of ONNX Runtime's domain, as its documents describe them."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ..node import MICROSOFT, Node
from .attention import joined_like, split_heads
from .reference import Form


def padded(inputs: tuple[Tensor | None, ...], count: int) -> list[Tensor | None]:
    return [*inputs, *[None] * count][:count]


def rotated(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool) -> Tensor:
    turned = 2 * cos.shape[1]
    cos, sin = cos[positions][:, None], sin[positions][:, None]
    a, b = (x[..., :turned:2], x[..., 1:turned:2]) if interleaved else x[..., :turned].chunk(2, -1)
    pairs = torch.stack([cos * a - sin * b, sin * a + cos * b], -1 if interleaved else -2)
    return torch.cat([pairs.flatten(-2), x[..., turned:]], -1)


def rotary(node: Node, given: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    x = split_heads(given, node.get("num_heads") or given.shape[-1] // (2 * cos.shape[1]))
    positions = positions if positions.ndim == 2 else (positions + torch.arange(x.shape[2]))[None]
    return joined_like(given, rotated(x, cos, sin, positions, node.get("interleaved")))


def scaled_scores(node: Node, q: Tensor, k: Tensor) -> Tensor:
    scale: float = node.get("scale") or q.shape[3] ** -0.5
    return q @ k.mT * scale


def group_query(node: Node, given: Tensor, *inputs: Tensor | None) -> list[Tensor]:
    key, value, past_k, past_v, last, total, cos, sin, positions, bias, sink = padded(inputs, 11)
    assert last is not None and total is not None
    heads, shared, steps = node.get("num_heads"), node.get("kv_num_heads"), given.shape[1]
    if key is None or value is None:
        q, k, v = split_heads(given, heads + 2 * shared).tensor_split([heads, heads + shared], 1)
    else:
        q, k, v = split_heads(given, heads), split_heads(key, shared), split_heads(value, shared)
    places = last.long()[:, None] + 1 - steps + torch.arange(steps)
    if cos is not None and sin is not None:
        if positions is not None and total == steps:
            positions = positions[0, 0] + places
        angles = (cos, sin, places if positions is None else positions, node.get("rotary_interleaved"))
        q, k = rotated(q, *angles), rotated(k, *angles)

    def present(past: Tensor | None, own: Tensor) -> Tensor:
        past = own[:, :, :0] if past is None else past
        buffer = functional.pad(past, (0, 0, 0, max(int(total) - past.shape[2], 0)))
        return buffer.scatter(2, places[:, None, :, None].expand_as(own), own)

    k, v = present(past_k, k), present(past_v, v)
    scores, cap = scaled_scores(node, q, k.repeat_interleave(heads // shared, 1)), node.get("softcap")
    scores = cap * (scores / cap).tanh() if cap else scores
    scores = scores if bias is None else scores + functional.pad(bias, (0, k.shape[2] - bias.shape[3]))
    keys, queries = torch.arange(k.shape[2]), places[:, None, :, None]
    is_seen = keys <= (queries if node.get("causal", 1) else last[:, None, None, None])
    if node.get("local_window_size", -1) > 0:
        is_seen = is_seen & (keys > queries - node.get("local_window_size"))
    no_sink = scores.new_tensor(0 if node.get("smooth_softmax") else -math.inf)
    spare = (no_sink if sink is None else sink[:, None, None]).expand_as(scores[..., :1])
    weights = torch.cat([torch.where(is_seen, scores, -math.inf), spare], -1).softmax(-1)[..., :-1]
    return [joined_like(given, weights @ v.repeat_interleave(heads // shared, 1)), k, v]


def attend(node: Node, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None) -> Tensor:
    scores = scaled_scores(node, q, k) + (0 if bias is None else bias)
    batch, keys = q.shape[0], torch.arange(k.shape[2])
    if mask is not None:
        if mask.ndim == 1:
            mask = (keys < mask[:batch, None]) & (keys >= (mask[batch:, None] if len(mask) > batch else 0))
        is_kept = mask.reshape(batch, 1, -1, len(keys)) > 0
        scores = scores + torch.where(is_kept, 0, node.get("mask_filter_value", -1e4))
    if node.get("unidirectional"):
        scores = torch.where(keys <= keys[-q.shape[2] :, None], scores, -math.inf)
    return (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)


def multi_head(node: Node, q: Tensor, k: Tensor, v: Tensor, *inputs: Tensor | None) -> list[Tensor]:
    bias, mask, score_bias, past_k, past_v = padded(inputs, 5)
    if bias is not None:
        parts = bias.tensor_split([q.shape[2], 2 * q.shape[2]])
        q, k, v = (x + part if x.ndim == 3 else x for x, part in zip((q, k, v), parts, strict=True))
    q, k, v = (split_heads(x, node.get("num_heads")) for x in (q, k, v))
    if past_k is not None and past_v is not None:
        k, v = torch.cat([past_k, k], 2), torch.cat([past_v, v], 2)
    return [attend(node, q, k, v, mask, score_bias), k, v]


def projected(node: Node, x: Tensor, weights: Tensor, bias: Tensor, *inputs: Tensor | None) -> list[Tensor]:
    mask, past, score_bias = padded(inputs, 3)
    width = node.get("qkv_hidden_sizes", [len(bias) // 3])[0]
    parts = (x @ weights + bias).tensor_split([width, 2 * width], 2)
    q, k, v = (split_heads(part, node.get("num_heads")) for part in parts)
    if past is None:
        return [attend(node, q, k, v, mask, score_bias)]
    present = torch.cat([past, torch.stack([k, v])], 3)
    return [attend(node, q, present[0], present[1], mask, score_bias), present]


FORMS: dict[str, Form] = {
    MICROSOFT + "GroupQueryAttention": group_query,
    MICROSOFT + "MultiHeadAttention": multi_head,
    MICROSOFT + "Attention": projected,
    MICROSOFT + "RotaryEmbedding": rotary,
}
