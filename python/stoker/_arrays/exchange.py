"""Sharing memory with NumPy, PyTorch, CuPy and PyCUDA, through DLPack and the CUDA array interface."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stoker import _core
from stoker._arrays.guard import admit, comes_back, note_host_read
from stoker._core import Array

_CPU, _CUDA, _OPENCL = 1, 2, 4  # DLPack's device types
# The producer orders its work before CUDA's default stream, and the engine then waits for all streams.
_DEFAULT_STREAM = 1
_DLPACK_VERSION = (1, 1)


def _cuda_capsule(source: Any) -> Any:
    try:
        # Only a versioned capsule can hold read-only memory.
        return source.__dlpack__(stream=_DEFAULT_STREAM, max_version=_DLPACK_VERSION)
    except TypeError:  # a producer from before there were versions
        return source.__dlpack__(stream=_DEFAULT_STREAM)


def from_dlpack(source: Any) -> Array:
    """Uses another library's array without copying it.

    Later writes to `source` show in the result. Stoker itself never writes there.

    Args:
        source: A dense, row-major array with `__dlpack__` or `__cuda_array_interface__`, such as NumPy's,
            PyTorch's or CuPy's.

    Returns:
        An `sk.Array` in the same memory.

    Example:
        >>> values = np.zeros(2, "float32")
        >>> shared = sk.from_dlpack(values)
        >>> values[0] = 7
        >>> shared
        Array([7., 0.], dtype=float32)
    """
    admit(source)
    array = _borrowed(source)
    if _core.has_host_reads() and array.dtype.kind in "fcV" and comes_back(source, array):
        _core.note_host_value(array)
    return array


def _borrowed(source: Any) -> Array:
    if hasattr(source, "__dlpack__"):
        is_cuda = source.__dlpack_device__()[0] == _CUDA
        return _core.from_dlpack(_cuda_capsule(source) if is_cuda else source)
    if not hasattr(source, "__cuda_array_interface__"):
        raise TypeError(f"from_dlpack: a {type(source).__name__} shares no memory. Copy it with sk.array.")
    interface = source.__cuda_array_interface__
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    steps = zip(
        shape, interface.get("strides") or (), np.cumprod((dtype.itemsize, *shape[:0:-1]))[::-1], strict=False
    )
    if interface.get("mask") is not None or not dtype.isnative or any(n > 1 and a != b for n, a, b in steps):
        raise ValueError("from_dlpack: the array is not row-major and dense. Make it contiguous first.")
    device = _core.current_device()
    if not device.startswith("cuda"):
        raise ValueError(
            f"from_dlpack: the CUDA array interface names no card, and {device} is current. Use sk.device."
        )
    return _core.borrow(interface["data"][0], _core.Spec(shape, dtype), device, source)


def _note_loan(lender: Any) -> None:
    if _core.is_taping() and _core.is_differentiated(array := Array(lender)):
        note_host_read(array)


def add_protocols(
    cls: Any, share: Callable[[Any], _core.SharedMemory], device_of: Callable[[Any], str]
) -> None:
    def dlpack(self: Any, *, stream: Any = None, copy: bool | None = None, **options: Any) -> Any:
        _note_loan(self)
        # Any stream will do, since the engine's work is done.
        moves = options.get("dl_device") == (_CPU, 0) and device_of(self) != "cpu"
        if moves and copy is False:
            raise BufferError(f"an array on {device_of(self)} reaches the CPU only as a copy. Allow one.")
        try:
            if moves or copy:
                # A variable takes memory of its own before it is shared, bit for bit.
                memory = _core.share(_core.Variable(Array(self).to("cpu") if moves else Array(self)))
            else:
                memory = share(self)
        except NotImplementedError as error:
            raise BufferError(str(error)) from None
        return memory.to_dlpack().__dlpack__(**options)

    def dlpack_device(self: Any) -> tuple[int, int]:
        kind, _, number = device_of(self).partition(":")
        return {"cpu": _CPU, "cuda": _CUDA, "opencl": _OPENCL}[kind], int(number or 0)

    def cuda_interface(self: Any) -> dict[str, Any]:
        if not device_of(self).startswith("cuda") or getattr(self, "is_traced", False):
            raise AttributeError("__cuda_array_interface__")
        _note_loan(self)
        # A consumer keeps only this object alive, so the loan lasts as long as it does.
        memory = vars(self)["_loan"] = share(self)
        kind = np.dtype(self.dtype).str
        return {"shape": tuple(self.shape), "typestr": kind, "data": (memory.address, False), "version": 3}

    cls.__dlpack__, cls.__dlpack_device__ = dlpack, dlpack_device
    cls.__cuda_array_interface__ = property(cuda_interface)


add_protocols(Array, _core.share, lambda array: array.device)
