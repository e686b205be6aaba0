"""A profile as text. The page shows the same tables."""

import textwrap
from typing import NamedTuple

from stoker._arrays.units import columns, duration, scaled
from stoker._profile.findings import find
from stoker._profile.recording import Recording
from stoker._profile.tables import Tables

_PRINTED_ROWS = 25


class Table(NamedTuple):
    rows: list[tuple[str, ...]]  # the headings first
    alignments: str
    note: str = ""


def make_tables(recording: Recording, tables: Tables) -> list[Table]:
    wall = [
        (name, duration(seconds), f"{seconds / recording.seconds:.0%}")
        for name, seconds in tables.wall.items()
    ]
    busy = [(row.name, f"{row.busy:.0%}", f"{row.computing:.0%}") for row in tables.rows]
    layers = [
        (
            layer.name,
            layer.direction,
            layer.device,
            duration(layer.seconds),
            scaled(layer.flops_per_second, "FLOP/s"),
            f"{layer.share_of_peak:.0%}",
            scaled(layer.bytes, "B"),
            scaled(layer.bytes / layer.seconds, "B/s"),
        )
        for layer in tables.layers
    ]
    peaks = " ".join(
        f"Measured peak of {device}: {scaled(peak.flops, 'FLOP/s')}, and {scaled(peak.bytes, 'B/s')} from "
        "main memory."
        for device, peak in tables.peaks.items()
    )
    outside = f"{duration(tables.seconds_outside)} of the Python was outside Stoker's loops."
    return [
        Table([("Wall time", duration(recording.seconds), "Share"), *wall], "<>>", outside),
        Table([("Thread or stream", "Busy", "Computing"), *busy], "<>>"),
        Table(
            [("Layer", "Pass", "Device", "Time", "Rate", "Of peak", "Bytes", "Traffic"), *layers],
            "<<<>>>>>",
            peaks,
        ),
    ]


def _printable(words: str) -> str:
    """A layer's name must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in words)


def render(recording: Recording, tables: Tables) -> str:
    findings = [
        textwrap.fill(_printable(finding), 110, initial_indent=f"{number}. ", subsequent_indent="   ")
        for number, finding in enumerate(find(recording, tables), 1)
    ]
    blocks = [
        ["Findings", *findings]
        if findings
        else ["No findings: nothing that Stoker knows of slowed this run."]
    ]
    for rows, alignments, note in make_tables(recording, tables):
        is_cut = rows[0][0] == "Layer" and len(rows) > _PRINTED_ROWS + 1
        shown = [tuple(map(_printable, row)) for row in (rows[: _PRINTED_ROWS + 1] if is_cut else rows)]
        rest = [f"and {len(rows) - len(shown)} more, which .layers and the saved page have"] * is_cut
        blocks.append([*columns(shown, alignments), *rest, *filter(None, [note])])
    return "\n\n".join("\n".join(block) for block in blocks)
