"""The engine's record of a profile, in Python's terms."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from stoker import _core
from stoker._arrays.spans import Facts
from stoker._core import Activity

IDLE = (Activity.WAIT, Activity.AWAIT)
OUTSIDE, NO_WORK = 0, 1  # the numbers of two sites


class Site(NamedTuple):
    activity: Activity
    name: str
    work: list[_core.Work]

    @property
    def label(self) -> str:
        layers = dict.fromkeys(w.layer + " backward" * w.is_backward for w in self.work if w.layer)
        return f"{', '.join(layers)}: {self.name}" if layers else self.name


class Total(NamedTuple):
    site: Site
    seconds: float
    wall_seconds: float  # shared among the threads that worked side by side
    runs: float
    counted_flops: float | None  # by a kernel whose work depends on the data

    def flops_of(self, work: _core.Work) -> float:
        return self.runs * work.flops if self.counted_flops is None else self.counted_flops


@dataclass
class Row:
    name: str
    device: str = "cpu"
    is_helper: bool = True
    totals: list[Total] = field(default_factory=list)
    intervals: list[tuple[int, int, int]] = field(default_factory=list)  # start, end and site, in nanoseconds
    bins: list[list[int]] = field(default_factory=list)
    bin_width: int = 1
    seconds_kept_waiting: float = 0

    def seconds_of(self, matches: Callable[[Site], bool]) -> float:
        return sum(total.seconds for total in self.totals if matches(total.site))


def in_natural_order(name: str) -> list[object]:
    """A key that sorts dense_2 before dense_10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


class Recording:
    def __init__(self, record: _core.ProfileRecord, facts: Facts, delays: dict[int, float]) -> None:
        self.nanoseconds = record.nanoseconds
        self.seconds = record.nanoseconds / 1e9
        self.facts = facts
        self.settings = _core.settings()
        self.load = os.getloadavg()[0]
        self.sites = [Site(site.activity, site.name, site.work) for site in record.sites]
        self.window, self.stride = record.rows[0].window, record.rows[0].stride
        self.main, *others = (self._row(row, delays) for row in record.rows)
        self._number_namesakes(others)
        # Threads that were never woken are part of the answer too.
        if all(row.device == "cpu" and row.is_helper for row in others):
            names = {f"cpu worker {number}" for number in range(1, self.settings.threads)}
            unused = names - {row.name for row in others}
            others += [Row(name, intervals=[(0, self.nanoseconds, NO_WORK)]) for name in unused]
        self.rows = [
            self.main,
            *sorted(others, key=lambda row: (row.device != "cpu", in_natural_order(row.name))),
        ]

    def _row(self, row: _core.ProfileRow, delays: dict[int, float]) -> Row:
        return Row(
            row.name,
            row.name.split()[0] if row.is_device else "cpu",
            row.is_helper,
            [
                Total(site, *total)
                for site, total in zip(self.sites, row.totals, strict=False)
                if total[0] > 0
            ],
            row.intervals,
            row.bins[: (self.nanoseconds >> row.bin_bits) + 1],
            1 << row.bin_bits,
            delays.get(row.thread_id, 0),
        )

    @staticmethod
    def _number_namesakes(rows: list[Row]) -> None:
        for name in {row.name for row in rows}:
            namesakes = [row for row in rows if row.name == name]
            for number, row in enumerate(namesakes if len(namesakes) > 1 else [], 1):
                row.name += f" ({number})"

    def seconds_of(self, matches: Callable[[Site], bool]) -> float:
        """On the threads that call Stoker."""
        return sum(row.seconds_of(matches) for row in self.rows if row.device == "cpu" and not row.is_helper)

    def kernels(self, device: str) -> list[Total]:
        totals = (total for row in self.rows if row.device == device for total in row.totals)
        return [total for total in totals if total.site.work and total.site.activity is Activity.COMPUTE]
