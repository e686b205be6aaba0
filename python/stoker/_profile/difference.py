"""What changed between two runs."""

from typing import NamedTuple

from stoker._arrays.units import duration
from stoker._profile.recording import in_natural_order
from stoker._profile.summary import Layer, Summary, seconds_of, stem_of

_NOISE = 0.03
_RAGGED = 0.1  # a short last batch may count as a whole one


class LayerChange(NamedTuple):
    name: str
    seconds: float | None  # None if that run has no such layer
    baseline_seconds: float | None


def _seconds_by_name(layers: list[Layer]) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for layer in layers:
        seconds[layer["name"]] = seconds.get(layer["name"], 0) + seconds_of(layer)
    return seconds


def _by_stem(names: set[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: [in_natural_order(part) for part in name.split("/")]):
        groups.setdefault(stem_of(name), []).append(name)
    return groups


def counterparts(names: set[str], baseline: set[str]) -> dict[str, str]:
    """Keras numbers on when a model is built again, so dense_2 and dense_3 stand for dense and dense_1."""
    pairs = {name: name for name in names & baseline}
    earlier = _by_stem(baseline - names)
    for stem, group in _by_stem(names - baseline).items():
        if len(group) == len(earlier.get(stem, [])):
            pairs.update(zip(group, earlier[stem], strict=True))
    return pairs


def layer_changes(run: Summary, baseline: Summary) -> list[LayerChange]:
    """The largest change comes first."""
    now, before = _seconds_by_name(run["layers"]), _seconds_by_name(baseline["layers"])
    pairs = counterparts(set(now), set(before))
    changes = [
        LayerChange(name, seconds, before.pop(pairs[name]) if name in pairs else None)
        for name, seconds in now.items()
    ]
    changes += [LayerChange(name, None, seconds) for name, seconds in before.items()]
    return sorted(changes, key=lambda change: -abs((change.seconds or 0) - (change.baseline_seconds or 0)))


def _in_words(speedup: float) -> str:
    if abs(speedup - 1) < _NOISE:
        return "about as fast as"
    return f"{max(speedup, 1 / speedup):.3g} times {'faster' if speedup > 1 else 'slower'} than"


def headline(run: Summary, baseline: Summary) -> str:
    return f"This run was {_in_words(baseline['seconds'] / run['seconds'])} the baseline"


def explanation(run: Summary, baseline: Summary) -> str:
    changes = {part: seconds - baseline["wall"][part] for part, seconds in run["wall"].items()}
    part = max(changes, key=lambda part: abs(changes[part]))
    words = (
        f"It took {duration(run['seconds'])} against {duration(baseline['seconds'])}. The largest change was "
        f"in {part}, which took {duration(abs(changes[part]))} {'more' if changes[part] > 0 else 'less'}."
    )
    for name, summary in [("the baseline", baseline), ("this run", run)]:
        if summary["hidden"] > _NOISE * summary["seconds"]:
            words += f" In {name}, a further {duration(summary['hidden'])} of compute ran during the input."
    now, before = run["samples"], baseline["samples"]
    if now and before and abs(now / before - 1) > _RAGGED:
        for_each = baseline["seconds"] / before / (run["seconds"] / now)
        words += (
            f" The runs did different amounts of work: about {now:,} samples against {before:,}. For each "
            f"sample, this run was {_in_words(for_each)} the baseline."
        )
    return words
