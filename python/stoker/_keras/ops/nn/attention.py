"""Attention."""

import math
from typing import Any

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import widened


def _with_capped_scores(
    query: Array, key: Array, value: Array, bias: Any, mask: Any, scale: float, is_causal: bool, cap: float
) -> Array:
    """The blocked kernel has no cap, so the scores are written out."""
    key, value = (ops.repeat(x, query.shape[2] // x.shape[2], 2) for x in (key, value))
    scores = cap * ops.tanh(ops.einsum("bqhw,bkhw->bhqk", widened(query), widened(key)) * (scale / cap))
    if bias is not None:
        scores = scores + bias
    visible = ops.broadcast_to(True if mask is None else mask, scores.shape)
    weights = ops.softmax(ops.where(ops.tril(visible) if is_causal else visible, scores, -1e30))
    return ops.einsum("bhqk,bkhw->bqhw", weights.astype(value.dtype), value)


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Array:
    query, key, value = Array(query), Array(key), Array(value)
    if scale is not None and Array(scale).is_traced:
        query, scale = query * scale, 1
    scale = 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else float(scale)
    if attn_logits_soft_cap is None:
        return parts.attention(query, key, value, bias, mask, scale, is_causal)
    return _with_capped_scores(query, key, value, bias, mask, scale, is_causal, attn_logits_soft_cap)
