"""A trace builds Python's values into its program. This tells when one of them has changed since."""

import warnings
from collections.abc import Iterable
from typing import Any

from stoker._arrays.assumptions.snapshot import LENGTH, Change, Place, ReportsEdits, Snapshot
from stoker._arrays.warnings import PerformanceWarning

__all__ = ["Assumptions", "Place", "ReportsEdits", "warn_of_many_traces"]

# What is changed so often is likely changed at every step.
_MANY_TRACES = 64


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
        if not (changes := now.changes_since(self._snapshot)):
            self._snapshot = now
        return changes

    def after_trace(self) -> list[Change]:
        """Accepts what the trace has changed. Returns the numbers among that which steer the traced code."""
        if self._snapshot.is_intact():
            return []
        before, now = self._snapshot, self._take()
        own = [c for c in now.changes_since(before) if c.name in now.user_names] if now.user_names else []
        own = [change for change in own if change.before is not None and change.now is not None]
        self._written.update({change.place: change.holder for change in own})
        self._snapshot = self._take() if own else now
        numbers = (c for c in own if isinstance(c.now, int | float) and c.place[1] is not LENGTH)
        return [change for change in numbers if change.name in now.steering_names]


def warn_of_many_traces(count: int, name: str) -> None:
    if count == _MANY_TRACES:
        warnings.warn(
            f"Python values that the step uses keep changing, most lately {name!r}, and it is compiled anew "
            "each time. Keep a value that changes often in a keras.Variable, and assign to that.",
            PerformanceWarning,
            stacklevel=3,
        )
