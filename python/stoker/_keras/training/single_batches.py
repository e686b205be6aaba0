"""The three *_on_batch methods. A call like an earlier one goes straight to that one's program."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from keras.src.utils.python_utils import pythonify_logs

from stoker import _core
from stoker._arrays import spans
from stoker._arrays.trees import Structure, flatten, key_orders_in
from stoker._keras.feeding.array_data import ArrayData, to_array_data
from stoker._keras.feeding.arrays import DEFAULT_BATCH_SIZE
from stoker._keras.feeding.sparse import SparseColumn
from stoker._keras.feeding.sparse_batches import packed
from stoker._keras.feeding.strings import Encoder
from stoker._keras.training import runs
from stoker._keras.training.building import build
from stoker._keras.training.steps import Mode, StepFunction

_KEPT_SHORTCUTS = 256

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


def _are_columns(leaves: list[np.ndarray], data: ArrayData) -> bool:
    read = [part.__array_interface__ for column in data.columns for part in column.parts]
    return [leaf.__array_interface__ for leaf in leaves] == read


def _rearranging(outputs: Structure, values: list[Any], present: Presenter) -> Callable[[list[Any]], Any]:
    """Keras' ordering of logs is slow, so it is done once, on their positions."""
    if not all(type(value) is float for value in values):
        return lambda values: present(outputs.unflatten(values))
    positions, structure = flatten(present(outputs.unflatten(map(float, range(len(values))))))
    order = list(map(int, positions))
    return lambda values: structure.unflatten([values[i] for i in order])


def run(model: Any, method: str, mode: Mode, data: tuple[Any, ...], as_dict: bool = False) -> Any:
    """`data` is x, y, sample_weight and class_weight."""
    facts = spans.facts
    if facts is None and runs.training_source.get() is None:
        return _run(model, mode, data, as_dict)
    with contextlib.ExitStack() as scope:
        if facts is not None:
            facts.begin_single_call(method)
            scope.callback(facts.end_single_call)
            scope.enter_context(spans.span(spans.SINGLE_BATCH))
        if mode != "train":
            scope.enter_context(runs.keeping_training_states(model))
        return _run(model, mode, data, as_dict)


def _run(model: Any, mode: Mode, given: tuple[Any, ...], as_dict: bool) -> Any:
    leaves, structure = flatten(given)
    key = _key(leaves, structure, (as_dict, key_orders_in(structure)))
    function: StepFunction = model._function(mode)
    if shortcut := function.shortcuts.get((key, function.context())):
        program, finish = shortcut
        return finish(program.run_on_numpy(leaves, mode != "predict"))

    data = to_array_data(model, *given)
    build(
        model,
        mode,
        lambda: data.example(data.rows) if data.has_sparse else data.structure.unflatten(data.columns),
    )
    function = model._function(mode)
    given_arrays = [c if isinstance(c, SparseColumn) else c.to_array() for c in data.columns]
    arrays, structure = packed(given_arrays, data.structure, data.has_text)
    if data.has_text:
        arrays, structure = Encoder(lambda: function.alone)(arrays, structure)
    outputs, nesting = function.alone.run(structure, arrays)
    if mode == "predict":
        values, finish = [output.numpy() for output in outputs], nesting.unflatten
    else:
        values = _core.to_log_values(outputs)
        order: Presenter = (lambda logs: logs) if as_dict else model._flatten_metrics_in_order
        finish = _rearranging(nesting, values, lambda logs: order(pythonify_logs(logs)))
    compiled = function.alone.compiled(structure, _core.specs_of(arrays))
    # The shortcut hands the user's arrays to the program as they come, so they must be its inputs.
    if key is not None and compiled and _are_columns(leaves, data):
        if len(function.shortcuts) >= _KEPT_SHORTCUTS:
            function.shortcuts.clear()
        function.shortcuts[key, function.context()] = compiled.program, finish
    return finish(values)
