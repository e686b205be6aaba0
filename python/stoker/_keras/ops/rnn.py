"""A recurrent layer with any cell, as a native loop."""

from collections.abc import Callable
from typing import Any, NoReturn

from keras.src import tree

from stoker._core import Array, ops
from stoker._keras.ops.control_flow import scan, scan_in_python


def _kept_where(is_present: Array, new: Any, old: Any) -> Any:
    def choose(a: Array, b: Any) -> Array:
        return ops.where(is_present.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return tree.pack_sequence_as(new, list(map(choose, tree.flatten(new), tree.flatten(old))))


def rnn(
    step_function: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Any = None,
    constants: Any = None,
    unroll: bool = False,
    input_length: int | None = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> tuple[Any, Any, Any]:
    def swap_time_and_batch(x: Any) -> Array:
        return Array(x) if time_major else ops.swapaxes(x, 0, 1)

    def in_order(x: Any) -> Array:
        return swap_time_and_batch(x)[:: -1 if go_backwards else 1]

    def step(states: Any, now: tuple[Any, Array | None]) -> tuple[Any, Any]:
        x, is_present = now
        output, new_states = step_function(x, (*states, *constants) if constants else states)
        flat = [
            Array(new, old.dtype)
            for new, old in zip(tree.flatten(new_states), tree.flatten(states), strict=True)
        ]
        new_states = tree.pack_sequence_as(states, flat)
        return (new_states if is_present is None else _kept_where(is_present, new_states, states)), output

    present = None
    if mask is not None:
        present = in_order(Array(mask, "bool"))
        present = present.reshape(*present.shape[:2], -1).any(-1)
    start = tree.map_structure(Array, initial_states)
    states, outputs = (scan_in_python if unroll else scan)(
        step, start, (tree.map_structure(in_order, inputs), present)
    )
    if present is not None:
        outputs = tree.map_structure(lambda y: _masked(y, present, start, zero_output_for_mask), outputs)
    last = tree.map_structure(lambda y: y[-1], outputs)
    return last, tree.map_structure(swap_time_and_batch, outputs), states


def _masked(outputs: Array, present: Array, start: Any, with_zeros: bool) -> Array:
    """A masked step gives zeros, or else the output before it."""
    per_step = (*present.shape, *[1] * (outputs.ndim - 2))
    blank = ops.zeros(outputs.shape[1:], outputs.dtype)
    if with_zeros:
        return ops.where(present.reshape(per_step), outputs, blank)
    # Before the first step, a cell whose output is its state has that state to show.
    first = next((x for x in tree.flatten(start)[:1] if x.shape == blank.shape), blank).astype(blank.dtype)

    def hold(previous: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        held = ops.where(now[1], now[0], previous)
        return held, held

    held: Array = scan(hold, first, (outputs, present.reshape(per_step)))[1]
    return held


def cudnn_ok(*args: object, **kwargs: object) -> bool:
    return False


def _use_the_cell(*args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError  # Keras' signal to call `rnn`


lstm = gru = bidirectional_lstm = bidirectional_gru = _use_the_cell
