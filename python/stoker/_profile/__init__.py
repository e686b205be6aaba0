"""sk.profile."""

import os
from pathlib import Path
from typing import Self

from stoker import _core
from stoker._arrays import spans
from stoker._profile import chrome_trace, page, report
from stoker._profile.contention import seconds_kept_waiting
from stoker._profile.findings import Finding, find
from stoker._profile.recording import Recording
from stoker._profile.tables import LayerTime, RowTime, Tables


class Profile:
    """Where the time of a `with` block went. Print it, read its `findings`, or `save` it."""

    def __init__(self) -> None:
        self._recording: Recording | None = None

    def __enter__(self) -> Self:
        self._recording = None
        self._kept_waiting = seconds_kept_waiting()
        _core.begin_profile()
        spans.facts = self._facts = spans.Facts()
        return self

    def __exit__(self, *exception: object) -> None:
        spans.facts = None
        record = _core.end_profile()
        delays = {
            thread: s - self._kept_waiting.get(thread, 0) for thread, s in seconds_kept_waiting().items()
        }
        self._recording = Recording(record, self._facts, delays)
        self._tables = Tables(self._recording)

    def _ended(self) -> tuple[Recording, Tables]:
        if self._recording is None:
            raise RuntimeError("The profile has not ended. Read it after its `with` block.")
        return self._recording, self._tables

    @property
    def seconds(self) -> float:
        return self._ended()[0].seconds

    @property
    def wall(self) -> dict[str, float]:
        """The seconds of compute, input, copies, Python, compiling and waiting, on the opening thread."""
        return self._ended()[1].wall

    @property
    def rows(self) -> list[RowTime]:
        """How busy each thread and each device's stream was."""
        return self._ended()[1].rows

    @property
    def layers(self) -> list[LayerTime]:
        """Each layer's forward and backward pass, the slowest first."""
        return self._ended()[1].layers

    @property
    def findings(self) -> list[Finding]:
        """What slowed the run, with the figure, the cause and the fix. The most costly comes first."""
        return find(*self._ended())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace to a .json file, or one self-contained page to an .html file."""
        writers = {".json": chrome_trace.render, ".html": page.render}
        if (render := writers.get(Path(path).suffix.lower())) is None:
            raise ValueError(f"A profile is saved as .json or as .html, but the file is {str(path)!r}.")
        Path(path).write_text(render(*self._ended()), encoding="utf-8")

    def __repr__(self) -> str:
        return "<Profile, not ended>" if self._recording is None else report.render(*self._ended())


def profile() -> Profile:
    """Records a `with` block: `with sk.profile() as p: model.fit(x, y)`, then `print(p)`."""
    return Profile()
