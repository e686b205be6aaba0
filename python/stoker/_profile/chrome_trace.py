"""A profile in the Trace Event Format, which Perfetto and Chrome open."""

import json
from typing import Any

from stoker._profile.findings import find
from stoker._profile.recording import Recording
from stoker._profile.tables import Tables
from stoker._profile.timeline import Timeline


def render(recording: Recording, tables: Tables) -> str:
    timeline = Timeline(recording)
    events: list[dict[str, Any]] = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "Stoker"}}]
    for number, row in enumerate(recording.rows, 1):
        place = {"pid": 1, "tid": number}
        events.append({"ph": "M", **place, "name": "thread_name", "args": {"name": row.name}})
        events.append({"ph": "M", **place, "name": "thread_sort_index", "args": {"sort_index": number}})
        # A nanosecond short, or a reader's rounding could make neighbours overlap.
        events += [
            {
                "ph": "X",
                **place,
                "name": label,
                "cat": category,
                "ts": start / 1e3,
                "dur": (end - start - 1) / 1e3,
            }
            for start, end, category, label in timeline.of(row)
        ]
    about = {"findings": find(recording, tables), "windows_kept": f"1 in {recording.stride}"}
    return json.dumps(
        {"traceEvents": events, "displayTimeUnit": "ns", "otherData": about}, separators=(",", ":")
    )
