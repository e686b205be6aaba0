"""What `Profile.compare` returns."""

import os
from pathlib import Path

from stoker._profile import page, report


class Comparison:
    """A run beside an earlier one. Print it, `save` it, or leave it as a notebook cell's last line.

    Example:
        >>> with sk.profile() as before:
        ...     _ = sk.ones((64, 64)) + 1
        >>> with sk.profile() as after:
        ...     _ = sk.ones((64, 64)) + 1
        >>> print(after.compare(before))  # doctest: +ELLIPSIS
        This run was ... the baseline. It took ...
    """

    def __init__(self, run: page.Run, baseline: page.Run) -> None:
        self._run, self._baseline = run, baseline

    @property
    def speedup(self) -> float:
        """The baseline's wall time over this run's. Above 1, this run was the faster."""
        return self._baseline["summary"]["seconds"] / self._run["summary"]["seconds"]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one page that shows both runs.

        Args:
            path: A file whose name ends in .html.

        Example:
            >>> with sk.profile() as p:
            ...     _ = sk.ones((64, 64)) + 1
            >>> p.compare(p).save("comparison.html")
        """
        if Path(path).suffix.lower() != ".html":
            raise ValueError(f"A comparison is saved as .html, but the file is {str(path)!r}.")
        Path(path).write_text(page.render(self._run, self._baseline), encoding="utf-8")

    def __repr__(self) -> str:
        return report.render_comparison(self._run["summary"], self._baseline["summary"])

    def _repr_html_(self) -> str:
        return page.framed(page.render(self._run, self._baseline))
