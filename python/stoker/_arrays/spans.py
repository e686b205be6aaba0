"""What the Python layer tells a profile. With none open, it costs a look at `facts`."""

import contextlib
import time
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from stoker import _core

DATA_SOURCE = "the data source"
EAGER_STEPS = "eager steps"
HOOKS_OF = "batch hooks of "
HOST_CALL = "host call: "
KERAS = "Keras' loop and callbacks"
SINGLE_BATCH = "a call of *_on_batch"

_OFF = contextlib.nullcontext()


@dataclass
class Facts:
    steps: Counter[tuple[str, int]] = field(default_factory=Counter)  # by device and batch size
    shapes_compiled: int = 0  # the most for one function
    recompiling_seconds: float = 0
    single_calls: Counter[str] = field(default_factory=Counter)
    seconds_between_single_calls: float = 0
    _last_single_call: float | None = None

    def begin_single_call(self, method: str) -> None:
        self.single_calls[method] += 1
        # After a longer pause, it is not a loop.
        if self._last_single_call and (pause := time.perf_counter() - self._last_single_call) < 0.1:
            self.seconds_between_single_calls += pause

    def end_single_call(self) -> None:
        self._last_single_call = time.perf_counter()

    def end_single_calls(self) -> None:
        self._last_single_call = None


facts: Facts | None = None


def span(name: str, activity: _core.Activity = _core.Activity.PYTHON) -> AbstractContextManager[Any]:
    return _OFF if facts is None else _core.Span(activity, name)
