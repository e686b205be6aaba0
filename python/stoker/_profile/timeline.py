"""The intervals of each row, with each idle one named for what it waited for."""

import bisect
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from stoker._core import Activity
from stoker._profile.recording import IDLE, NO_WORK, OUTSIDE, Recording, Row
from stoker._profile.tables import CATEGORIES

_SAMPLES = 5


class Interval(NamedTuple):
    start: int  # nanoseconds
    end: int
    category: str
    label: str


class Timeline:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._labels = [site.label for site in recording.sites]
        self._starts = {row.name: [interval[0] for interval in row.intervals] for row in recording.rows}

    def _site_at(self, row: Row, time: int) -> int | None:
        place = bisect.bisect_right(self._starts[row.name], time) - 1
        return row.intervals[place][2] if place >= 0 and time < row.intervals[place][1] else None

    def _awaited_work(self, row: Row, time: int) -> str:
        for other in self._recording.rows:
            site = None if other is row or other.device != "cpu" else self._site_at(other, time)
            if site is not None and self._recording.sites[site].activity not in IDLE:
                return f"{other.name} ({self._labels[site]})"
        return "the other threads"

    def _meanwhile(self, start: int, end: int) -> str:
        """What the main thread did, mostly."""
        times = (start + (end - start) * (2 * i + 1) // (2 * _SAMPLES) for i in range(_SAMPLES))
        seen = Counter(self._site_at(self._recording.main, time) for time in times)
        number = next((number for number, _ in seen.most_common() if number is not None), None)
        if number is None:
            return "work"
        site = self._recording.sites[number]
        if site.work:
            return "work: the main thread runs kernels without it"
        if number == OUTSIDE:
            return "work: the main thread is in Python, outside Stoker"
        return "work" if site.activity in IDLE else f"work: the main thread is busy with {site.name}"

    def _with_gaps(self, row: Row) -> Iterator[tuple[int, int, int]]:
        """A device records only its work. A gap is idle time, unless intervals were dropped there."""
        window, stride, reached = self._recording.window, self._recording.stride, 0
        for interval in [*row.intervals, (self._recording.nanoseconds,) * 2 + (NO_WORK,)]:
            is_known = stride == 1 or (
                reached // window == interval[0] // window and reached // window % stride == 0
            )
            if is_known and interval[0] > reached:
                yield reached, interval[0], NO_WORK
            yield interval
            reached = interval[1]

    def of(self, row: Row) -> Iterator[Interval]:
        for start, end, number in row.intervals if row.device == "cpu" else self._with_gaps(row):
            site = self._recording.sites[number]
            if end <= start:
                continue
            if site.activity not in IDLE:
                yield Interval(start, end, CATEGORIES[site.activity], self._labels[number])
                continue
            if number == NO_WORK:
                awaited = self._meanwhile(start, end)
            else:
                awaited = (
                    self._awaited_work(row, (start + end) // 2)
                    if site.name == "the other threads"
                    else site.name
                )
            yield Interval(start, end, CATEGORIES[Activity.WAIT], f"waiting for {awaited}")
