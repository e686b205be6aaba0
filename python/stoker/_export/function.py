"""A model's forward pass as one ONNX graph: its inputs and outputs, its state, and its variants by size."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stoker._core import serving
from stoker._export.graph import Graph, Node, graph_of
from stoker._export.loops import choose
from stoker._export.rules import RULES
from stoker._export.shaping import reshape, take
from stoker._export.sizes import Size, free_axes
from stoker._export.translator import Translator
from stoker._export.values import Builder, Value, apply, cast, equal, held, zero_or_fault


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: list[int | str | None]  # a free axis has its name, if it equals one of the inputs'


def _port(name: str, dtype: str, shape: Sequence[int | str | None]) -> Port:
    """NumPy, through which most people call a runtime, lacks the other narrow floats."""
    return Port(name, held(dtype) if "float" in dtype and dtype != "float16" else dtype, list(shape))


class _Variant:
    def __init__(self, function: serving.Function, variant: serving.Variant) -> None:
        self.ranges, self.tensors = variant.ranges, variant.tensors
        self.axes = free_axes(self.ranges, [step for step, _ in function.steps])
        self.graph: Graph = graph_of(variant, self.axes)
        self.outputs = self.graph.outputs[: len(function.outputs)]
        self.updates: dict[int, Node] = {
            self.tensors[parameter - len(function.inputs)]: node
            for parameter, node in zip(variant.updated, self.graph.outputs[len(self.outputs) :], strict=True)
        }

    def state(self) -> set[int]:
        """The tensors that a call changes, and that later outputs depend on."""
        nodes = dict(zip(reversed(self.tensors), reversed(self.graph.parameters), strict=False))
        state: set[int] = set()
        while True:
            needed = self.graph.needed_for([*self.outputs, *(self.updates[i] for i in state)])
            if state == (found := {i for i in self.updates if nodes[i] in needed}):
                return state
            state = found


class Function:
    def __init__(self, file: serving.ModelFile) -> None:
        self._function = function = file.description.functions["predict"]
        self._tensors, self._values = file.description.tensors, file.values
        self._variants = [_Variant(function, variant) for variant in function.variants]
        changing = sorted(set().union(*(variant.state() for variant in self._variants)))
        self._seeds = [i for i in changing if self._is_seed(self._tensors[i])]
        self._state = [i for i in changing if i not in self._seeds]

        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        for port in function.inputs:
            shape = [
                n if axis < 0 else function.axes[axis] for n, axis in zip(port.shape, port.axes, strict=True)
            ]
            self.inputs.append(_port(port.name, port.dtype, shape))
        for i, port in enumerate(function.outputs):
            self.outputs.append(_port(self._unused(port.name), port.dtype, self._output_shape(i)))
        for tensor in (self._tensors[i] for i in self._state):
            name, dtype = self._unused(tensor.name or "state"), str(tensor.spec.dtype)
            self.inputs.append(_port(name, dtype, tensor.spec.shape))
            self.outputs.append(_port(self._unused(f"{name}_next"), dtype, tensor.spec.shape))

    @property
    def state_names(self) -> list[tuple[str, str]]:
        """Of each input that holds state, and of the output that gives its next value."""
        inputs, outputs = (
            self.inputs[len(self._function.inputs) :],
            self.outputs[len(self._function.outputs) :],
        )
        return [(a.name, b.name) for a, b in zip(inputs, outputs, strict=True)]

    def uses(self, op: str) -> bool:
        return any(node.op == op for variant in self._variants for node in variant.graph.walk())

    @staticmethod
    def _is_seed(tensor: serving.Tensor) -> bool:
        return tensor.role != "weight" and (str(tensor.spec.dtype), tuple(tensor.spec.shape)) == (
            "uint32",
            (2,),
        )

    def _unused(self, name: str) -> str:
        taken = {port.name for port in (*self.inputs, *self.outputs)}
        while name in taken:
            name += "_output"
        return name

    def _output_shape(self, index: int) -> list[int | str | None]:
        def agreed(axis: int) -> int | str | None:
            pairs = [(v, v.outputs[index].shape[axis]) for v in variants]
            for free, name in enumerate(self._function.axes):
                if all(extent == variant.axes[free] for variant, extent in pairs):
                    return name
            first = pairs[0][1]
            return first if isinstance(first, int) and all(extent == first for _, extent in pairs) else None

        rank = len(self._variants[0].outputs[index].shape)
        variants = [variant for variant in self._variants if len(variant.outputs[index].shape) == rank]
        return list(map(agreed, range(rank)))

    def build(self, builder: Builder) -> None:
        """Fills the builder's root."""
        # Each variant has its own idea of the free extents, so these say only the rank.
        inputs = [builder.parameter(port.dtype, (0,) * len(port.shape), port.name) for port in self.inputs]
        sizes = [self._size_of(axis, inputs) for axis in range(len(self._function.axes))]
        tensors = self._tensor_values(builder, inputs[len(self._function.inputs) :])

        def run(variant: _Variant) -> list[Value]:
            builder.sizes = {
                n: size for n, size in zip(variant.axes, sizes, strict=True) if isinstance(n, Size)
            }
            given = [*inputs[: len(self._function.inputs)], *(tensors[i] for i in variant.tensors)]
            arguments = list(map(_as_argument, given, variant.graph.parameters))
            wanted = [*variant.outputs, *(variant.updates[i] for i in self._state if i in variant.updates)]
            results = iter(Translator(builder, variant.graph, RULES).run(variant.graph, arguments, wanted))
            outputs = [next(results) for _ in variant.outputs]
            outputs += [next(results) if i in variant.updates else tensors[i] for i in self._state]
            return [cast(x, port.dtype) for x, port in zip(outputs, self.outputs, strict=True)]

        def first_that_fits(variants: list[_Variant]) -> list[Value]:
            if len(variants) == 1:
                return run(variants[0])
            fits = [
                (n >= low) & (n <= high) for n, (low, high) in zip(sizes, variants[0].ranges, strict=True)
            ]
            condition = reshape(functools.reduce(operator.and_, fits), ())
            return choose(condition, lambda: run(variants[0]), lambda: first_that_fits(variants[1:]))

        builder.root.outputs = first_that_fits(self._variants)

    def _size_of(self, axis: int, inputs: list[Value]) -> Value:
        """The formulas hold only for sizes that the model takes, so any other is an error."""
        function = self._function
        x, port = next(
            (x, port) for x, port in zip(inputs, function.inputs, strict=False) if axis in port.axes
        )
        builder, place, (step, remainder) = x.builder, port.axes.index(axis), function.steps[axis]
        size = take(builder.add("Shape", [x], "int64", (x.rank,)), builder.vector([place]), 0)
        if not (limits := function.limits(axis)):
            return size
        lows, highs = zip(*(variant.ranges[axis] for variant in self._variants), strict=True)
        is_wrong = (size < min(lows)) | (size > max(highs)) | ~equal(apply("Mod", size, step), remainder)
        message = f"Axis {place} of the input {port.name!r} must be {limits}"
        return size + cast(zero_or_fault(is_wrong, message), "int64")

    def _tensor_values(self, builder: Builder, state: list[Value]) -> dict[int, Value]:
        values = dict(zip(self._state, state, strict=True))
        for i in self._seeds:  # ONNX keeps nothing between calls, so each call draws a seed of its own
            drawn = builder.add("RandomUniform", [], "float32", (2,), shape=[2], high=2.0**24)
            values[i] = cast(drawn, "uint32")
        for i in {i for variant in self._variants for i in variant.tensors} - values.keys():
            values[i] = builder.constant(np.asarray(self._values[i]), name=self._tensors[i].name)
        return values


def _as_argument(x: Value, parameter: Node) -> Value:
    if x.op == "input":
        x = Value("input", [], x.dtype, parameter.shape, x.builder, name=x.name)
    return cast(cast(x, parameter.dtype), held(x.dtype))
