"""The inputs, targets and weights that windows slide over."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker._arrays.trees import arranged_like, flatten
from stoker._core import Window
from stoker._keras.feeding.time_series.parts import Part, Weights
from stoker._keras.feeding.time_series.roles import Future, Static, holds_parts, map_parts
from stoker._keras.feeding.time_series.timeline import Timeline


def last_offset(window: Window) -> int:
    return window.offset + ((window.length or 1) - 1) * window.step


def each(function: Callable[[Any], Any], nest: Any) -> Any:
    leaves, structure = flatten(nest)
    return structure.unflatten(map(function, leaves))


@dataclass(frozen=True, eq=False)
class Series:
    nest: tuple[Any, ...]  # of parts: x, and then y and its weights if there are any
    timeline: Timeline
    past: Window  # a window's own rows
    aim: Window  # those of its targets

    @property
    def parts(self) -> list[Part]:
        return flatten(self.nest)[0]

    @property
    def arrays(self) -> list[np.ndarray]:
        return [part.values for part in self.parts]

    @property
    def span(self) -> int:
        """The rows from a window's first to the last that it or its targets use."""
        return 1 + max(map(last_offset, [self.past, *(part.window for part in self.parts)]))

    def warn_of_leaks(self, is_at_last_row: bool) -> None:
        """No error, since a model may be meant to reproduce its input, as one that finds anomalies is."""
        inputs, targets = flatten(self.nest[0])[0], flatten(self.nest[1:2])[0]
        for part, target in itertools.product(inputs, targets):
            if part.window is self.aim:
                remedy = "Future is for what is known ahead, so leave that column out of it"
            elif part.window is self.past and is_at_last_row:
                remedy = "With horizon=0 the target is at the window's last row. To forecast, pass horizon=1"
            else:
                continue
            if shared := part.columns_shared_with(target):
                warnings.warn(
                    f"Windows: the model is given its own target, as column {shared[0]!r} of {part.name}. "
                    f"{remedy}.",
                    stacklevel=3,
                )

    @property
    def first_target(self) -> int:
        """From a window's start. If no part reads the targets' rows, its last row stands for them."""
        return self.aim.offset if any(part.window is self.aim for part in self.parts) else self.span - 1


@dataclass(frozen=True, eq=False)
class _Given:
    name: str
    values: Any
    role: type | None

    @classmethod
    def of(cls, item: Any, name: str) -> "_Given":
        if not isinstance(item, Future | Static):
            return cls(name, item, None)
        if isinstance(item.values, Mapping | Future | Static):
            raise TypeError(
                f"Windows: {name} is a {type(item).__name__} of a {type(item.values).__name__}. Wrap each "
                "array, frame or series by itself."
            )
        return cls(name, item.values, type(item))

    def __len__(self) -> int:
        try:
            return len("" if isinstance(self.values, str) else self.values)
        except TypeError:
            raise TypeError(
                f"Windows: {self.name} must have a row of numbers for each time, but is a "
                f"{type(self.values).__name__}. Pass a dense array, a series, or a frame that is not lazy."
            ) from None


def _known_rows(nest: Any) -> int | None:
    """From the first array that is not a list of arrays, which may be either its rows or several parts."""
    if isinstance(nest, Mapping):
        return next((rows for rows in map(_known_rows, nest.values()) if rows is not None), None)
    if isinstance(nest, list | tuple) and holds_parts(nest, -1, 0):
        return None
    values = nest.values if isinstance(nest, Future | Static) else nest
    return len(values) if hasattr(values, "__array__") and getattr(values, "shape", True) != () else None


def _weights_for(y: Any, weights: Any) -> Any:
    if isinstance(weights, _Given):
        return each(lambda _: weights, y)
    weights = arranged_like(y, weights)
    if flatten(weights)[1].paths() != flatten(y)[1].paths():
        raise ValueError("Windows: sample_weight must be one array, or have one for each part of y.")
    return flatten(y)[1].unflatten(flatten(weights)[0])


def read(
    x: Any, y: Any, sample_weight: Any, groups: Any, times: Any, max_gap: Any, past: Window, aim: Window
) -> Series:
    if y is None and sample_weight is not None:
        raise ValueError("Windows: sample_weight was given without y. Pass targets too, or leave it out.")
    arguments = {"x": x, "y": y, "sample_weight": sample_weight}
    rows = _known_rows({**arguments, "groups": groups, "times": times})

    def parts_of(name: str) -> Any:
        nest = map_parts(_Given.of, arguments[name], name, lambda v: holds_parts(v, rows, past.length or 1))
        if not flatten(nest)[0]:
            raise ValueError(f"Windows: {name} has no parts. Give it at least one array.")
        return nest

    given = [parts_of("x")]
    rows = len(flatten(given)[0][0])
    if y is not None:
        given.append(parts_of("y"))
    if sample_weight is not None:
        given.append(_weights_for(given[1], parts_of("sample_weight")))

    first, *others = leaves = flatten(given)[0]
    if not len(first):
        raise ValueError(f"Windows: no window fits, since {first.name} has no rows of numbers.")
    for other in others:
        if len(other) != len(first):
            raise ValueError(
                f"Windows: {first.name} has {len(first)} rows and {other.name} has {len(other)}. Give each "
                "array one row for each time."
            )
    timeline = Timeline(len(first), groups, times, max_gap, {leaf.name: leaf.values for leaf in leaves})
    by_role: dict[type | None, Window] = {Future: aim, Static: Window(last_offset(past), None, 1)}

    def part(leaf: _Given, usual: Window) -> Part:
        return Part(leaf.values, leaf.name, by_role.get(leaf.role, usual), timeline, leaf.role is Static)

    nest = [each(lambda leaf: part(leaf, past), given[0])]
    if y is not None:
        nest.append(each(lambda leaf: part(leaf, aim), given[1]))
    if sample_weight is not None:
        targets, structure = flatten(nest[1])
        pairs = zip(flatten(given[2])[0], targets, strict=True)
        nest.append(
            structure.unflatten(Weights(w.values, w.name, t.window, timeline, False) for w, t in pairs)
        )
    return Series(tuple(nest), timeline, past, aim)
