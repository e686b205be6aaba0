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
    """A mark in a stream's queue of work, which you can wait for or time. It has CuPy's methods.

    Args:
        block: Accepted as in CuPy, and ignored. A thread that waits always sleeps.
        disable_timing: Whether to leave out the clock reading that `sk.get_elapsed_time` needs.

    Example:
        >>> event = sk.Event()
        >>> event.record()
        >>> event.synchronize()
        >>> event.done
        True
    """

    def __init__(self, block: bool = False, disable_timing: bool = False) -> None:
        self._event = _core.Event(not disable_timing)

    def record(self, stream: "Stream | None" = None) -> None:
        """Puts the mark behind all the work that a stream has been given so far.

        Args:
            stream: The stream to mark. By default it is the current one.

        Example:
            >>> event = sk.Event()
            >>> event.record(sk.get_current_stream())
        """
        self._event.record((stream or get_current_stream())._stream)

    @property
    def done(self) -> bool:
        """Whether the work before the mark has finished."""
        return self._event.is_done()

    def synchronize(self) -> None:
        """Waits until the work before the mark has finished.

        Example:
            >>> event = sk.get_current_stream().record()
            >>> event.synchronize()
        """
        self._event.synchronize()

    def __repr__(self) -> str:
        return f"<Event, {'done' if self.done else 'pending'}>"


class Stream:
    """A queue of work on one device. On a GPU, the work of different streams can overlap.

    Inside `with stream:`, this thread's work goes to the stream and its device. It has CuPy's methods.

    Args:
        device: A name such as `"cuda:1"`, or an `sk.Device`. By default it is the current device.
        null: Whether to give the device's default stream, in place of a new one.
        non_blocking: Accepted as in CuPy, and ignored. No stream waits for the default one.

    Example:
        >>> with sk.Stream() as stream:
        ...     total = sk.ones(1000).sum()
        >>> stream.synchronize()
        >>> total.item()
        1000.0
    """

    def __init__(self, device: DeviceName = None, *, null: bool = False, non_blocking: bool = True) -> None:
        make = _core.Stream.default_of if null else _core.Stream
        self._stream = make(str(device or ""))

    @classmethod
    def _of(cls, stream: _core.Stream) -> Self:
        wrapper = cls.__new__(cls)
        wrapper._stream = stream
        return wrapper

    @property
    def device(self) -> str:
        """The name of the stream's device."""
        return self._stream.device

    @property
    def ptr(self) -> int:
        """The driver's handle, for other libraries: a `CUstream` or a `cl_command_queue`."""
        return self._stream.handle

    @property
    def done(self) -> bool:
        """Whether all the work that the stream was given has finished."""
        return self._stream.is_done()

    def use(self) -> Self:
        """Makes this the stream for this thread's work on its device, from now on.

        Returns:
            The stream.

        Example:
            >>> stream = sk.Stream().use()
            >>> sk.get_current_stream() == stream
            True
            >>> default = sk.Stream(null=True).use()
        """
        self._stream.use()
        return self

    def synchronize(self) -> None:
        """Waits until all the work that the stream was given has finished.

        Example:
            >>> stream = sk.Stream()
            >>> stream.synchronize()
            >>> stream.done
            True
        """
        self._stream.synchronize()

    def record(self, event: Event | None = None) -> Event:
        """Puts a mark behind all the work that the stream has been given so far.

        Args:
            event: An event to use again. By default a new one is made.

        Returns:
            The `sk.Event` that is the mark.

        Example:
            >>> event = sk.Stream().record()
            >>> event.synchronize()
        """
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Holds the stream's later work back until an event is done.

        Args:
            event: A recorded `sk.Event`, of any device.

        Example:
            >>> first, second = sk.Stream(), sk.Stream()
            >>> second.wait_event(first.record())
        """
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
    """Finds the stream to which this thread's work on a device goes.

    Args:
        device: A name such as `"cuda:1"`, or an `sk.Device`. By default it is the current device.

    Returns:
        An `sk.Stream`.

    Example:
        >>> sk.get_current_stream("cpu").device
        'cpu'
    """
    return Stream._of(_core.Stream.current(str(device or "")))


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    """Waits for two events, and measures the time between them by their device's clock.

    Args:
        start_event: The event that was recorded first.
        end_event: The event that was recorded later, on the same device.

    Returns:
        The time in milliseconds.

    Example:
        >>> stream = sk.get_current_stream()
        >>> start = stream.record()
        >>> product = sk.ones((64, 64)) @ sk.ones((64, 64))
        >>> sk.get_elapsed_time(start, stream.record()) >= 0
        True
    """
    return 1000 * end_event._event.seconds_since(start_event._event)
