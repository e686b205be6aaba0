"""The sums of a profile: by activity, by thread and stream, and by layer."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from stoker._arrays.cached import cached_property
from stoker._core import Activity
from stoker._profile.peak import Peak, peak_of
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
    """How busy one thread, or one stream of a GPU, was.

    Attributes:
        name: Such as "main thread" or "cuda:0 stream 0".
        busy: The share of the wall time in which it was not waiting, from 0 to 1.
        computing: The share in which it ran kernels.

    Example:
        >>> with sk.profile() as p:
        ...     _ = sk.ones((64, 64)) + 1
        >>> row = p.rows[0]
        >>> 0 < row.computing <= row.busy
        True
    """

    name: str
    busy: float
    computing: float


@dataclass(frozen=True)
class LayerTime:
    """What one layer's forward or backward pass cost, summed over the run.

    Attributes:
        name: The layer's path, such as "sequential/dense".
        direction: "forward" or "backward".
        device: Where it ran.
        seconds: The time of its kernels.
        flops: The floating-point operations that they did.
        bytes: The bytes that they read and wrote.

    Example:
        >>> layer = keras.layers.Dense(8, name="head")
        >>> with sk.profile() as p:
        ...     _ = layer(np.ones((4, 8)))
        >>> all(0 <= time.least_seconds <= time.seconds for time in p.layers)
        True
    """

    name: str
    direction: str
    device: str
    seconds: float
    flops: float
    bytes: float
    _peak: Peak = field(default=Peak(0, 0), repr=False)

    @property
    def flops_per_second(self) -> float:
        """The rate of its arithmetic."""
        return self.flops / self.seconds

    @property
    def share_of_peak(self) -> float:
        """That rate as a share of the device's measured peak in float32."""
        return self.flops_per_second / (self._peak.flops or math.inf)

    @property
    def least_seconds(self) -> float:
        """The time that the hardware allows: that of its arithmetic or its bytes, at the measured peaks."""
        roofline = max(
            self.flops / (self._peak.flops or math.inf), self.bytes / (self._peak.bytes or math.inf)
        )
        # Narrow dtypes, Winograd's method and the nearest cache can all beat those peaks.
        return min(roofline, self.seconds)

    @property
    def limited_by(self) -> str:
        """Which of "arithmetic" and "memory" sets `least_seconds`."""
        return "arithmetic" if self.flops * self._peak.bytes >= self.bytes * self._peak.flops else "memory"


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
        # Of steps that ran while the caller was free to make the next batch.
        self.seconds_alongside = sum(
            row.seconds_of(lambda site: site.activity is Activity.COMPUTE)
            for row in recording.rows
            if row.name.startswith("step thread") or row.device != "cpu"
        )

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
            (LayerTime(*key, own[0], own[1], own[2], self.peaks[key[2]]) for key, own in sums.items()),
            key=lambda layer: -layer.seconds,
        )
