"""The sums of a profile: by activity, by thread and stream, and by layer."""

from collections import defaultdict
from dataclasses import dataclass, field

from stoker._arrays.cached import cached_property
from stoker._core import Activity
from stoker._profile.peak import peak_of
from stoker._profile.recording import IDLE, OUTSIDE, Recording, Row

CATEGORIES = {
    Activity.COMPUTE: "compute",
    Activity.INPUT: "input",
    Activity.COPY: "copies",
    Activity.PYTHON: "Python",
    Activity.COMPILE: "compiling",
    Activity.WAIT: "waiting",
    Activity.AWAIT: "compute",  # elsewhere
}


@dataclass(frozen=True)
class RowTime:
    name: str
    busy: float  # as a share of the wall time
    computing: float


@dataclass(frozen=True)
class LayerTime:
    name: str
    direction: str  # "forward" or "backward"
    device: str
    seconds: float
    flops: float
    bytes: float
    _peak_flops: float = field(default=0, repr=False)

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds

    @property
    def share_of_peak(self) -> float:
        return self.flops_per_second / (self._peak_flops or float("inf"))


class Tables:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.wall = dict.fromkeys(CATEGORIES.values(), 0.0)
        for total in recording.main.totals:
            self.wall[CATEGORIES[total.site.activity]] += total.seconds
        self.rows = [self._row_time(row) for row in recording.rows]
        self.devices = [
            d for d in dict.fromkeys(row.device for row in recording.rows) if recording.kernels(d)
        ]
        # Now, while the settings are those of the run.
        self.peaks = {device: peak_of(device) for device in self.devices}
        self.seconds_outside = recording.main.seconds_of(lambda site: site is recording.sites[OUTSIDE])

    def _row_time(self, row: Row) -> RowTime:
        busy = row.seconds_of(lambda site: site.activity not in IDLE)
        computing = row.seconds_of(lambda site: site.activity is Activity.COMPUTE)
        return RowTime(row.name, busy / self._recording.seconds, computing / self._recording.seconds)

    @cached_property
    def layers(self) -> list[LayerTime]:
        sums: defaultdict[tuple[str, str, str], list[float]] = defaultdict(lambda: [0, 0, 0])
        for device in self.devices:
            for total in self._recording.kernels(device):
                site, seconds, runs = total.site, total.wall_seconds, total.runs
                # A GPU's launch holds several kernels. Moving a byte takes about as long as ten FLOPs.
                weights = [1 + work.flops + 10 * work.bytes for work in site.work]
                for work, weight in zip(site.work, weights, strict=True):
                    direction = "backward" if work.is_backward else "forward"
                    own = sums[work.layer or "(no layer)", direction, device]
                    own[0] += seconds * weight / sum(weights)
                    own[1] += total.flops_of(work)
                    own[2] += runs * work.bytes
        return sorted(
            (LayerTime(*key, own[0], own[1], own[2], self.peaks[key[2]].flops) for key, own in sums.items()),
            key=lambda layer: -layer.seconds,
        )
