"""Convolutions and pooling."""

import math
from dataclasses import dataclass
from typing import Any

from stoker._export.graph import Node
from stoker._export.rules.normalization import channels_of
from stoker._export.shaping import pad, reshape, transpose, untransposed
from stoker._export.sizes import Extent, Shape, combine, fixed, most
from stoker._export.translator import Rule, Translator
from stoker._export.values import Value


def _channels_first(x: Value) -> Value:
    return transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)])


def _channels_last(x: Value) -> Value:
    return transpose(x, [0, *range(2, x.rank), 1])


def _filters_first(kernel: Value) -> Value:
    return transpose(kernel, [kernel.rank - 1, kernel.rank - 2, *range(kernel.rank - 2)])


@dataclass(frozen=True)
class _Axis:
    """Windows along one axis."""

    extent: Extent
    positions: Extent
    before: Extent
    taps: int
    stride: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def covered(self) -> Extent:
        return (self.positions - 1) * self.stride + self.span

    def fixed_padding(self) -> tuple[int, int] | None:
        """One that gives these windows at every size."""
        after = max(most(self.covered - self.extent - self.before), 0)
        fits = (self.extent + self.before + after - self.span) // self.stride + 1 == self.positions
        return (self.before, after) if fits and isinstance(self.before, int) else None

    def is_same(self) -> bool:
        if self.dilation != 1 or self.taps < self.stride:  # where ONNX Runtime has no SAME_UPPER
            return False
        before = combine("max", self.covered - self.extent, 0) // 2
        return self.positions == (self.extent + self.stride - 1) // self.stride and self.before == before


def _axes(extents: Shape, positions: Shape, before: Shape, *steps: Shape) -> list[_Axis] | None:
    """`steps` are the taps, strides and dilations, which ONNX needs to know."""
    if any(fixed(numbers) is None for numbers in steps):
        return None
    return [_Axis(*numbers) for numbers in zip(extents, positions, before, *steps, strict=True)]


def _window_attributes(axes: list[_Axis]) -> dict[str, Any]:
    attributes = {"kernel_shape": [a.taps for a in axes], "strides": [a.stride for a in axes]}
    is_dilated = any(a.dilation != 1 for a in axes)
    return {**attributes, "dilations": [a.dilation for a in axes]} if is_dilated else attributes


def _padding_attributes(axes: list[_Axis]) -> dict[str, Any] | None:
    pairs = [pair for a in axes if (pair := a.fixed_padding())]
    # ONNX Runtime pools no window that is all padding.
    if len(pairs) == len(axes) and all(max(pair) < a.span for pair, a in zip(pairs, axes, strict=True)):
        return {"pads": [pair[side] for side in (0, 1) for pair in pairs]}
    return {"auto_pad": "SAME_UPPER"} if all(a.is_same() for a in axes) else None


def _slide(op: str, x: Value, axes: list[_Axis], fill: float, *rest: Value, **attributes: Any) -> Value:
    """Both `x` and the result have their channels last."""
    x = _channels_first(x)
    padding = _padding_attributes(axes)
    if padding is None:
        x = pad(x, (*x.shape[:2], *(a.covered for a in axes)), [0, 0, *(a.before for a in axes)], fill)
    shape = (x.shape[0], rest[0].shape[0] if rest else x.shape[1], *(a.positions for a in axes))
    attributes |= _window_attributes(axes) | (padding or {})
    return _channels_last(x.builder.add(op, [x, *rest], x.dtype, shape, **attributes))


def _axes_of_convolution(node: Node, image: Shape, positions: Shape, kernel: Value) -> list[_Axis] | None:
    before, strides, dilations = (node.attributes[name] for name in ("before", "strides", "dilations"))
    axes = _axes(image[1:-1], positions[1:-1], before, kernel.shape[:-2], strides, dilations)
    return axes if kernel.is_float and isinstance(node.attributes["groups"], int) else None


def _conv(_: Translator, node: Node, x: Value, kernel: Value) -> Value | None:
    axes = _axes_of_convolution(node, x.shape, node.shape, kernel)
    return (
        _slide("Conv", x, axes, 0, _filters_first(kernel), group=node.attributes["groups"]) if axes else None
    )


def _conv_transpose(translator: Translator, node: Node, x: Value, kernel: Value) -> Value | None:
    if not (axes := _axes_of_convolution(node, node.shape, x.shape, kernel)):
        return None
    inputs = [_channels_first(x), _filters_first(kernel)]
    attributes = _window_attributes(axes) | {"group": node.attributes["groups"]}
    outer = (node.shape[0], node.shape[-1])
    shape = (*outer, *node.shape[1:-1])
    before, after = fixed([a.before for a in axes]), fixed([a.covered - a.before - a.extent for a in axes])
    if before and after and all(-n < a.stride for n, a in zip(after, axes, strict=True)):
        attributes["pads"] = [*before, *(max(n, 0) for n in after)]
        attributes["output_padding"] = [max(-n, 0) for n in after]
        return _channels_last(translator.builder.add("ConvTranspose", inputs, x.dtype, shape, **attributes))
    covered = (*outer, *(a.covered for a in axes))
    whole = translator.builder.add("ConvTranspose", inputs, x.dtype, covered, **attributes)
    return _channels_last(pad(whole, shape, [0, 0, *(a.before * -1 for a in axes)]))


def _bias(translator: Translator, node: Node, x: Value, bias: Value) -> Value | None:
    """As the third input of the op before it."""
    (inner, order), source = untransposed(x), node.inputs[0]
    if inner.op == "BatchNormalization":
        has_room = inner.inputs[2].array is not None and not inner.inputs[2].array.any()
    else:
        has_room = inner.op in ("Conv", "ConvTranspose") and len(inner.inputs) == 2
    while source.op in ("transpose", "reshape") and len(translator.users[source]) == 1:
        source = source.inputs[0]
    if not has_room or len(translator.users[source]) > 1 or (vector := channels_of(bias, x)) is None:
        return None
    inputs = [*inner.inputs[:2], vector, *inner.inputs[3:]]
    return transpose(x.builder.add(inner.op, inputs, x.dtype, inner.shape, **inner.attributes), order)


def _pooled(translator: Translator, fold: Node, combine: str) -> tuple[Node, list[_Axis]] | None:
    """The image and the windows, if `fold` combines those of every spatial axis."""
    if fold.op != "fold" or len(fold.inputs) != 1 or fold.dtype != "float32":
        return None
    rank, windows, source = len(fold.shape) // 2 - 1, [], fold.inputs[0]
    if fold.attributes["combine"] != combine or list(fold.attributes["axes"]) != [*range(2, 2 * rank + 1, 2)]:
        return None
    for axis in range(1, rank + 1):
        if source.op != "window" or source.attributes["axis"] != axis:
            return None
        windows.append(source.attributes)
        source = source.inputs[0]
    shape, before = fold.inputs[0].shape, (0,) * (rank + 2)
    strides, dilations = (tuple(window[name] for window in windows) for name in ("stride", "dilation"))
    if source.op == "pad" and translator.number(source.inputs[1]) == (0 if combine == "sum" else -math.inf):
        image, starts = source.inputs[0], source.attributes["before"]
        is_spatial = (image.shape[0], image.shape[-1]) == (source.shape[0], source.shape[-1])
        if is_spatial and set(source.attributes["steps"]) == {1}:
            source, before = image, starts
    axes = _axes(source.shape[1:-1], shape[1:-1:2], before[1:-1], shape[2:-1:2], strides, dilations)
    return (source, axes) if axes and rank <= 3 and len(shape) == 2 * rank + 2 else None


def _max_pool(translator: Translator, node: Node, *_: Value) -> Value | None:
    if (found := _pooled(translator, node, "max")) is None:
        return None
    return reshape(_slide("MaxPool", translator[found[0]], found[1], -math.inf), node.shape)


def _average_pool(translator: Translator, node: Node, _: Value, divisor: Value) -> Value | None:
    total, counts = (_pooled(translator, x.behind("reshape"), "sum") for x in node.inputs)
    if total is None or any(a.dilation != 1 for a in total[1]):
        return None
    image, axes = translator[total[0]], total[1]
    if node.shape != (image.shape[0], *(a.positions for a in axes), image.shape[-1]):
        return None
    if divisor.number == math.prod(a.taps for a in axes):
        return _slide("AveragePool", image, axes, 0, count_include_pad=1)
    counts_ones = counts and counts[1] == axes and translator.number(counts[0].behind("broadcast")) == 1
    return _slide("AveragePool", image, axes, 0) if counts_ones and _padding_attributes(axes) else None


RULES: dict[str, Rule] = {
    "add": _bias,
    "conv": _conv,
    "conv_input_gradient": _conv_transpose,
    "divide": _average_pool,
    "fold": _max_pool,
}
