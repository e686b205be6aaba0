"""Which windows there are, as the places where they start."""

import heapq
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker._keras.feeding.time_series.series import Series
from stoker._keras.feeding.time_series.times import Times


@dataclass(frozen=True, eq=False)
class Runs:
    """Consecutive places, at most one run for each group. A window starts at each one's first."""

    firsts: np.ndarray
    sizes: np.ndarray

    def __getitem__(self, which: slice | np.ndarray) -> "Runs":
        return Runs(self.firsts[which], self.sizes[which])

    def counts(self, span: int, stride: int) -> np.ndarray:
        """Of the windows that fit in each."""
        return np.asarray(np.maximum((self.sizes - span) // stride + 1, 0))

    def starts(self, span: int, stride: int) -> np.ndarray:
        """Each run must hold a window. In place, since there may be as many windows as rows."""
        counts = self.counts(span, stride)
        starts = np.full(counts.sum(), stride, np.int64)
        lasts = self.firsts + (counts - 1) * stride
        starts[np.cumsum(counts) - counts] = self.firsts - np.r_[0, lasts[:-1]]
        return np.cumsum(starts, out=starts)


def with_targets_in(series: Series, runs: Runs, stride: int, times: Times, since: Any, before: Any) -> Runs:
    """Narrows the runs to those windows whose targets all lie in that span. None is no limit."""
    firsts, ends = runs.firsts, runs.firsts + runs.sizes
    if before is not None:
        ends = series.timeline.first_from(before, times, firsts, ends)
    if since is not None:
        early = series.timeline.first_from(since, times, firsts, ends) - series.first_target - firsts
        firsts = firsts + -(-np.maximum(early, 0) // stride) * stride
    narrowed = Runs(firsts, ends - firsts)
    return narrowed[narrowed.sizes >= series.span]


def without_gaps(series: Series, starts: np.ndarray) -> np.ndarray:
    if not series.timeline.has_gaps:
        return starts
    room = series.timeline.stretch_end(starts)
    room -= starts
    return np.asarray(starts[room >= series.span])


def without_missing(series: Series, starts: np.ndarray) -> np.ndarray:
    for part in series.parts:
        if part.missing is not None:
            starts = starts[~part.touch_missing(starts)]
    return starts


def require_no_missing(series: Series, starts: np.ndarray, remedy: str) -> None:
    for part in series.parts:
        if part.missing is not None and (touches := part.touch_missing(starts)).any():
            raise part.missing_in(starts[touches][:1], remedy)


def in_lanes(series: Series, starts: np.ndarray, stride: int, lanes: int) -> tuple[np.ndarray, ...]:
    """Stateful windows, batch after batch: their starts, their weights, and whether each resets its lane.

    A chain of windows that follow each other without a break goes to the lane that is free first.
    """
    breaks = (np.diff(starts) != stride) | (np.diff(series.timeline.stretch_end(starts)) != 0)
    heads = np.flatnonzero(np.r_[True, breaks])
    counts = np.diff(heads, append=len(starts))
    free = [(0, lane) for lane in range(lanes)]
    first_slots = []
    for count in counts.tolist():
        batch, lane = free[0]
        heapq.heapreplace(free, (batch + count, lane))
        first_slots.append(batch * lanes + lane)
    slots = np.repeat(np.array(first_slots) - heads * lanes, counts) + np.arange(len(starts)) * lanes
    total = max(free)[0] * lanes
    placed, weights, resets = np.full(total, starts[0]), np.zeros(total, "float32"), np.ones(total, bool)
    placed[slots], weights[slots], resets[slots[1:]] = starts, 1, breaks
    return placed, weights, resets
