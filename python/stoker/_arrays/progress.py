"""One line that shows how far a long call has come."""

import sys
import time
from typing import Self

from stoker._arrays.units import duration

_WIDTH = 20
_QUIET_SECONDS = 0.2  # a shorter call draws only its end
_LOG_SECONDS = 10


class Progress:
    """Redraws its line on a terminal or in a notebook. A log file gets a new one now and then."""

    def __init__(self, title: str, is_shown: bool) -> None:
        self._title = title
        self._is_shown = is_shown
        self._redraws = is_shown and (sys.stdout.isatty() or "ipykernel" in sys.modules)
        self._start = self._drawn_at = time.monotonic()
        self._open_width = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._open_width:
            print(flush=True)

    def _draw(self, share: float, words: str) -> None:
        filled = int(share * _WIDTH)
        line = f"{self._title} [{'=' * filled:<{_WIDTH}}] {share:4.0%}  {words}".rstrip()
        if self._redraws:
            print(f"\r{line:<{self._open_width}}", end="", flush=True)
            self._open_width = len(line)
        elif self._is_shown:
            print(line, flush=True)
        self._drawn_at = time.monotonic()

    def update(self, share: float, note: str = "") -> None:
        now = time.monotonic()
        if now - self._drawn_at >= (_QUIET_SECONDS if self._redraws else _LOG_SECONDS):
            left = f"{duration((now - self._start) * (1 - share) / share)} left  " if share > 0 else ""
            self._draw(share, left + note)

    def finish(self, note: str = "") -> None:
        self._draw(1, f"{duration(time.monotonic() - self._start)}  {note}")
