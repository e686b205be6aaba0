"""A trace builds Python's values into its program. This tells when one of them has changed since."""

import warnings
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from stoker._arrays.assumptions.snapshot import ABSENT, LENGTH, Change, Place, ReportsEdits, Snapshot
from stoker._arrays.warnings import PerformanceWarning
from stoker._core import Array, TraceError

__all__ = ["Assumptions", "Place", "PythonStateError", "ReportsEdits", "warn_of_many_traces"]

# What is changed so often is likely changed at every step.
_MANY_TRACES = 64
_NUMBERS = int | float | np.number | np.ndarray


class PythonStateError(TraceError):
    """If it comes again after one eager run, the value is no flag or cache that is set once."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"The code changes the Python value {name!r} and acts on it, but compiled code runs its Python "
            "only once. Make it a keras.Variable, and branch with keras.ops.cond."
        )


class Assumptions:
    """Tells whether programs traced from `roots` still do what their Python would."""

    def __init__(self, roots: Iterable[Any], written: dict[Place, Any], unused: Iterable[str] = ()) -> None:
        """`written` has the places that traces themselves write, such as counters, with their holders."""
        self._roots, self._written, self._unused = list(roots), written, frozenset(unused)
        self._snapshot = self._take()

    def _take(self) -> Snapshot:
        return Snapshot(self._roots, list(self._written), self._unused)

    @property
    def has_foreign_code(self) -> bool:
        return self._snapshot.has_foreign_code

    def changes(self) -> list[Change]:
        """Since the last trace."""
        if self._snapshot.is_intact():
            return []
        now = self._take()
        changes = [c for c in now.changes_since(self._snapshot) if not _is_left_by_a_trace(c.now)]
        if not changes:
            self._snapshot = now
        return changes

    def after_trace(self) -> None:
        """Accepts what the trace has changed, unless later runs would read it. That it undoes, and raises."""
        if self._snapshot.is_intact():
            return
        before, now = self._snapshot, self._take()
        own = [c for c in now.changes_since(before) if c.name in now.user_names] if now.user_names else []
        if state := [change for change in own if _is_state(change, now)]:
            for change in state:
                change.undo()
            self._snapshot = self._take()
            raise PythonStateError(state[0].name)
        rewritten = (c for c in own if _is_left_by_a_trace(c.now) or (_is_set(c.before) and _is_set(c.now)))
        self._written.update({change.place: change.holder for change in rewritten})
        self._snapshot = self._take() if own else now


def _is_left_by_a_trace(value: Any) -> bool:
    return type(value) is Array and value.is_traced


def _is_set(value: Any) -> bool:
    return value is not None and value is not ABSENT


def _is_state(change: Change, now: Snapshot) -> bool:
    """Whether the traced code keeps a value of its own there, from one run to the next."""
    is_acted_on = change.name in now.acted_on
    if change.place[1] is LENGTH:
        has_grown = _is_set(change.before) and _is_set(change.now) and change.now > change.before
        return is_acted_on and has_grown and isinstance(change.holder, list | deque)
    if now.is_item(change):
        return is_acted_on and _is_set(change.before) and isinstance(change.now, _NUMBERS | bytes)
    if change.name not in now.carried:
        return False
    if type(change.now) is Array:
        return change.now.is_traced or _is_set(change.before)
    return is_acted_on and _is_set(change.before) and isinstance(change.now, _NUMBERS)


def warn_of_many_traces(count: int, name: str) -> None:
    if count == _MANY_TRACES:
        warnings.warn(
            f"Python values that the step uses keep changing, most lately {name!r}, and it is compiled anew "
            "each time. Keep a value that changes often in a keras.Variable, and assign to that.",
            PerformanceWarning,
            stacklevel=3,
        )
