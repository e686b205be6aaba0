"""Op cases for the recurrences, with the textbook equations as their reference."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from stoker._core import ops, parts
from stoker._tools.selftest.case import Case, Input, case, integers

Cell = parts.Cell
_SUMS_AND_GATES = {Cell.SIMPLE: (1, 1), Cell.GRU: (4, 3), Cell.LSTM: (4, 4)}


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _step(cell: Cell, sums: list[Any], state: list[Any]) -> list[Any]:
    if cell is Cell.SIMPLE:
        return [np.tanh(sums[0])]
    if cell is Cell.GRU:
        update = _sigmoid(sums[0])
        return [update * state[0] + (1 - update) * np.tanh(sums[3] + _sigmoid(sums[1]) * sums[2])]
    memory = _sigmoid(sums[1]) * state[1] + _sigmoid(sums[0]) * np.tanh(sums[2])
    return [_sigmoid(sums[3]) * np.tanh(memory), memory]


def _reference(cell: Cell, inputs: Any, weights: Any, start: Any, mask: Any = None, kept: Any = None) -> Any:
    count, gates = _SUMS_AND_GATES[cell]
    scales = [1] * gates if kept is None else np.split(kept, gates, 1)
    history = [start]
    for time, given in enumerate(inputs):
        sums = np.split(given, count, 1)
        for i, square in enumerate(np.split(weights, gates, 1)):
            sums[i] = sums[i] + history[-1][0] * scales[i] @ square
        present = True if mask is None else mask[time, :, None]
        history.append(np.where(present, _step(cell, sums, history[-1]), history[-1]))
    return np.stack(history, 1)


def _fused(cell: Cell, inputs: Any, weights: Any, start: Any, mask: Any = None, kept: Any = None) -> Any:
    return ops.stack(parts.recurrence(cell, inputs, weights, list(start), mask=mask, dropout=kept))


def _cases() -> Iterator[Case]:
    for cell, (sums, gates) in _SUMS_AND_GATES.items():
        for batch, units, has_extras in ((1, 64, False), (2, 7, True), (29, 83, True)):
            extras = [integers((5, batch), 0, 2, "bool"), integers((batch, gates * units), 0, 3)]
            yield case(
                f"{cell.name.lower()} recurrence of {batch} by {units}",
                functools.partial(_fused, cell),
                functools.partial(_reference, cell),
                Input((5, batch, sums * units), -2, 2),
                Input((units, gates * units), -(units**-0.5), units**-0.5),
                Input((2 if cell is Cell.LSTM else 1, batch, units), -1, 1),
                *extras * has_extras,
            )


RECURRENT_CASES = tuple(_cases())
