"""Finds the sizes at which the user's code takes another branch, as `if length > 512` does.

An export traces at a few dozen sizes, which could all miss a branch. So the model is also traced with extents
that remember what is computed from them. Each comparison is then solved, without tracing, along each axis.
"""

import contextlib
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stoker import _core
from stoker._arrays.assumptions.source_code import is_foreign
from stoker._core import serving
from stoker._export.sizes import FORMULAS

Sizes = tuple[int, ...]
Term = Any  # a number, or (function, *terms). An extent is (None, its value)

_STEPS_SEARCHED = 70_000
# More changes than an export has variants for, so that a branch which recurs is refused and never cut short.
_MOST_CHANGES = 40
_MOST_TRACES = 40
_patching = threading.RLock()


class _Watched:
    term: Term
    comparisons: set[Term]


class _WatchedInt(_Watched, int):
    pass


class _WatchedFloat(_Watched, float):
    pass


def _watched(value: float, term: Term, comparisons: set[Term]) -> Any:
    number: Any = (_WatchedInt if isinstance(value, int) else _WatchedFloat)(value)
    number.term, number.comparisons = term, comparisons
    return number


def _plain(x: Any) -> Any:
    return int(x) if isinstance(x, int) else float(x)


def _method(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if not all(isinstance(x, int | float | np.integer) for x in operands):
            return NotImplemented
        own, operands = operands[0], operands[::-1] if is_reflected else operands
        value = function(*(int(x) if isinstance(x, np.integer) else _plain(x) for x in operands))
        term = (function, *(getattr(x, "term", x) for x in operands))
        if not isinstance(value, bool):
            return _watched(value, term, own.comparisons)
        if is_foreign(sys._getframe(1).f_globals.get("__name__")):
            own.comparisons.add(term)
        return value

    return apply


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod"):
    setattr(_Watched, f"__{_name}__", _method(getattr(operator, _name)))
    setattr(_Watched, f"__r{_name}__", _method(getattr(operator, _name), is_reflected=True))
for _name in ("neg", "abs", "lt", "le", "eq", "ne", "ge", "gt"):
    setattr(_Watched, f"__{_name}__", _method(getattr(operator, _name)))
setattr(_Watched, "__bool__", _method(lambda x: x != 0))  # noqa: B010
setattr(_Watched, "__hash__", lambda x: hash(_plain(x)))  # noqa: B010


@contextlib.contextmanager
def _watching_extents(comparisons: set[Term]) -> Iterator[None]:
    def shape(x: _core.Array) -> Any:
        extents = plain.__get__(x)
        if threading.get_ident() != thread:
            return extents
        return type(extents)(_watched(n, (None, n), comparisons) for n in extents)

    with _patching:
        plain, thread = vars(_core.Array)["shape"], threading.get_ident()
        setattr(_core.Array, "shape", property(shape))  # noqa: B010
        try:
            yield
        finally:
            setattr(_core.Array, "shape", plain)  # noqa: B010


class _Search:
    def __init__(self, function: serving.Function, traced: Callable[[Any], Any]) -> None:
        self._function, self._traced = function, traced
        self._steps = function.steps
        self._formulas = function.variants[0].formulas

    def start(self) -> Sizes:
        """Unusual sizes, so that an extent's value tells which formula it follows."""
        sizes = []
        for axis, (least, most) in enumerate(self._function.variants[0].ranges):
            sizes.append(min(most, least + self._steps[axis][0] * (22 + 6 * axis)))
        return tuple(sizes)

    def comparisons_at(self, sizes: Sizes) -> set[Term]:
        specs = [
            _core.Spec(
                [n if axis < 0 else sizes[axis] for n, axis in zip(port.shape, port.axes, strict=True)],
                port.dtype,
            )
            for port in self._function.inputs
        ]
        found: set[Term] = set()

        def call(arrays: Any) -> None:
            self._traced(arrays)

        # The model may refuse these sizes, and what it compared until then still counts.
        with _watching_extents(found), contextlib.suppress(Exception):
            _core.trace_shapes(call, specs)
        return found

    def _formula(self, number: int, sizes: list[Any], known: dict[int, Any]) -> Any:
        if number not in known:
            kind, a, b, value = self._formulas[number]
            if kind in ("number", "axis"):
                return value if kind == "number" else sizes[a]
            operands = [a] if kind == "sqrt" else [a, b]
            known[number] = FORMULAS[kind](*(self._formula(x, sizes, known) for x in operands))
        return known[number]

    def _changes(self, term: Term, traced_at: Sizes, through: Sizes, axis: int) -> list[Sizes]:
        """The sizes on both sides of each place along `axis` where the comparison's answer changes."""
        step, remainder = self._steps[axis]
        line = np.arange(_STEPS_SEARCHED) * float(step) + (remainder or step)
        sizes = [line if i == axis else n for i, n in enumerate(through)]
        at_trace: dict[int, Any] = {}
        on_line: dict[int, Any] = {}

        def extent(value: int) -> Any:
            if value in traced_at:
                return sizes[axis if traced_at[axis] == value else traced_at.index(value)]
            for number, (kind, *_) in enumerate(self._formulas):
                if kind != "number" and self._formula(number, list(traced_at), at_trace) == value:
                    return self._formula(number, sizes, on_line)
            return value

        def evaluate(term: Term) -> Any:
            if not isinstance(term, tuple):
                return np.float64(term)
            return np.float64(1) * extent(term[1]) if term[0] is None else term[0](*map(evaluate, term[1:]))

        with np.errstate(all="ignore"):
            answers = np.broadcast_to(evaluate(term), line.shape)
        places = np.flatnonzero(answers[1:] != answers[:-1])[:_MOST_CHANGES]
        return [(*through[:axis], int(n), *through[axis + 1 :]) for i in places for n in line[i : i + 2]]

    def changes_of(self, term: Term, sizes: Sizes) -> list[Sizes]:
        along = {
            axis: found for axis in range(len(sizes)) if (found := self._changes(term, sizes, sizes, axis))
        }
        points = [point for found in along.values() for point in found]
        if len(along) > 1:  # a slanting border, as of `height > width`, is followed for a stretch
            first, second, *_ = along
            for shift in range(1, _MOST_CHANGES // 2):
                moved = (
                    *sizes[:second],
                    sizes[second] + shift * self._steps[second][0],
                    *sizes[second + 1 :],
                )
                points += self._changes(term, sizes, moved, first)[:2]
        return points


def branch_points(function: serving.Function, traced: Callable[[Any], Any]) -> list[Sizes]:
    """Sizes of the function's free axes, on both sides of each comparison that the user's code makes."""
    search = _Search(function, traced)
    points: dict[Sizes, None] = {}
    waiting = [search.start()] if function.axes else []
    for _, sizes in zip(range(_MOST_TRACES), waiting, strict=False):
        for term in search.comparisons_at(sizes):
            found = [point for point in search.changes_of(term, sizes) if point not in points]
            points.update(dict.fromkeys(found))
            waiting += found[:2]  # behind a comparison there may be others
    return sorted(points)
