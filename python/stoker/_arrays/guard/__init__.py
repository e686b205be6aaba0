"""Keeps other libraries from cutting a gradient or freezing a value. The bindings call these names."""

import contextlib
from collections.abc import Iterator

from stoker._arrays.guard.frozen import unwatched, watch_trace
from stoker._arrays.guard.incoming import admit, watching_tf_variables
from stoker._arrays.guard.round_trips import comes_back, end_tape, note_host_read

__all__ = ["admit", "comes_back", "note_host_read", "taping", "unwatched", "watch_trace"]


@contextlib.contextmanager
def taping() -> Iterator[None]:
    """Goes around the time for which a tape is on."""
    try:
        with watching_tf_variables():
            yield
    finally:
        end_tape()
