"""Attention and RotaryEmbedding, in the specification's steps."""

import math
from contextvars import ContextVar

import torch
from torch import Tensor
from torch.nn import functional

from ..dtypes import rounded
from ..node import Node
from .reference import Form

# A fused kernel stores no weights, so its backward pass reads the result as it was stored. This adds that rounding.
GRADIENT_FROM_STORED_RESULT = ContextVar("GRADIENT_FROM_STORED_RESULT", default=False)


def split_heads(x: Tensor, count: int) -> Tensor:
    return x if x.ndim == 4 else x.unflatten(2, (count, -1)).transpose(1, 2)


def joined_like(given: Tensor, x: Tensor) -> Tensor:
    return x if given.ndim == 4 else x.transpose(1, 2).flatten(2)


def attention_bias(node: Node, scores: Tensor, mask: Tensor | None, past: int, lengths: Tensor | None) -> Tensor:
    queries, keys = scores.shape[2:]
    bias = torch.zeros_like(scores)
    if mask is not None:
        added = torch.where(mask, 0, -math.inf) if mask.dtype == torch.bool else mask
        missing = keys - mask.shape[-1] if node.opset >= 24 else 0  # Before that, one column broadcasts.
        bias = bias + functional.pad(added.to(scores.dtype), (0, missing), value=-math.inf)
    key = torch.arange(keys)
    position = torch.arange(queries)[:, None] + (past if lengths is None else lengths.reshape(-1, 1, 1, 1) - queries)
    limits = [] if lengths is None else [key < lengths.reshape(-1, 1, 1, 1)]
    limits += [key <= position] * node.get("is_causal", 0)
    limits += [key >= position - node.get("left_window_size", -1)] * (node.get("left_window_size", -1) >= 0)
    limits += [key <= position + node.get("right_window_size", -1)] * (node.get("right_window_size", -1) >= 0)
    for is_allowed in limits:
        bias = bias + torch.where(is_allowed, 0, -math.inf)
    return bias


def attention(node: Node, given: Tensor, k: Tensor, v: Tensor, *optional: Tensor | None) -> list[Tensor]:
    mask, past_k, past_v, lengths = [*optional, None, None, None, None][:4]
    q = split_heads(given, node.get("q_num_heads"))
    k, v = (split_heads(x, node.get("kv_num_heads")) for x in (k, v))
    if past_k is not None and past_v is not None:
        k, v = torch.cat([past_k, k], 2), torch.cat([past_v, v], 2)
    sharing, cap = q.shape[1] // k.shape[1], node.get("softcap", 0)
    scores = q @ k.repeat_interleave(sharing, 1).mT * node.get("scale", q.shape[3] ** -0.5)
    capped = cap * (scores / cap).tanh() if cap else scores
    bias = attention_bias(node, scores, mask, 0 if past_k is None else past_k.shape[2], lengths)
    is_empty = (bias == -math.inf).all(-1, keepdim=True)
    weights = torch.where(is_empty, 0, torch.where(is_empty, 0, capped + bias).softmax(-1))
    shown = [scores, capped, capped + bias, weights][node.get("qk_matmul_output_mode", 0)]
    y = weights @ v.repeat_interleave(sharing, 1)
    if GRADIENT_FROM_STORED_RESULT.get():
        total = torch.where(is_empty, 0, capped + bias).logsumexp(-1, keepdim=True)
        y = y - (rounded(y, node.first.dtype) - y).detach().nan_to_num(0) * (total - total.detach())
    return [joined_like(given, y), k, v, shown]


def rotary(node: Node, given: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None) -> Tensor:
    x = split_heads(given, node.get("num_heads"))
    turned = node.get("rotary_embedding_dim") or x.shape[3]
    cos, sin = ((cache if positions is None else cache[positions])[:, None] for cache in (cos, sin))
    a, b = (x[..., :turned:2], x[..., 1:turned:2]) if node.get("interleaved") else x[..., :turned].chunk(2, -1)
    pairs = torch.stack([cos * a - sin * b, sin * a + cos * b], -1 if node.get("interleaved") else -2)
    return joined_like(given, torch.cat([pairs.flatten(-2), x[..., turned:]], -1))


FORMS: dict[str, Form] = {"Attention": attention, "RotaryEmbedding": rotary}
