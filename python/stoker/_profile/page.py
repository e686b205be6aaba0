"""A profile as one page that needs nothing else."""

import json
from importlib import resources

from stoker._core import Activity
from stoker._profile.findings import find
from stoker._profile.recording import Recording
from stoker._profile.report import make_tables
from stoker._profile.tables import CATEGORIES, Tables
from stoker._profile.timeline import Timeline


def render(recording: Recording, tables: Tables) -> str:
    timeline = Timeline(recording)
    kinds: dict[tuple[str, str], int] = {}
    rows = [
        {
            "name": row.name,
            "busy": time.busy,
            "intervals": [[*s[:2], kinds.setdefault(s[2:], len(kinds))] for s in timeline.of(row)],
            "bins": row.bins,
            "binWidth": row.bin_width,
        }
        for row, time in zip(recording.rows, tables.rows, strict=True)
    ]
    data = {
        "findings": find(recording, tables),
        "tables": [table._asdict() for table in make_tables(recording, tables)],
        "nanoseconds": recording.nanoseconds,
        "window": recording.window,
        "stride": recording.stride,
        "activities": [CATEGORIES[Activity.WAIT if a is Activity.AWAIT else a] for a in Activity],
        "kinds": list(kinds),
        "rows": rows,
    }
    # With no "<" in it, no name can end the script element. The page only ever shows names as text.
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    files = resources.files(__package__)
    page = files.joinpath("page.html").read_text("utf-8")
    return page.replace("/*script*/", files.joinpath("page.js").read_text("utf-8")).replace(
        "/*data*/", embedded, 1
    )
