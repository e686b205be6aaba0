"""Branches, loops and custom gradients."""

import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stoker import _core
from stoker._core import Array, ops
from stoker._keras.ops import control_flow, transforms
from stoker._tensorflow.ops.arguments import tensor
from stoker._tensorflow.ops.random import draws_so_far
from stoker._tensorflow.ops.tensor_array import TensorArray

# A loop whose turns are known while it is traced is unrolled so far, and may change its shapes meanwhile.
_MOST_UNROLLED = 256


def _tensors(nest: Any) -> Any:
    return tf.nest.map_structure(lambda x: x if x is None or isinstance(x, TensorArray) else tensor(x), nest)


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    return switch_case(tensor(pred).reshape(()).astype("int32"), [false_fn, true_fn], None)


def switch_case(index: Any, branches: Any, default: Callable[[], Any] | None) -> Any:
    pairs = branches.items() if isinstance(branches, dict) else branches
    numbered: dict[int, Any] = dict(
        pair if isinstance(pair, tuple) else (i, pair) for i, pair in enumerate(pairs)
    )
    functions = [numbered[i] for i in range(len(numbered))] + ([default] if default else [])
    index = tensor(index)
    chosen = ops.where(index < 0, len(functions) - 1, index)
    try:
        return control_flow.switch(chosen, [lambda f=f: _tensors(f()) for f in functions])
    except (TypeError, ValueError) as error:
        if not chosen.is_traced:
            raise
        raise _core.TraceError(f"The branches cannot be compiled as one: {error}") from error


def case(pairs: Any, default: Callable[[], Any] | None, exclusive: bool, strict: bool) -> Any:
    predicates, functions = zip(*(pairs.items() if isinstance(pairs, dict) else pairs), strict=True)
    first = ops.argmax(ops.stack([*map(tensor, predicates), Array(True)]))
    return switch_case(first, list(functions), default)


def while_loop(
    goes_on: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any,
    parallel_iterations: int,
    back_prop: bool,
    swap_memory: bool,
    maximum_iterations: Any,
) -> Any:
    def step(*state: Any) -> Any:
        result = body(*state)
        return _tensors(
            list(result) if isinstance(result, list | tuple) and len(result) == len(state) else [result]
        )

    state = _tensors(list(loop_vars))
    for turn in itertools.count():
        left = None if maximum_iterations is None else tensor(maximum_iterations) - turn
        wanted = tensor(goes_on(*state)).reshape(())
        wanted = wanted if left is None else wanted & (left > 0)
        is_long = turn >= _MOST_UNROLLED and _core.is_tracing() and not _core.is_taping()
        if wanted.is_traced or (is_long and not _has_lists(state)):
            state = _in_the_engine(goes_on, step, state, left)
            break
        if not wanted:
            break
        state = step(*state)
    if not back_prop:
        state = tf.nest.map_structure(lambda x: ops.stop_gradient(x) if isinstance(x, Array) else x, state)
    return tf.nest.pack_sequence_as(loop_vars, tf.nest.flatten(state))


def _has_lists(state: Any) -> bool:
    return any(isinstance(x, TensorArray) for x in tf.nest.flatten(state))


def _in_the_engine(
    goes_on: Callable[..., Any], step: Callable[..., Any], state: Any, left: Array | None
) -> Any:
    if _has_lists(state) or (_core.is_taping() and (left is None or left.is_traced)):
        raise _core.TraceError("This loop's length depends on values. Give it maximum_iterations.")
    try:
        return control_flow.while_loop(lambda *s: tensor(goes_on(*s)).reshape(()), step, state, left)
    except (TypeError, ValueError) as error:
        raise _core.TraceError(f"The loop cannot be compiled: {error}") from error


def map_fn(function: Callable[[Any], Any], elements: Any, *options: Any) -> Any:
    return control_flow.map(lambda x: _tensors(function(x)), _stacks(elements))


def _stacks(elements: Any) -> Any:
    is_one = isinstance(elements, list) and not any(hasattr(x, "shape") for x in tf.nest.flatten(elements))
    return tensor(elements) if is_one else _tensors(elements)


def vectorized_map(function: Callable[[Any], Any], elements: Any, *options: Any) -> Any:
    before = draws_so_far()
    results = transforms.vectorized_map(lambda x: _tensors(function(x)), _stacks(elements))
    # All rows would share each draw, and in TensorFlow each has its own.
    return results if draws_so_far() == before else map_fn(function, elements)


def scan(
    function: Callable[[Any, Any], Any],
    elements: Any,
    initializer: Any,
    parallel_iterations: int,
    back_prop: bool,
    swap_memory: bool,
    infer_shape: bool,
    reverse: bool,
) -> Any:
    def each(change: Callable[..., Array], *nests: Any) -> Any:
        return tf.nest.map_structure(change, *nests)

    def step(state: Any, x: Any) -> tuple[Any, Any]:
        state = _tensors(function(state, x))
        return state, state

    stacks = each(lambda x: x[:: -1 if reverse else 1], _stacks(elements))
    if initializer is None:
        found = control_flow.scan(step, each(lambda x: x[0], stacks), each(lambda x: x[1:], stacks))[1]
        found = each(lambda x, rest: ops.concatenate([x[:1], rest]), stacks, found)
    else:
        found = control_flow.scan(step, _tensors(initializer), stacks)[1]
    return each(lambda x: (x if back_prop else ops.stop_gradient(x))[:: -1 if reverse else 1], found)


def foldl(function: Callable[[Any, Any], Any], elements: Any, initializer: Any) -> Any:
    found = scan(function, elements, initializer, 1, True, False, True, False)
    return tf.nest.map_structure(lambda x: x[-1], found)


def foldr(function: Callable[[Any, Any], Any], elements: Any, initializer: Any) -> Any:
    return foldl(function, tf.nest.map_structure(lambda x: x[::-1], _stacks(elements)), initializer)
