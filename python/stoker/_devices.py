import contextlib
from collections.abc import Iterator

from stoker import _core


@contextlib.contextmanager
def device(name: str | _core.Device) -> Iterator[None]:
    """Makes a device current for this thread: new arrays, fit, evaluate and predict go there."""
    scope = _core.DeviceScope(str(name))
    try:
        yield
    finally:
        scope.close()
