"""Products of stacks of matrices, over several devices."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from stoker import _core
from stoker._arrays.devices import names_or_all
from stoker._arrays.progress import Progress


def _available_memory() -> int:
    """What the system, or the container, can still give."""
    found = re.search(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())
    available = [1024 * int(found[1])] if found else []
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        if Path(file).exists() and (limit := Path(file).read_text().strip()).isdigit():
            available.append(int(limit))
    return min(available, default=_core.devices()[0].memory)


def _new_result(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    needed, available = math.prod(shape) * dtype.itemsize, _available_memory()
    if needed > available:
        raise _core.OutOfMemoryError(
            f"matmul_batches: the result, {dtype} {shape}, takes {_core.byte_size_text(needed)}, and "
            f"{_core.byte_size_text(available)} of memory is free. Give it a file: "
            f"out=np.lib.format.open_memmap('out.npy', 'w+', '{dtype}', {shape})."
        )
    return np.empty(shape, dtype)


def _check_out(out: Any, shape: tuple[int, ...], dtype: np.dtype[Any], inputs: list[np.ndarray]) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"matmul_batches: out is a {type(out).__name__}. Give a NumPy array or a memory map.")
    if out.shape != shape:
        raise ValueError(f"matmul_batches: the result has shape {shape}, but out has {out.shape}.")
    if not out.flags.writeable:
        raise ValueError("matmul_batches: out is read-only. Open its file with the mode 'r+' or 'w+'.")
    if not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"matmul_batches: the result is {dtype}, which an out of {out.dtype} cannot hold.")
    for x in inputs:
        if np.may_share_memory(x, out) or _map_the_same_bytes(x, out):
            raise ValueError(
                "matmul_batches: out overlaps an input, which is still read after the first tiles are "
                "written. Give it memory, or a file, of its own."
            )


def _map_the_same_bytes(a: np.ndarray, b: np.ndarray) -> bool:
    if not (isinstance(a, np.memmap) and isinstance(b, np.memmap) and a.filename):
        return False
    return a.filename == b.filename and a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes


def matmul_batches(
    a: Any,
    b: Any,
    devices: Iterable[str | _core.Device] | None = None,
    out: np.ndarray | None = None,
    axis: int = 0,
    *,
    verbose: bool = True,
) -> np.ndarray:
    """Multiplies two stacks of matrices, pair by pair, on several devices.

    The stacks and `out` may be memory maps of any size, since they pass through the devices in tiles.

    Args:
        a: The left matrices, as a NumPy array with three axes.
        b: As many right matrices.
        devices: The devices to use. By default they are all of the current device's kind.
        out: An array or memory map to write the result to.
        axis: The axis along which the matrices are stacked.
        verbose: Whether to show a progress bar.

    Returns:
        `out`, or a new NumPy array, with the products stacked along `axis`.

    Example:
        >>> a, b = np.ones((10, 2, 3), "float32"), np.ones((10, 3, 4), "float32")
        >>> sk.matmul_batches(a, b, verbose=False).shape
        (10, 2, 4)
    """
    inputs = [np.asanyarray(a), np.asanyarray(b)]
    shapes = " and ".join(str(x.shape) for x in inputs)
    if any(x.ndim != 3 for x in inputs):
        raise ValueError(f"matmul_batches: a stack of matrices has three axes, but the shapes are {shapes}.")
    if any(x.dtype.kind not in "biufc" and "float" not in x.dtype.name for x in inputs):
        raise TypeError(f"matmul_batches: needs numbers, but got {inputs[0].dtype} and {inputs[1].dtype}.")
    axis = normalize_axis_index(axis, 3, "matmul_batches")
    left, right = (np.moveaxis(x, axis, 0) for x in inputs)
    if len(left) != len(right) or left.shape[2] != right.shape[1]:
        raise ValueError(
            f"matmul_batches: along axis {axis}, shapes {shapes} are {len(left)} matrices of "
            f"{left.shape[1:]} and {len(right)} of {right.shape[1:]}, which do not pair up. Check `axis`."
        )
    matrix = (left.shape[1], right.shape[2])
    shape, dtype = (*matrix[:axis], len(left), *matrix[axis:]), np.result_type(*inputs)
    names = names_or_all(devices)
    if out is None:
        out = _new_result(shape, dtype)
    _check_out(out, shape, dtype, inputs)

    with Progress("matmul_batches", verbose) as progress:
        taken = _core.matmul_batches(left, right, np.moveaxis(out, axis, 0), names, progress.update)
        progress.finish("tiles: " + ", ".join(f"{n} on {name}" for name, n in zip(names, taken, strict=True)))
    return out
