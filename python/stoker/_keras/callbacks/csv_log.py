"""Resumes a CSVLogger's file, so that it has each of the run's rows once, and loses none of another's."""

import itertools
from collections import deque
from pathlib import Path
from typing import Any


class _WithoutRepeats:
    """A file that already holds `rows`, and leaves them out when they are written again."""

    def __init__(self, file: Any, rows: list[str]) -> None:
        self._file, self._rows = file, deque(rows)

    def write(self, row: str) -> None:
        if not self._rows or self._rows.popleft() != row:
            self._rows.clear()
            self._file.write(row)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def read(logger: Any) -> str | None:
    path = Path(logger.filename)
    return path.read_bytes().decode() if path.is_file() else None


def resume(logger: Any, saved: str, epochs_left: range) -> None:
    """`saved` is the file's text at the checkpoint. The logger has just opened the file, or emptied it."""
    text, file = read(logger) or "", logger.csv_file
    if saved.startswith(text):
        file.write(saved[len(text) :])
    elif text.startswith(saved):
        later = text.splitlines(keepends=True)[1:] if not saved else text[len(saved) :].splitlines(True)
        epochs = [row.partition(logger.sep)[0] for row in later]
        # Rows from epoch 0 on may be those of any other call of fit.
        if epochs_left.start > 0 and epochs == list(map(str, itertools.islice(epochs_left, len(later)))):
            file.truncate(len(saved.encode()))
        else:
            logger.csv_file = _WithoutRepeats(file, later)
    file.flush()
    logger.append_header = not (saved or text)
