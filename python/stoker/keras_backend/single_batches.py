"""The three *_on_batch methods. A call like an earlier one goes straight to that one's program."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from stoker import _core, _spans
from stoker._trees import Structure, flatten
from stoker.keras_backend.array_batches import DEFAULT_BATCH_SIZE
from stoker.keras_backend.array_data import ArrayData
from stoker.keras_backend.steps import Step, StepFunction

_KEPT_SHORTCUTS = 32

Presenter = Callable[[Any], Any]


def is_one_batch(x: Any, batch_size: Any) -> bool:
    most = DEFAULT_BATCH_SIZE if batch_size is None else batch_size
    parts = list(x.values()) if type(x) is dict else x if type(x) in (list, tuple) else [x]
    # A list may also be the rows of one input.
    return (
        type(most) is int
        and 0 < len(parts) <= most
        and all(type(part) is np.ndarray and part.ndim > 0 and 0 < len(part) <= most for part in parts)
    )


def _key(leaves: list[Any], structure: Structure, option: Hashable) -> Hashable:
    """None, unless all the leaves are plain NumPy arrays."""
    kinds = [
        (x.shape, x.dtype) for x in leaves if type(x) in (np.ndarray, np.memmap) and not x.dtype.hasobject
    ]
    return (structure, option, _core.current_device(), *kinds) if len(kinds) == len(leaves) else None


def _rearranging(outputs: Structure, values: list[Any], present: Presenter) -> Callable[[list[Any]], Any]:
    """Keras' ordering of logs is slow, so it is done once, on their positions."""
    if not all(type(value) is float for value in values):
        return lambda values: present(outputs.unflatten(values))
    positions, structure = flatten(present(outputs.unflatten(map(float, range(len(values))))))
    order = list(map(int, positions))
    return lambda values: structure.unflatten([values[i] for i in order])


def run_batch(method: str, *arguments: Any) -> Any:
    """`_run_batch`, for the method of that name."""
    if (facts := _spans.facts) is None:
        return _run_batch(*arguments)
    facts.begin_single_call(method)
    try:
        with _spans.span(_spans.SINGLE_BATCH):
            return _run_batch(*arguments)
    finally:
        facts.end_single_call()


def _run_batch(
    make_step: Callable[[], StepFunction],
    call: tuple[Any, Hashable],
    prepare: Callable[[], tuple[ArrayData, Step]],
    present: Presenter | None,
) -> Any:
    """`call` is the user's data, and any option that `present` depends on. Predictions have no `present`."""
    leaves, structure = flatten(call[0])
    key = _key(leaves, structure, call[1])
    if shortcut := make_step().shortcuts.get(key):
        program, finish = shortcut
        return finish(program.run_on_numpy(leaves, present is not None))

    data, step = prepare()
    arrays = [column.to_array() for column in data.columns]
    outputs, nesting = step.run(data.structure, arrays)
    values = _core.to_log_values(outputs) if present else [output.numpy() for output in outputs]
    finish = _rearranging(nesting, values, present) if present else nesting.unflatten
    compiled = step.compiled(data.structure, _core.specs_of(arrays))
    if key is not None and compiled and [x.shape for x in leaves] == [x.shape for x in arrays]:
        shortcuts = make_step().shortcuts
        if len(shortcuts) >= _KEPT_SHORTCUTS:
            shortcuts.clear()
        shortcuts[key] = compiled.program, finish
    return finish(values)
