"""The memory of the CPU and of GPUs. Stoker takes it as it is needed, up to a limit."""

import gc

from stoker import _core

__all__ = ["release", "set_limit", "stats"]


def stats(device: str | _core.Device | None = None) -> _core.MemoryStats:
    """Tells how much of a device's memory Stoker holds.

    Args:
        device: A name such as `"cuda:1"`, or an `sk.Device`. By default it is the current device.

    Returns:
        A `MemoryStats`, with `in_use`, `reserved`, `peak` and `limit` in bytes.

    Example:
        >>> x = sk.array(np.ones(1000))
        >>> sk.memory.stats().in_use >= x.nbytes
        True
    """
    return _core.memory_stats(str(device or ""))


def set_limit(limit: str | float, device: str | _core.Device | None = None) -> None:
    """Limits the memory that Stoker takes on one device. Needing more raises `sk.OutOfMemoryError`.

    Args:
        limit: A size (`"2GiB"`, or a number of bytes), a share of the device (`"40%"` or 0.4), or
            `"default"`.
        device: A name such as `"cuda:1"`, or an `sk.Device`. By default it is the current device.

    Example:
        >>> sk.memory.set_limit("2GiB")
        >>> sk.memory.stats().limit
        2147483648
        >>> sk.memory.set_limit("default")
    """
    _core.set_memory_limit(str(limit), str(device or ""))


def release() -> None:
    """Gives back all the memory that no live array or model uses, on every device.

    Stoker otherwise keeps freed memory for reuse. Call this when another library or process needs it.

    Example:
        >>> x = sk.array(np.ones(10**6))
        >>> del x
        >>> sk.memory.release()
    """
    gc.collect()  # Keras' models are cycles of references
    _core.release_memory()
