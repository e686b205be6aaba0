"""A profile, or a comparison of two, as text."""

import textwrap

from stoker._arrays.units import columns, duration, scaled
from stoker._profile import difference
from stoker._profile.summary import Summary
from stoker._profile.tables import Tables

_PRINTED_LAYERS = 25
_WIDTH = 110

Cells = tuple[str, ...]


def _printable(words: str) -> str:
    """A layer's name must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in words)


def _paragraph(words: str, first: str = "") -> list[str]:
    return textwrap.wrap(_printable(words), _WIDTH, initial_indent=first, subsequent_indent=" " * len(first))


def _layer_table(headings: Cells, rows: list[Cells], alignments: str) -> list[str]:
    shown = [tuple(map(_printable, row)) for row in rows[:_PRINTED_LAYERS]]
    rest = [f"and {len(rows) - len(shown)} more, which the saved page has"] * (len(rows) > len(shown))
    return [*columns([headings, *shown], alignments), *rest]


def _findings(run: Summary) -> list[str]:
    lines = ["Findings" if run["findings"] else "No findings: nothing that Stoker knows of slowed this run."]
    for number, finding in enumerate(run["findings"], 1):
        lines += _paragraph(f"{finding['problem']} {finding['remedy']}", f"{number}. ")
    return lines


def _joined(*blocks: list[str]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks)


def render(run: Summary, tables: Tables) -> str:
    wall = [(part, duration(s), f"{s / run['seconds']:.0%}") for part, s in run["wall"].items()]
    busy = [(row.name, f"{row.busy:.0%}", f"{row.computing:.0%}") for row in tables.rows]
    headings = ("Layer", "Pass", "Device", "Time", "At best", "Rate", "Of peak", "Bytes", "Traffic")
    layers: list[Cells] = [
        (
            layer.name,
            layer.direction,
            layer.device,
            duration(layer.seconds),
            duration(layer.least_seconds),
            scaled(layer.flops_per_second, "FLOP/s"),
            f"{layer.share_of_peak:.0%}",
            scaled(layer.bytes, "B"),
            scaled(layer.bytes / layer.seconds, "B/s"),
        )
        for layer in tables.layers
    ]
    return _joined(
        _findings(run),
        columns([("Wall time", duration(run["seconds"]), "Share"), *wall], "<>>")
        + _paragraph(run["overview"]),
        columns([("Thread or stream", "Busy", "Computing"), *busy], "<>>"),
        _layer_table(headings, layers, "<<<>>>>>>") + _paragraph(run["peaks"]),
    )


def _change(name: str, seconds: float | None, before: float | None) -> Cells:
    change = (seconds or 0) - (before or 0)
    times = ("absent" if s is None else duration(s) for s in (before, seconds))
    return (name, *times, f"{'-' if change < 0 else '+'}{duration(abs(change))}")


def render_comparison(run: Summary, baseline: Summary) -> str:
    headings = ("Baseline", "This run", "Change")
    wall = [_change(part, seconds, baseline["wall"][part]) for part, seconds in run["wall"].items()]
    layers = [_change(*change) for change in difference.layer_changes(run, baseline)]
    return _joined(
        _paragraph(f"{difference.headline(run, baseline)}. {difference.explanation(run, baseline)}"),
        columns([("Wall time", *headings), *wall], "<>>>"),
        _findings(run),
        _layer_table(("Layer", *headings), layers, "<>>>"),
    )
