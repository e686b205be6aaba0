"""Tells a look at a differentiated tensor from training on what another library made of it.

Both begin with the values leaving. The tape notes that, and then each array that seems to be made from them,
and refuses a gradient whose target depends on one. Data seems so if the user's code can have carried the
values to it, and it is made of floats, is younger than the look, and is not round: a mask, a count or a
written constant has no gradient to lose.
"""

import itertools
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from stoker import _core
from stoker._arrays.guard.dataflow import Dataflow
from stoker._arrays.guard.frames import framework_of, place, users_frames, users_line

_SAMPLE = 1024
_FINGERPRINT_ELEMENTS = 4096
_MOST_ITEMS = 128
_serials = itertools.count()

# A front end names the call, such as a layer's, that is running. It reports the end to `end_call`.
current_call: Callable[[], object] = lambda: None  # noqa: E731


class StandIn:
    """Gives NumPy another framework's tensor, and is as old as that is."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.tensor, dtype)


def _is_round(values: Any) -> bool:
    """Whether each has four significant digits at most, or six bits, or is whole."""
    flat = np.asarray(values).ravel()
    sample = np.abs(flat[np.flatnonzero(flat)[:_SAMPLE]]).astype(np.float64)
    sample = sample[np.isfinite(sample) & (sample > 1e-300)]
    digits = sample / 10 ** (np.floor(np.log10(sample)) - 3)
    is_short = np.abs(digits - np.rint(digits)) <= digits * 2.0**-23
    return bool(np.all(is_short | (np.frexp(sample)[0] * 2**6 % 1 == 0) | (sample % 1 == 0)))


def _fingerprint(value: Any) -> bytes:
    """Shows whether a NumPy array has been filled since."""
    if type(value) is not np.ndarray or value.dtype.kind not in "fc":
        return b""
    return bytes(value.flat[:: value.size // _FINGERPRINT_ELEMENTS | 1].tobytes())


def _in_users_hands() -> dict[int, tuple[Any, bytes]]:
    """By id: the local variables of the user's running functions, and what they hold directly."""
    held = []
    for frame in users_frames():
        for name, value in list(frame.f_locals.items()):
            holder: Any = getattr(value, "__dict__", None) if name == "self" else value
            items = (
                holder.values() if type(holder) is dict else holder if type(holder) in (list, tuple) else ()
            )
            held += [value, *itertools.islice(items, _MOST_ITEMS)]
    return {id(value): (value, _fingerprint(value)) for value in held}


class _Looks:
    """Those made under the tapes that are on."""

    def __init__(self) -> None:
        self.allocator = f"stoker-{next(_serials)}"  # the name on NumPy's arrays that are younger
        self.older = _in_users_hands()
        tensorflow = sys.modules.get("tensorflow.python.framework.ops")
        self.first_tf_id = tensorflow.uid() if tensorflow else 0
        self.dataflow = Dataflow()
        self.lines: set[str] = set()
        self.numbers: set[float] = set()
        self.has_doubles = False
        self.are_round = True

    def add(self, values: np.ndarray) -> None:
        self.dataflow.note_look()
        self.lines.add(users_line())
        self.has_doubles |= values.dtype == np.float64
        self.are_round = self.are_round and _is_round(values)
        if values.size == 1:
            self.numbers.add(values.item())

    def gave_number(self, number: float) -> bool:
        is_on_the_line = users_line() in self.lines
        if _is_round(number):
            return is_on_the_line and number in self.numbers
        was_float32 = abs(number) < 1e38 and float(np.float32(number)) == number
        is_numpys = self.has_doubles and isinstance(number, np.float64)
        return is_on_the_line or was_float32 or is_numpys or number in self.numbers

    def is_younger(self, value: Any) -> bool:
        if older := self.older.get(id(value)):
            return older[1] != _fingerprint(value)
        if isinstance(value, np.ndarray):
            if value.base is not None:
                return not isinstance(value, np.memmap) and self.is_younger(value.base)
            return bool(np._core.multiarray.get_handler_name(value) == self.allocator)  # type: ignore[attr-defined]
        if isinstance(value, list | tuple):
            return any(map(self.is_younger, value))
        if framework_of(type(value).__module__) == "tf":
            return getattr(value, "_id", self.first_tf_id) >= self.first_tf_id
        return True


class _Thread(threading.local):
    looks: _Looks | None = None
    usual_allocator: Any = None  # while NumPy's new arrays are marked
    marking_call: object = None


_thread = _Thread()


def _stop_marking() -> None:
    if _thread.usual_allocator is not None:
        _core.swap_numpy_allocator(_thread.usual_allocator)
    _thread.usual_allocator = _thread.marking_call = None


def end_call(call: object) -> None:
    """What a call has made of its look, it has made by now."""
    if call is _thread.marking_call:
        _stop_marking()


def end_tape() -> None:
    if _thread.looks is not None and not _core.has_host_reads():
        _stop_marking()
        _thread.looks.older.clear()
        _thread.looks.dataflow = Dataflow()


def note_host_read(array: _core.Array) -> np.ndarray:
    """Gives its values, which count as younger than the look."""
    if _thread.looks is None or not _core.has_host_reads():
        _stop_marking()
        _thread.looks = _Looks()
    if _thread.usual_allocator is None:
        _thread.usual_allocator = _core.rename_numpy_allocator(_thread.looks.allocator)
        _thread.marking_call = current_call()
    _thread.looks.add(values := _core.ops.stop_gradient(array).numpy())
    _core.note_host_read(
        array,
        f"The values of a tensor were taken out of Stoker {place()}, and the gradient's target depends on "
        "numbers that were made after that. No gradient passes through NumPy, Python or another framework. "
        "Compute with keras.ops. If you only look at the values, or want no gradient there, take them from "
        "keras.ops.stop_gradient(tensor).",
    )
    return values


def comes_back(value: Any, values: Any = None) -> bool:
    """`values` is given if NumPy cannot read `value` itself."""
    if (looks := _thread.looks) is None:
        return False
    if isinstance(value, StandIn):
        value = value.tensor
    if (reaching := looks.dataflow.reaching_here()) == []:
        return False
    if isinstance(value, float):
        is_computed = any(
            isinstance(x, float) and (x is value or not _is_round(value)) for x in reaching or ()
        )
        return (is_computed and not float(value).is_integer()) or looks.gave_number(value)
    return looks.is_younger(value) and (looks.are_round or not _is_round(value if values is None else values))
