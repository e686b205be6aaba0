"""Softmax, and the normalizations of layers and batches."""

from collections.abc import Sequence

from stoker._export.graph import Node
from stoker._export.rules.elementwise import sqrt
from stoker._export.shaping import along, broadcast, full, reduce, reshape, transpose, untransposed, with_rank
from stoker._export.translator import Rule, Translator
from stoker._export.values import Value


def _variance(x: Value, axes: Sequence[int]) -> Value:
    x, order = untransposed(x)
    axes = [order[axis] for axis in axes]
    centred = x - reduce("ReduceMean", x, axes)
    return transpose(reduce("ReduceMean", centred * centred, axes), order)


def _layer_norm(translator: Translator, node: Node, x: Value, *affine: Value) -> Value:
    builder, axes, epsilon = translator.builder, node.attributes["axes"], node.attributes["epsilon"]
    first = x.rank - len(axes)
    shapes = [with_rank(factor, x.rank).shape for factor in affine]
    is_trailing = axes[0] == first and all(n == 1 for shape in shapes for n in shape[:first])
    if is_trailing and builder.opset >= 17 and x.dtype == "float32" and isinstance(epsilon, int | float):
        rows = [
            broadcast(reshape(f, s[first:]), x.shape[first:]) for f, s in zip(affine, shapes, strict=True)
        ]
        return builder.add(
            "LayerNormalization", [x, *rows], x.dtype, x.shape, axis=first, epsilon=float(epsilon)
        )
    scaled = (x - reduce("ReduceMean", x, axes)) / sqrt(_variance(x, axes) + epsilon) * affine[0]
    return scaled + affine[1] if affine[1:] else scaled


def channels_of(factor: Value, x: Value) -> Value | None:
    """`factor` as a vector, if it is a constant with a number for each of ONNX's channels in `x`."""
    inner, order = untransposed(x)
    if factor.array is None or inner.rank < 2 or factor.rank > x.rank:
        return None
    expected = tuple(inner.shape[1] if axis == 1 else 1 for axis in order)
    return reshape(factor, inner.shape[1:2]) if with_rank(factor, x.rank).shape == expected else None


def _batch_norm(translator: Translator, node: Node, centred: Value, gain: Value) -> Value | None:
    """Its offset comes later, as a convolution's bias does."""
    root, scale = node.inputs[1].behind("reshape"), None
    if root.op == "multiply":
        root, scale = root.inputs
    match node.inputs[0], root:
        case Node("subtract", [source, mean]), Node("rsqrt", [Node("add", [variance, epsilon])]):
            x, builder = translator[source], translator.builder
        case _:
            return None
    means, number = channels_of(translator[mean], x), translator.number(epsilon)
    if means is None or number is None or channels_of(gain, x) is None or x.dtype != "float32":
        return None
    scales = full(builder, means.shape, 1, x.dtype) if scale is None else translator[scale]
    if not scales.shape == translator[variance].shape == means.shape:
        return None
    inner, order = untransposed(x)
    inputs = [inner, scales, full(builder, means.shape, 0, x.dtype), means, translator[variance]]
    return transpose(builder.add("BatchNormalization", inputs, x.dtype, inner.shape, epsilon=number), order)


def _sparse_cross_entropy(translator: Translator, node: Node, logits: Value, labels: Value) -> Value:
    axis, shape = logits.rank - 1, (*labels.shape, 1)
    inputs = [along("LogSoftmax", logits, axis), reshape(labels, shape)]
    return -reshape(
        translator.builder.add("GatherElements", inputs, logits.dtype, shape, axis=axis), node.shape
    )


RULES: dict[str, Rule] = {
    "layer_norm": _layer_norm,
    "log_softmax": lambda _, node, x: along("LogSoftmax", x, x.rank - 1),
    "multiply": _batch_norm,
    "softmax": lambda _, node, x: along("Softmax", x, x.rank - 1),
    "sparse_cross_entropy": _sparse_cross_entropy,
    "variance": lambda _, node, x: _variance(x, node.attributes["axes"]),
}
