"""Reductions, running totals, sorting and matrix products."""

import math
from collections.abc import Sequence

from stoker._export.graph import Node
from stoker._export.loops import scan
from stoker._export.shaping import (
    axes_behind,
    full,
    matmul,
    pad,
    reduce,
    reshape,
    slice_axis,
    transpose,
    unreshaped,
)
from stoker._export.sizes import Size, least, product, with_extent
from stoker._export.translator import Rule, Translator
from stoker._export.values import Value, apply, cast, equal, where

_REDUCTIONS = {"sum": "ReduceSum", "product": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}
_PAIRWISE = {"product": "Mul", "max": "Max", "min": "Min"}
_SIGN_BIT = 1 << 63


def _signed(x: Value) -> Value:
    """In the same order, and in a dtype for which runtimes have kernels."""
    return cast(x + _SIGN_BIT if x.dtype == "uint64" else x, "int64") if x.is_unsigned else x


def cumulative_sum(x: Value, axis: int) -> Value:
    signed = cast(x, "int64") if x.is_unsigned else x
    inputs = [signed, x.builder.constant(axis, "int64")]
    return cast(x.builder.add("CumSum", inputs, signed.dtype, x.shape), x.dtype)


def _cumulated(x: Value, axis: int, combine: str) -> Value:
    if combine == "sum":
        return cumulative_sum(x, axis)
    order = [{0: axis, axis: 0}.get(i, i) for i in range(x.rank)]
    x = transpose(x, order)
    first = full(x.builder, x.shape[1:], 1, x.dtype) if combine == "product" else slice_axis(x, 0, 0, 1)

    def step(state: list[Value], now: list[Value]) -> list[Value]:
        return [apply(_PAIRWISE[combine], state[0], now[0])] * 2

    return transpose(scan(x.builder, step, [reshape(first, x.shape[1:])], [x], x.shape[0])[1], order)


def _reduced(x: Value, axes: Sequence[int], combine: str) -> Value:
    if x.is_float or combine in ("max", "min"):
        extreme = cast(reduce(_REDUCTIONS[combine], _signed(x), axes), x.dtype)
        return extreme + _SIGN_BIT if x.dtype == "uint64" else extreme
    # ONNX Runtime reduces integers as floats, which neither wrap nor keep 64 bits. Its running totals do.
    for axis in axes:
        if least(x.shape[axis]) == 0:
            x = pad(x, with_extent(x.shape, axis, x.shape[axis] + 1), [0] * x.rank, int(combine == "product"))
        x = slice_axis(_cumulated(x, axis, combine), axis, x.shape[axis] - 1, 1)
    return x


def _reduce(_: Translator, node: Node, x: Value) -> Value:
    return reshape(_reduced(*axes_behind(x, node.attributes["axis"]), node.attributes["combine"]), node.shape)


def _mean(translator: Translator, node: Node, *_: Value) -> Value | None:
    total, divisor = node.inputs[0].behind("reshape"), node.inputs[1]
    if total.op != "reduce" or total.attributes["combine"] != "sum" or divisor.op != "constant":
        return None
    x, axis, count = translator[total.inputs[0]], total.attributes["axis"], divisor.attributes["value"]
    if x.shape[axis] != (count if isinstance(count, Size) else translator.number(divisor)):
        return None
    return reshape(reduce("ReduceMean", *axes_behind(x, axis)), node.shape)


def _fold(_: Translator, node: Node, x: Value, weights: Value | None = None) -> Value:
    return _reduced(
        x if weights is None else x * weights, node.attributes["axes"], node.attributes["combine"]
    )


def _first_extreme(x: Value, axis: int, combine: str) -> Value:
    op, shape = "ArgMax" if combine == "max" else "ArgMin", with_extent(x.shape, axis, 1)
    return cast(x.builder.add(op, [_signed(x)], "int64", shape, axis=axis), "int32")


def _arg_fold(_: Translator, node: Node, x: Value) -> Value:
    folded = node.attributes["axes"]
    x = transpose(x, [*(axis for axis in range(x.rank) if axis not in folded), *folded])
    rows = reshape(x, (product(node.shape), product(x.shape[-len(folded) :])))
    return reshape(_first_extreme(rows, 1, "max"), node.shape)


def argsort(x: Value, axis: int) -> Value:
    """Stable, and in int64."""
    x = where(equal(x, x), x, math.inf) if x.is_float else _signed(x)
    inputs, results = [x, x.builder.vector([x.shape[axis]])], [(x.dtype, x.shape), ("int64", x.shape)]
    return x.builder.add_several("TopK", inputs, results, axis=axis, largest=0)[1]


def _matmul(_: Translator, node: Node, a: Value, b: Value) -> Value:
    depth = b.shape[-2]
    a = reshape(a, (*node.shape[:-1], depth))
    # MatMul broadcasts, so one matrix for all needs neither a batch of its own nor flat rows.
    if b.op == "Expand" and b.inputs[0].shape[-2:] == b.shape[-2:]:
        b = b.inputs[0]
    elif a.op == "Expand" and a.inputs[0].shape[-2:] == a.shape[-2:]:
        a = a.inputs[0]
    if all(n == 1 for n in b.shape[:-2]):
        b, rows = reshape(b, b.shape[-2:]), unreshaped(a)
        a = rows if rows.rank > 1 and rows.shape[-1] == depth else a
    if node.inputs[0].dtype == "int8":
        return reshape(matmul(cast(a, "int8"), cast(b, "int8"), "MatMulInteger"), node.shape)
    return reshape(matmul(a, b), node.shape)


RULES: dict[str, Rule] = {
    "arg_fold": _arg_fold,
    "arg_reduce": lambda _, node, x: _first_extreme(x, node.attributes["axis"], node.attributes["combine"]),
    "argsort": lambda _, node, x: cast(argsort(x, node.attributes["axis"]), "int32"),
    "cumulate": lambda _, node, x: _cumulated(x, node.attributes["axis"], node.attributes["combine"]),
    "divide": _mean,
    "fold": _fold,
    "matmul": _matmul,
    "reduce": _reduce,
}
