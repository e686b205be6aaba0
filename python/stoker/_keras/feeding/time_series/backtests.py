"""The spans of time that the folds of a backtest train and validate on."""

from typing import Any

import numpy as np

from stoker._keras.feeding.time_series.times import Times, rounding

# From one time, and before another. None is no limit.
Span = tuple[Any, Any]


class Calendar:
    """The distinct times from `first` to `last`, which it knows by their numbers."""

    def __init__(self, times: Times, first: Any, last: Any) -> None:
        moments, rows = np.unique(times.values, return_index=True)
        within = slice(np.searchsorted(moments, first), np.searchsorted(moments, last, "right"))
        self._times, self._moments, self._rows = times, moments[within], rows[within]

    def __len__(self) -> int:
        return len(self._moments)

    def number_of(self, moment: Any) -> int:
        return int(np.searchsorted(self._moments, moment))

    def span(self, first: int | None, end: int) -> Span:
        return None if first is None else self._moments[first], self._moments[end] if end < len(
            self
        ) else None

    def ruler(self, size: Any, name: str) -> tuple[np.ndarray, Any]:
        """A tick for each time, and `size` in those ticks."""
        duration = self._times.duration(size, name, may_count=True)
        if duration.scale == "number" and self._moments.dtype.kind in "mM":
            return np.arange(len(self)), duration.amount
        # A local clock goes back when summer time ends.
        return np.maximum.accumulate(self._times.ticks(self._rows, duration)), duration.amount

    def moved(self, number: int, size: Any, name: str, sign: int) -> int:
        """The first time that is not before that time plus or minus `size`."""
        ticks, amount = self.ruler(size, name)
        if amount == amount * 0:
            return number
        return int(np.searchsorted(ticks, ticks[number] + sign * amount - rounding(ticks)))


def _starts_from_end(calendar: Calendar, count: int, size: Any, first_target: Any) -> list[int]:
    if size is None:
        ticks, amount = (
            np.arange(len(calendar)),
            (len(calendar) - calendar.number_of(first_target)) // (count + 1),
        )
    else:
        ticks, amount = calendar.ruler(size, "test_size")
    last = ticks[-1] + rounding(ticks)
    return [int(np.searchsorted(ticks, last - left * amount, "right")) for left in range(count, 0, -1)]


def folds(
    calendar: Calendar,
    starts: int | list[Any],
    first_target: Any,
    test_size: Any,
    gap: Any,
    max_train_size: Any,
) -> list[tuple[Span, Span]]:
    """`starts` has the time at which each validation begins, or only their number."""
    if isinstance(starts, int):
        firsts = _starts_from_end(calendar, starts, test_size, first_target)
    else:
        firsts = list(map(calendar.number_of, starts))
    spans = []
    for fold, (first, end) in enumerate(zip(firsts, [*firsts[1:], len(calendar)], strict=True)):
        if not 0 < first < end:
            raise ValueError(
                f"Windows.folds: fold {fold} has no time to {'validate' if first else 'train'} on, among the "
                f"{len(calendar)} that the windows cover. Use fewer folds, another test_size, or times in "
                "`at` that rise and lie within the data."
            )
        if test_size is not None and not isinstance(starts, int):
            end = calendar.moved(first, test_size, "test_size", +1)
        trained = calendar.moved(first, gap, "gap", -1) if gap is not None else first
        since = (
            None if max_train_size is None else calendar.moved(trained, max_train_size, "max_train_size", -1)
        )
        spans.append((calendar.span(since, trained), calendar.span(first, end)))
    return spans
