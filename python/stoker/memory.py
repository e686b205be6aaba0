"""Device memory. It is taken as it is needed, up to a limit. No device named means the current one."""

import gc

from stoker import _core

__all__ = ["release", "set_limit", "stats"]


def stats(device: str | _core.Device | None = None) -> _core.MemoryStats:
    """`in_use`, `reserved`, `peak` and `limit`, in bytes."""
    return _core.memory_stats(str(device or ""))


def set_limit(limit: str | float, device: str | _core.Device | None = None) -> None:
    """Limits one device to a size ("2GiB", or bytes) or to a share ("40%", or 0.4)."""
    _core.set_memory_limit(str(limit), str(device or ""))


def release() -> None:
    """Gives back to the drivers all the memory that no live array or model uses."""
    gc.collect()  # Keras' models are cycles of references
    _core.release_memory()
