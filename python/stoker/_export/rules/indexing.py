"""Views, gathers and scatters."""

from stoker._export.graph import Node
from stoker._export.rules.elementwise import maximum, minimum
from stoker._export.shaping import (
    arange,
    axes_behind,
    broadcast,
    concatenate,
    pad,
    reshape,
    slice_axis,
    take,
    transpose,
    unreshaped,
)
from stoker._export.sizes import Extent, least, most, product, with_extent
from stoker._export.translator import Rule, Translator
from stoker._export.values import Value, apply, cast, equal, held, zero_or_fault

_REDUCTIONS = {"sum": "add", "product": "mul", "max": "max", "min": "min"}


def _iota(translator: Translator, node: Node) -> Value:
    return reshape(arange(translator.builder, product(node.shape), held(node.dtype)), node.shape)


def _slice(_: Translator, node: Node, x: Value) -> Value:
    axis = node.attributes["axis"]
    return slice_axis(x, axis, node.attributes["start"], node.shape[axis], node.attributes["step"])


def _window(translator: Translator, node: Node, x: Value) -> Value:
    axis = node.attributes["axis"]
    positions, taps = node.shape[axis : axis + 2]
    starts = reshape(arange(translator.builder, positions) * node.attributes["stride"], (positions, 1))
    return take(x, starts + arange(translator.builder, taps) * node.attributes["dilation"], axis)


def _pad(_: Translator, node: Node, x: Value, fill: Value) -> Value:
    for axis, step in enumerate(node.attributes["steps"]):
        if step != 1:
            shape, count = x.shape, x.shape[axis]
            x = reshape(x, with_extent(shape, axis, count, 1))
            x = pad(x, with_extent(shape, axis, count, step), [0] * x.rank, fill)
            x = reshape(x, with_extent(shape, axis, count * step))
    return pad(x, node.shape, node.attributes["before"], fill)


def _check_index(_: Translator, node: Node, x: Value) -> Value:
    wide = x if x.is_float else cast(x, "int64")
    is_right = (wide >= node.attributes["low"]) & (wide < node.attributes["high"])
    if x.is_float:
        is_right = is_right & equal(apply("Floor", x), x)
    what, _separator, demand = node.label.partition("\n")
    return cast(x, "int32") + zero_or_fault(~is_right, f"{what} is out of range. {demand}".strip())


def _before_wrapping(node: Node) -> Node:
    """The checked indices, if `node` only counts the negative ones from the end."""
    match node:
        case Node("select", [Node("less", [Node("check_index") as checked, zero]), Node("add", [a, _]), b]):
            if checked is a is b and zero.op == "constant" and zero.attributes["value"] == 0:
                return checked
    return node


def _never_negative(translator: Translator, node: Node, *_: Value) -> Value | None:
    checked = _before_wrapping(node)
    is_needless = (
        checked is not node and checked.shape == node.shape and least(checked.attributes["low"]) >= 0
    )
    return translator[checked] if is_needless else None


def _clamped(node: Node, indices: Value, extent: Extent) -> Value:
    source = _before_wrapping(node.inputs[1].behind("reshape", "broadcast"))
    is_checked = source.op == "check_index" and most(source.attributes["high"] - extent) <= 0
    return indices if is_checked else minimum(maximum(indices, 0), extent - 1)


def _gather(translator: Translator, node: Node, x: Value, indices: Value) -> Value:
    if indices.shape[0] == indices.shape[2] == 1:
        source, axes = axes_behind(x, 1)
        source, axis = (source, axes[0]) if len(axes) == 1 else (x, 1)
        if source is x and x.shape[0] == 1:
            source, axis = reshape(x, x.shape[1:]), 0
        return reshape(take(source, _clamped(node, unreshaped(indices), x.shape[1]), axis), node.shape)
    indices = broadcast(_clamped(node, indices, x.shape[1]), node.shape)
    return translator.builder.add("GatherElements", [x, indices], x.dtype, node.shape, axis=1)


def _scatter(translator: Translator, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    indices = broadcast(_clamped(node, indices, x.shape[1]), updates.shape)
    combine = node.attributes["combine"]
    options = {"reduction": _REDUCTIONS[combine]} if combine in _REDUCTIONS else {}
    return translator.builder.add(
        "ScatterElements", [x, indices, updates], x.dtype, x.shape, axis=1, **options
    )


RULES: dict[str, Rule] = {
    "broadcast": lambda _, node, x: broadcast(x, node.shape),
    "check_index": _check_index,
    "concatenate": lambda _, node, *parts: concatenate(parts, node.attributes["axis"]),
    "gather": _gather,
    "iota": _iota,
    "pad": _pad,
    "reshape": lambda _, node, x: reshape(x, node.shape),
    "scatter": _scatter,
    "select": _never_negative,
    "slice": _slice,
    "transpose": lambda _, node, x: transpose(x, node.attributes["permutation"]),
    "window": _window,
}
