"""Attention, as ONNX's own op where the opset has it."""

import math

from stoker._export.graph import Node
from stoker._export.rules.random import uniform
from stoker._export.shaping import along, arange, broadcast, matmul, reshape, slice_axis, transpose
from stoker._export.sizes import product
from stoker._export.translator import Rule, Translator
from stoker._export.values import Value, equal, where

FIRST_OPSET = 23
# It is finite, so a query that sees no key weighs them all equally.
_HIDDEN_SCORE = -2e38
_HEADS_FIRST = (0, 2, 1, 3)


def _for_each_head(x: Value, query: Value) -> Value:
    (batch, groups, *rest), heads = x.shape, query.shape[1]
    if groups == heads:
        return x
    assert isinstance(groups, int)
    spread = broadcast(reshape(x, (batch, groups, 1, *rest)), (batch, groups, heads // groups, *rest))
    return reshape(spread, (batch, heads, *rest))


def _dropped(weights: Value, seeds: Value, rate: float) -> Value:
    batch, *rest = weights.shape
    key0, key1, first = (reshape(slice_axis(seeds, 1, i, 1), (batch, 1, 1, 1)) for i in range(3))
    counters = first + reshape(arange(weights.builder, product(rest), "uint32"), tuple(rest))
    return where(uniform(key0, key1, counters) < 1 - rate, weights * (1 / (1 - rate)), 0)


def _attention(translator: Translator, node: Node, *inputs: Value) -> Value:
    builder, scale, rate = translator.builder, node.attributes["scale"], node.attributes.get("dropout", 0)
    query, key, value = (transpose(x, _HEADS_FIRST) for x in inputs[:3])
    queries, keys, is_causal = query.shape[2], key.shape[2], node.attributes["causal"]
    bias = inputs[-1] if len(inputs) > (4 if rate else 3) else None
    is_own = builder.opset >= FIRST_OPSET and not rate and query.dtype == "float32"
    is_own = is_own and isinstance(scale, int | float) and scale > 0

    hidden = None if bias is None else equal(bias, -math.inf)
    if is_causal and (bias is not None or not is_own):
        is_later = arange(builder, keys) > reshape(arange(builder, queries), (queries, 1))
        hidden, is_causal = is_later if hidden is None else hidden | is_later, False
    if hidden is not None:
        bias = where(hidden, _HIDDEN_SCORE, builder.constant(0, query.dtype) if bias is None else bias)

    if is_own:
        mask = [] if bias is None else [broadcast(bias, (*bias.shape[:2], queries, keys))]
        shape, options = (
            (*query.shape[:3], value.shape[3]),
            {"is_causal": int(is_causal), "scale": float(scale)},
        )
        result = builder.add("Attention", [query, key, value, *mask], query.dtype, shape, **options)
        return transpose(result, _HEADS_FIRST)
    scores = matmul(query * scale, transpose(_for_each_head(key, query), (0, 1, 3, 2)))
    weights = along("Softmax", scores if bias is None else scores + bias, 3)
    weights = _dropped(weights, inputs[3], rate) if rate else weights
    return transpose(matmul(weights, _for_each_head(value, query)), _HEADS_FIRST)


RULES: dict[str, Rule] = {"attention": _attention}
