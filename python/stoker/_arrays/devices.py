import contextlib
from collections.abc import Callable, Iterable, Iterator

from stoker import _core

# The GPUs that a script has put out of sight. They are used only when they are named.
hidden: frozenset[str] = frozenset()
# Is told the devices of each step that is about to run.
use_listener: Callable[[list[str]], None] | None = None


@contextlib.contextmanager
def device(name: str | _core.Device) -> Iterator[None]:
    """Chooses the device for a `with` block, in this thread only.

    New arrays go there, and `fit`, `evaluate` and `predict` run there.

    Args:
        name: `"cpu"`, `"cuda:N"`, `"opencl:N"`, `"gpu:N"` or an `sk.Device`.

    Returns:
        A context manager.

    Example:
        >>> with sk.device("cpu"):
        ...     x = sk.ones(3)
        >>> x.device
        'cpu'
    """
    scope = _core.DeviceScope(str(name))
    try:
        yield
    finally:
        scope.close()


def set_default(name: str) -> None:
    _core.configure(name, None, None, None, None, None, None)


def note_use(names: Iterable[str] = ()) -> None:
    """With none given, of the current device."""
    if use_listener:
        use_listener([_core.device_named(name) for name in names] or [_core.current_device()])


def gpus() -> list[str]:
    """CUDA's cards, or if there are none, OpenCL's real GPUs."""
    names = [device.name for device in _core.devices() if device.is_gpu]
    return [name for name in names if name.startswith("cuda")] or names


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
    return [name for name, kind in kinds.items() if kind == kinds[current] and name not in hidden - {current}]
