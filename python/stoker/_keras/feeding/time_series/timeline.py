"""The order of the rows: each group's together, by time, in stretches that no gap breaks.

A *row* is a position in what the user passed, and a *place* is a position in this order.
"""

from typing import Any

import numpy as np

from stoker._keras.feeding.frames import Field
from stoker._keras.feeding.time_series import groups as grouping
from stoker._keras.feeding.time_series import indexes, keys
from stoker._keras.feeding.time_series import times as timing
from stoker._keras.feeding.time_series.times import Times


class Timeline:
    def __init__(self, length: int, groups: Any, times: Any, max_gap: Any, by_name: dict[str, Any]) -> None:
        """`by_name` has the user's other arguments, for their indexes."""
        columns = [] if groups is None else keys.read(groups, "groups", length)
        found = grouping.find(columns, length, sorts_keys=times is not None)
        self.length, self.firsts, self.sizes, self.keys = length, found.firsts, found.sizes, found.keys
        self.order = found.order  # the row at each place, if they have to move
        self._by_place = np.argsort(self.firsts)
        self._stretches = self.firsts[self._by_place]
        self._times: Times | None = None
        self._index: Any = None  # of times, which stands in for them

        several = enumerate(groups if isinstance(groups, list | tuple) and len(columns) > 1 else ())
        by_name = {**by_name, "groups": groups, **{f"groups[{i}]": item for i, item in several}}
        known = indexes.of({**by_name, "times": times})
        indexes.require_same_order(known)
        if times is None:
            levels = [indexes.ordered_times(*item, self.order, self._stretches) for item in known.items()]
            self._index = next((level for level in levels if level is not None), None)
        else:
            self._sort(self._read(times))
        if self.order is not None and length <= np.iinfo(np.int32).max:
            self.order = self.order.astype(np.int32)
        if max_gap is not None:
            clock = self.require_times("max_gap")
            rows = slice(None) if self.order is None else self.order
            gaps = np.flatnonzero(clock.steps_over(rows, clock.duration(max_gap, "max_gap"))) + 1
            self._stretches = np.union1d(self._stretches, gaps)

    def _read(self, given: Any) -> Times:
        columns = keys.read(given, "times", self.length)
        if len(columns) > 1:
            raise ValueError(f"Windows: times has {len(columns)} columns. Join them into one of datetimes.")
        self._times = timing.read(columns[0])
        return self._times

    @property
    def times(self) -> Times | None:
        return self._read(self._index) if self._times is None and self._index is not None else self._times

    def require_times(self, user: str) -> Times:
        if (times := self.times) is None:
            raise ValueError(f"Windows: {user} needs the time of each row. Pass times= to Windows.")
        return times

    def _sort(self, times: Times) -> None:
        def places_where(relation: np.ufunc) -> np.ndarray:
            """A place's time stands so to that of the next in its group."""
            holds = relation(values[:-1], values[1:])
            holds[self._stretches[1:] - 1] = False
            return np.asarray(holds)

        values = times.values if self.order is None else times.values[self.order]
        if (goes_back := places_where(np.greater)).any():
            if self.order is None:
                self.order, values = np.arange(self.length), values.copy()
            is_unsorted = np.logical_or.reduceat(np.r_[goes_back, False], self._stretches)
            firsts, sizes = self._stretches[is_unsorted], self.sizes[self._by_place][is_unsorted]
            # A group at a time, which stays in the cache.
            for group in map(slice, firsts.tolist(), (firsts + sizes).tolist()):
                turn = values[group].argsort()
                self.order[group], values[group] = self.order[group][turn], values[group][turn]
        if (repeats := places_where(np.equal)).any():
            place = int(repeats.argmax())
            one, other = sorted(self.rows_at(np.array([place, place + 1])).tolist())
            remedy = "" if self.keys else ", or pass groups if the data holds several series"
            raise ValueError(
                f"Windows: rows {one} and {other} have the same time, {times.label(one)}"
                f"{self.in_group(place)}. Merge them or drop one{remedy}."
            )

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        return places if self.order is None else self.order[places].astype(np.int64)

    def group_at(self, places: Any) -> np.ndarray:
        return np.asarray(self._by_place[np.searchsorted(self.firsts[self._by_place], places, "right") - 1])

    def in_group(self, place: int) -> str:
        """For messages."""
        group = int(self.group_at(place))
        names = [str(k.series[group] if isinstance(k, Field) else k[group]) for k in self.keys]
        return f", in group {', '.join(names)}" if names else ""

    @property
    def has_gaps(self) -> bool:
        return len(self._stretches) > len(self.firsts)

    def stretch_end(self, places: np.ndarray) -> np.ndarray:
        """The first place that is in another group, or after a gap."""
        return np.asarray(
            np.r_[self._stretches, self.length][np.searchsorted(self._stretches, places, "right")]
        )

    def steps_into_group(self) -> Times:
        """What counts as the time where there is none."""
        steps = np.arange(self.length) - np.repeat(self.firsts[self._by_place], self.sizes[self._by_place])
        if self.order is not None:
            steps[self.order] = steps.copy()
        return Times(steps, steps)

    def first_from(self, moment: Any, times: Times, firsts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """In each of these runs, the first place whose time is not before `moment`, or else its end."""
        low, high = firsts, ends
        while (is_open := low < high).any():
            middle = np.minimum((low + high) // 2, self.length - 1)
            is_before = times.values[self.rows_at(middle)] < moment
            low = np.where(is_open & is_before, middle + 1, low)
            high = np.where(is_open & ~is_before, middle, high)
        return low
