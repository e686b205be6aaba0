"""A profile, or two, as one page that needs nothing else."""

import html
import json
from importlib import resources
from pathlib import Path
from typing import Any, TypedDict

from stoker._core import Activity
from stoker._profile import difference
from stoker._profile.recording import Recording
from stoker._profile.summary import Summary, summarize
from stoker._profile.tables import CATEGORIES, Tables
from stoker._profile.timeline import Timeline

_FORMAT = 1
_DATA_START, _DATA_END = '<script type="application/json" id="data">', "</script>"


class Run(TypedDict):
    summary: Summary
    timeline: dict[str, Any]


def _timeline(recording: Recording, tables: Tables) -> dict[str, Any]:
    timeline = Timeline(recording)
    kinds: dict[tuple[str, str], int] = {}
    rows = []
    for row, time in zip(recording.rows, tables.rows, strict=True):
        # Each is the gap before it, its length and its kind, which take half the digits of two times.
        intervals, reached = [], 0
        for start, end, category, label in timeline.of(row):
            intervals += [start - reached, end - start, kinds.setdefault((category, label), len(kinds))]
            reached = end
        rows.append(
            {
                "name": row.name,
                "busy": time.busy,
                "intervals": intervals,
                "bins": row.bins,
                "binWidth": row.bin_width,
            }
        )
    return {
        "nanoseconds": recording.nanoseconds,
        "window": recording.window,
        "stride": recording.stride,
        "activities": [CATEGORIES[Activity.WAIT if a is Activity.AWAIT else a] for a in Activity],
        "kinds": list(kinds),
        "rows": rows,
    }


def run_of(recording: Recording, tables: Tables) -> Run:
    return Run(summary=summarize(recording, tables), timeline=_timeline(recording, tables))


def render(run: Run, baseline: Run | None = None) -> str:
    data: dict[str, Any] = {"format": _FORMAT, "run": run}
    if baseline:
        summaries = run["summary"], baseline["summary"]
        data["comparison"] = {
            "baseline": baseline,
            "headline": difference.headline(*summaries),
            "explanation": difference.explanation(*summaries),
            "layers": difference.layer_changes(*summaries),
        }
    # With no "<" in it, no name can end the script element. The page only ever shows names as text.
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")

    def asset(name: str) -> str:
        return resources.files(__package__).joinpath("web", name).read_text("utf-8")

    script = "\n".join(map(asset, ["common.js", "overview.js", "layers.js", "timeline.js"]))
    return (
        asset("page.html")
        .replace("/*style*/", asset("page.css"))
        .replace("/*script*/", script)
        .replace("<!--data-->", _DATA_START + embedded + _DATA_END)
    )


def read(path: Path) -> Run:
    """The run that a saved page shows."""
    embedded = path.read_bytes().partition(_DATA_START.encode())[2].partition(_DATA_END.encode())[0]
    try:
        data = json.loads(embedded)
    except ValueError:
        data = None
    if not isinstance(data, dict) or data.get("format") != _FORMAT:
        raise ValueError(
            f"{path} is not a whole profile page of this version of Stoker. Profile that run again, and save "
            "it as .html."
        )
    run: Run = data["run"]
    return run


def framed(page: str) -> str:
    """For a notebook, whose styles and names must not mix with the page's."""
    style = "width: 100%; height: 900px; border: 0"  # until the page sets its own height
    return f'<iframe title="Stoker profile" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
