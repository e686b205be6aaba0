"""A profile as plain data, which a page shows and keeps, and which a later run is compared with."""

import re
from collections.abc import Iterator
from typing import TypedDict

from stoker import _core
from stoker._arrays.units import duration, scaled
from stoker._profile.findings import find
from stoker._profile.recording import Recording
from stoker._profile.tables import LayerTime, Tables

_LARGE = 0.25  # of the wall time
_STANDS_OUT = 0.1  # of the layers' time


class Advice(TypedDict):
    kind: str
    seconds: float
    problem: str
    remedy: str


class Layer(TypedDict):
    """Both passes of a layer. The times are in seconds."""

    name: str
    device: str
    forward: float
    backward: float
    least: float
    limited_by: str
    flops: float


class Summary(TypedDict):
    seconds: float
    wall: dict[str, float]
    hidden: float  # the seconds of compute that ran during input, and count as input
    steps: int
    samples: int
    hardware: str
    peaks: str
    overview: str
    findings: list[Advice]
    layers: list[Layer]  # the slowest first


def seconds_of(layer: Layer) -> float:
    return layer["forward"] + layer["backward"]


def stem_of(name: str) -> str:
    """A layer's path without the numbers that Keras adds to make names unique."""
    return re.sub(r"_\d+(?=/|$)", "", name)


def _both_passes(times: list[LayerTime]) -> list[Layer]:
    passes: dict[tuple[str, str], list[LayerTime]] = {}
    for time in times:
        passes.setdefault((time.name, time.device), []).append(time)
    layers = [
        Layer(
            name=name,
            device=device,
            forward=sum(time.seconds for time in own if time.direction == "forward"),
            backward=sum(time.seconds for time in own if time.direction == "backward"),
            least=sum(time.least_seconds for time in own),
            limited_by=max(own, key=lambda time: time.least_seconds).limited_by,
            flops=sum(time.flops for time in own),
        )
        for (name, device), own in passes.items()
    ]
    return sorted(layers, key=seconds_of, reverse=True)


def _hardware(recording: Recording, tables: Tables) -> str:
    used = set(tables.devices) - {"cpu"}
    # Listing the devices starts their drivers, which a run on the CPU should not do.
    gpus = [f"{d.name} ({d.model})" for d in _core.devices() if d.name in used] if used else []
    threads = recording.settings.threads
    return ", ".join(
        [*gpus, f"{threads} CPU thread{'s' * (threads > 1)} with {recording.settings.simd.upper()}"]
    )


def _about_compute(layers: list[Layer]) -> str:
    total = sum(map(seconds_of, layers))
    families: dict[str, list[float]] = {}
    for layer in layers:
        families.setdefault(stem_of(layer["name"]).rpartition("/")[2], []).append(seconds_of(layer) / total)
    family, shares = max(families.items(), key=lambda item: sum(item[1]))
    if (share := seconds_of(layers[0]) / total) < _STANDS_OUT and len(shares) > 1:
        slowest = f"None stands out, but the {len(shares)} named {family} took {sum(shares):.0%}"
    else:
        slowest = f"The slowest is {layers[0]['name']}, which took {share:.0%}"
    efficiency = sum(layer["least"] for layer in layers) / total
    return (
        f"The layers ran at {efficiency:.0%} of the speed that the hardware allows. {slowest} of their time."
    )


def _overview(recording: Recording, tables: Tables, layers: list[Layer]) -> Iterator[str]:
    """Explains the large parts of the wall time, which need not be faults."""
    large = _LARGE * recording.seconds
    if tables.wall["input"] > large and tables.seconds_alongside:
        yield (
            f"Getting batches took {duration(tables.wall['input'])}. The steps, which run at the same time "
            f"on another thread or a GPU, took {duration(tables.seconds_alongside)}."
        )
    if tables.wall["compute"] > large and layers:
        yield _about_compute(layers)
    if tables.wall["compiling"] > large:
        yield (
            "Compiling happens once for each model and shape of batch. To leave it out, make the same call "
            "once before the profile."
        )
    if tables.seconds_outside > large:
        yield (
            f"The script spent {duration(tables.seconds_outside)} outside Stoker, where its imports, data "
            "loading and other code run."
        )


def summarize(recording: Recording, tables: Tables) -> Summary:
    steps, layers = recording.facts.steps, _both_passes(tables.layers)
    return Summary(
        seconds=recording.seconds,
        wall=tables.wall,
        hidden=min(max(tables.seconds_alongside - tables.wall["compute"], 0), tables.wall["input"]),
        steps=steps.total(),
        samples=sum(batch * count for (_, batch), count in steps.items()),
        hardware=_hardware(recording, tables),
        peaks=" ".join(
            f"Measured peak of {device}: {scaled(peak.flops, 'FLOP/s')} and {scaled(peak.bytes, 'B/s')}."
            for device, peak in tables.peaks.items()
        ),
        overview=" ".join(_overview(recording, tables, layers)),
        findings=[
            Advice(kind=f.kind, seconds=f.seconds, problem=f.problem, remedy=f.remedy)
            for f in find(recording, tables)
        ],
        layers=layers,
    )
