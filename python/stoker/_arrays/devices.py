import contextlib
from collections.abc import Iterable, Iterator

from stoker import _core


@contextlib.contextmanager
def device(name: str | _core.Device) -> Iterator[None]:
    """Makes a device current for this thread: new arrays, fit, evaluate and predict go there."""
    scope = _core.DeviceScope(str(name))
    try:
        yield
    finally:
        scope.close()


def names_or_all(devices: Iterable[str | _core.Device] | None = None) -> list[str]:
    """With none given, all the devices of the current one's kind."""
    if devices is not None:
        given = [devices] if isinstance(devices, str | _core.Device) else list(devices)
        if not given:
            raise ValueError("devices is empty. Name at least one, or leave it out to use all.")
        return [_core.device_named(str(device)) for device in given]
    current = _core.current_device()
    if current == "cpu":
        return [current]
    kinds = {device.name: (device.name.partition(":")[0], device.is_gpu) for device in _core.devices()}
    return [name for name, kind in kinds.items() if kind == kinds[current]]
