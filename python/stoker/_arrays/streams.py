"""Streams and events, under the names that CuPy gives them."""

import threading
from typing import Self

from stoker import _core

DeviceName = str | _core.Device | None


class _Outer(threading.local):
    def __init__(self) -> None:
        self.scopes: list[tuple[_core.Stream, _core.DeviceScope]] = []


_outer = _Outer()


class Event:
    """Marks the work that a stream holds when `record` is called."""

    def __init__(self, block: bool = False, disable_timing: bool = False) -> None:
        """A thread that waits always sleeps, whatever `block` is."""
        self._event = _core.Event(not disable_timing)

    def record(self, stream: "Stream | None" = None) -> None:
        self._event.record((stream or get_current_stream())._stream)

    @property
    def done(self) -> bool:
        return self._event.is_done()

    def synchronize(self) -> None:
        self._event.synchronize()

    def __repr__(self) -> str:
        return f"<Event, {'done' if self.done else 'pending'}>"


class Stream:
    """A queue of work on one device. Inside `with stream:`, it and its device are this thread's current."""

    def __init__(self, device: DeviceName = None, *, null: bool = False, non_blocking: bool = True) -> None:
        """`null` gives the device's default stream. No stream ever blocks on that one."""
        make = _core.Stream.default_of if null else _core.Stream
        self._stream = make(str(device or ""))

    @classmethod
    def _of(cls, stream: _core.Stream) -> Self:
        wrapper = cls.__new__(cls)
        wrapper._stream = stream
        return wrapper

    @property
    def device(self) -> str:
        return self._stream.device

    @property
    def ptr(self) -> int:
        """The CUstream or the cl_command_queue."""
        return self._stream.handle

    @property
    def done(self) -> bool:
        return self._stream.is_done()

    def use(self) -> Self:
        """Makes it this thread's stream for its device, from now on."""
        self._stream.use()
        return self

    def synchronize(self) -> None:
        self._stream.synchronize()

    def record(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Holds this stream's later work back until `event`, of any device, is done."""
        self._stream.wait(event._event)

    def __enter__(self) -> Self:
        _outer.scopes.append((_core.Stream.current(self.device), _core.DeviceScope(self.device)))
        return self.use()

    def __exit__(self, *exception: object) -> None:
        stream, device = _outer.scopes.pop()
        stream.use()
        device.close()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self._stream.is_same(other._stream)

    def __hash__(self) -> int:
        return hash((self.device, self.ptr))

    def __repr__(self) -> str:
        return f"<Stream {self.ptr:#x} on {self.device}>"


def get_current_stream(device: DeviceName = None) -> Stream:
    return Stream._of(_core.Stream.current(str(device or "")))


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    """The milliseconds between two events, by their device's clock. It waits for both."""
    return 1000 * end_event._event.seconds_since(start_event._event)
