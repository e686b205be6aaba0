"""ONNX's Loop and If, from Python functions."""

from collections.abc import Callable, Sequence

from stoker._export.shaping import flip, take
from stoker._export.sizes import Extent, least
from stoker._export.values import Builder, Value

Values = list[Value]


def choose(condition: Value, if_true: Callable[[], Values], if_false: Callable[[], Values]) -> Values:
    builder = condition.builder
    with builder.body() as first:
        first.outputs = if_true()
    with builder.body() as second:
        second.outputs = if_false()
    specs = [(x.dtype, x.shape) for x in first.outputs]
    return builder.add_several("If", [condition], specs, then_branch=first, else_branch=second)


def repeat_while(
    builder: Builder, goes_on: Callable[[Values], Value], step: Callable[[Values], Values], start: Values
) -> Values:
    starts = goes_on(start)
    with builder.body() as body:
        builder.parameter("int64", ())
        builder.parameter("bool", ())
        state = step([builder.parameter(x.dtype, x.shape) for x in start])
        body.outputs = [goes_on(state), *state]
    specs = [(x.dtype, x.shape) for x in start]
    return builder.add_several("Loop", [builder.absent, starts, *start], specs, body=body)


def scan(
    builder: Builder,
    step: Callable[[Values, Values], Values],
    start: Sequence[Value],
    stacks: Sequence[Value],
    length: Extent,
    reverse: bool = False,
) -> Values:
    """`step` takes the state and a slice of each stack. It gives the next state, and then slices to stack."""
    with builder.body() as body:
        count, goes_on = builder.parameter("int64", ()), builder.parameter("bool", ())
        state = [builder.parameter(x.dtype, x.shape) for x in start]
        place = builder.scalar(length - 1, "int64") - count if reverse else count
        body.outputs = [goes_on, *step(state, [take(stack, place, 0) for stack in stacks])]
    specs = [(x.dtype, x.shape) for x in start]
    specs += [(x.dtype, (length, *x.shape)) for x in body.outputs[1 + len(start) :]]
    inputs = [builder.scalar(length, "int64"), builder.constant(True), *start]
    results = builder.add_several("Loop", inputs, specs, body=body)
    stacked = results[len(start) :]
    if least(length) == 0:  # a loop that never ran does not know the shape of its slices
        stacked = [
            builder.add("Reshape", [x, builder.vector(x.shape)], x.dtype, x.shape, allowzero=1)
            for x in stacked
        ]
    return [*results[: len(start)], *(flip(x, 0) if reverse else x for x in stacked)]
