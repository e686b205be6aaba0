"""Keras' control flow on nested arrays, over the engine's on flat lists."""

import contextvars
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from keras.src.backend.common.stateless_scope import get_stateless_scope
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

from stoker import _core
from stoker._arrays.trees import Structure, flatten_arrays
from stoker._core import Array, ops, parts

# Set during an eager step, whose loops are there to be stepped through.
is_stepping = contextvars.ContextVar("is_stepping", default=False)


def _region(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a branch or a loop body."""
    scope = get_stateless_scope()
    if scope is None:
        return function(*args)
    # A stateless scope keeps assignments in Python, where the engine cannot carry them out of a region.
    before = dict(scope.state_mapping)
    result = function(*args)
    if any(before.get(key) is not value for key, value in scope.state_mapping.items()):
        if not in_symbolic_scope():
            raise NotImplementedError(
                "Under a StatelessScope, a compiled branch or loop cannot assign a variable. "
                "Return the new value from it, and assign that."
            )
        scope.state_mapping = before
    return result


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    index = Array(index)
    if not index.is_traced:
        return branches[min(max(int(index), 0), len(branches) - 1)](*operands)
    structures: list[Structure] = []

    def flat(branch: Callable[..., Any]) -> Callable[[], list[Array]]:
        def run() -> list[Array]:
            arrays, structure = flatten_arrays(_region(branch, *operands))
            structures.append(structure)
            if structure != structures[0]:
                raise TypeError(
                    f"cond: one branch returns {structures[0]} and another {structure}. They must agree."
                )
            return arrays

        return run

    results = _core.switch_case(index, [flat(branch) for branch in branches])
    return structures[0].unflatten(results)


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    return switch(Array(pred, "bool"), [false_fn, true_fn])


def _repeat(
    goes_on: Callable[[Any], Array], step: Callable[[Any], list[Array]], state: list[Array], most: Any
) -> list[Array]:
    if most is not None and not isinstance(most, int | float):
        most = Array(most)
        if most.is_traced:
            return _core.while_loop(
                lambda counted: ops.logical_and(goes_on(counted[1:]), counted[0] < most),
                lambda counted: [counted[0] + 1, *step(counted[1:])],
                [Array(0), *state],
            )[1:]
        most = most.item()
    bound = None if most is None or most == math.inf else min(math.ceil(most), sys.maxsize)
    if _core.is_tracing():
        if bound is None:
            return _core.while_loop(goes_on, step, state)
        return parts.bounded_while_loop(goes_on, step, state, bound)
    # In Python, so that the body can look at its values.
    for _ in itertools.count() if bound is None else range(bound):
        if not goes_on(state):
            break
        state = step(state)
    return state


def while_loop(
    cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any, maximum_iterations: Any = None
) -> Any:
    is_sequence = isinstance(loop_vars, tuple | list)
    start, structure = flatten_arrays(tuple(loop_vars) if is_sequence else (loop_vars,))

    def goes_on(state: Any) -> Array:
        return Array(cond(*structure.unflatten(state)))

    def step(state: Any) -> list[Array]:
        return flatten_arrays(_region(body, *structure.unflatten(state)))[0]

    result: Any = structure.unflatten(_repeat(goes_on, step, start, maximum_iterations))
    return result if is_sequence else result[0]


def scan_in_python(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    stacks, stacks_structure = flatten_arrays(xs)
    direction = -1 if reverse else 1
    carry, structure = flatten_arrays(init)
    state, ys = structure.unflatten(carry), []
    for i in range(len(stacks[0]) if length is None else length)[::direction]:
        state, y = f(state, stacks_structure.unflatten([x[i] for x in stacks]))
        outputs, structure = flatten_arrays(y)
        ys.append(outputs)
    return state, structure.unflatten([ops.stack(column[::direction]) for column in zip(*ys, strict=True)])


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int = 1,
) -> tuple[Any, Any]:
    if not callable(f):
        raise TypeError(f"`f` should be a callable. It is {f!r}.")
    if not isinstance(unroll, int) or (unroll < 1 and unroll is not False):
        raise ValueError(f"`unroll` must be an positive integer or boolean. It is {unroll!r}.")
    carry, carry_structure = flatten_arrays(init)
    stacks, stacks_structure = flatten_arrays(xs)
    lengths = {x.shape[:1] for x in stacks} | ({(length,)} if length is not None else set())
    can_step = not _core.is_tracing() and len(lengths) == 1 and lengths.pop() > (0,)
    if can_step and is_stepping.get():
        return scan_in_python(f, init, xs, length, reverse)
    returned: list[Structure] = []

    def step(state: Any, x: Any) -> tuple[list[Array], list[Array]]:
        state, y = _region(f, carry_structure.unflatten(state), stacks_structure.unflatten(x))
        outputs, structure = flatten_arrays(y)
        returned.append(structure)
        return flatten_arrays(state)[0], outputs

    try:
        carry, outputs = _core.scan(step, carry, stacks, length, reverse)
    except _core.TraceError:
        if not can_step:
            raise
        return scan_in_python(f, init, xs, length, reverse)  # the body looks at values
    return carry_structure.unflatten(carry), returned[0].unflatten(outputs)


def map(f: Callable[[Any], Any], xs: Any) -> Any:
    return scan(lambda nothing, x: (nothing, f(x)), (), xs)[1]


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    def step(i: Any, value: Any) -> tuple[Any, Any]:
        return i + 1, body_fun(i, value)

    count = Array(upper) - lower
    if count.is_traced:
        return while_loop(lambda i, _: i < upper, step, (lower, init_val))[1]
    # A known length makes it a scan, which has a gradient.
    return scan(lambda state, _: (step(*state), None), (lower, init_val), length=max(int(count), 0))[0][1]
