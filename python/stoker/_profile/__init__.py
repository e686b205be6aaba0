"""sk.profile."""

import os
from pathlib import Path
from typing import Self

from stoker import _core
from stoker._arrays import spans
from stoker._profile import chrome_trace, page, report
from stoker._profile.comparison import Comparison
from stoker._profile.contention import seconds_kept_waiting
from stoker._profile.findings import Finding, find
from stoker._profile.recording import Recording
from stoker._profile.summary import summarize
from stoker._profile.tables import LayerTime, RowTime, Tables


class Profile:
    """Where the time of a `with` block went. `sk.profile()` makes one.

    Print it, read its `findings`, or `save` it as a page. As the last line of a notebook's cell, it shows
    that page.

    Example:
        >>> with sk.profile() as p:
        ...     _ = sk.ones((64, 64)) + 1
        >>> p.seconds > 0
        True
    """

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
        """The wall time of the block."""
        return self._ended()[0].seconds

    @property
    def wall(self) -> dict[str, float]:
        """The parts of the wall time, as the thread that opened the profile spent it.

        Returns:
            The seconds of each part.

        Example:
            >>> with sk.profile() as p:
            ...     _ = sk.ones((64, 64)) + 1
            >>> list(p.wall)
            ['compute', 'input', 'copies', 'Python', 'compiling', 'waiting']
        """
        return self._ended()[1].wall

    @property
    def rows(self) -> list[RowTime]:
        """How busy each thread and each device's stream was.

        Returns:
            An entry for each, with its `name`, and the shares of the time in which it was `busy` and
            `computing`.

        Example:
            >>> with sk.profile() as p:
            ...     _ = sk.ones((64, 64)) + 1
            >>> p.rows[0].name
            'main thread'
        """
        return self._ended()[1].rows

    @property
    def layers(self) -> list[LayerTime]:
        """Each layer's forward and backward pass, the slowest first.

        Returns:
            An entry for each pass, with its `name`, `direction`, `device`, `seconds`, `flops` and `bytes`,
            and the `least_seconds` that the hardware allows.

        Example:
            >>> head = keras.layers.Dense(8, name="head")
            >>> model = keras.Sequential([keras.Input((8,)), head], name="net")
            >>> with sk.profile() as p:
            ...     _ = model.predict(np.ones((64, 8)), verbose=0)
            >>> "net/head" in [layer.name for layer in p.layers]
            True
        """
        return self._ended()[1].layers

    @property
    def findings(self) -> list[Finding]:
        """What slowed the run, and what to do about it. The most costly comes first.

        Returns:
            Strings, each of which also has a `kind`, the `seconds` that it cost, and its two halves as
            `problem` and `remedy`.

        Example:
            >>> model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
            >>> model.compile("sgd", "mse", run_eagerly=True)
            >>> with sk.profile() as p:
            ...     _ = model.fit(np.ones((64, 8)), np.ones(64), verbose=0)
            >>> "eager fallback" in [finding.kind for finding in p.findings]
            True
        """
        return find(*self._ended())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the profile to a file.

        Args:
            path: A name that ends in .html gives one page that needs nothing else. One that ends in .json
                gives a Chrome trace, which Perfetto opens.

        Example:
            >>> with sk.profile() as p:
            ...     _ = sk.ones((64, 64)) + 1
            >>> p.save("run.html")
        """
        writers = {".json": lambda: chrome_trace.render(*self._ended()), ".html": self._page}
        if (render := writers.get(Path(path).suffix.lower())) is None:
            raise ValueError(f"A profile is saved as .json or as .html, but the file is {str(path)!r}.")
        Path(path).write_text(render(), encoding="utf-8")

    def compare(self, baseline: "Profile | str | os.PathLike[str]") -> Comparison:
        """Sets this run beside an earlier one.

        Args:
            baseline: The earlier profile, or the .html file that it was saved to.

        Returns:
            The comparison, which prints, saves and shows itself in a notebook as a profile does.

        Example:
            >>> with sk.profile() as before:
            ...     _ = sk.ones((64, 64)) + 1
            >>> with sk.profile() as after:
            ...     _ = sk.ones((64, 64)) + 1
            >>> after.compare(before).speedup == before.seconds / after.seconds
            True
        """
        if not isinstance(baseline, Profile | str | os.PathLike):
            raise TypeError(
                f"The baseline is a {type(baseline).__name__}. Pass a profile, or the path of its saved page."
            )
        earlier = baseline._run() if isinstance(baseline, Profile) else page.read(Path(baseline))
        return Comparison(self._run(), earlier)

    def _run(self) -> page.Run:
        return page.run_of(*self._ended())

    def _page(self) -> str:
        return page.render(self._run())

    def __repr__(self) -> str:
        if self._recording is None:
            return "<Profile, not ended>"
        return report.render(summarize(self._recording, self._tables), self._tables)

    def _repr_html_(self) -> str | None:
        return None if self._recording is None else page.framed(self._page())


def profile() -> Profile:
    """Records where the time of a `with` block goes. It does not change any result.

    Returns:
        A `Profile`, to be read after the block. A process takes one at a time.

    Example:
        >>> model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> with sk.profile() as p:
        ...     _ = model.fit(np.ones((64, 8)), np.ones(64), verbose=0)
        >>> "Wall time" in str(p)
        True
    """
    return Profile()
