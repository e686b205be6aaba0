"""Stoker: a native training engine, and a Keras 3 backend. Run with KERAS_BACKEND=stoker."""

import importlib as _importlib
import os as _os
import sys as _sys
from types import ModuleType as _ModuleType

import _stoker_hook as _stoker_hook  # for interpreters that started before Stoker was installed
from stoker import _core
from stoker import memory as memory
from stoker._arrays import guard as _guard  # noqa: F401
from stoker._arrays import methods as _methods  # noqa: F401
from stoker._arrays import origins as _origins
from stoker._arrays.devices import device as device
from stoker._arrays.exchange import from_dlpack as from_dlpack
from stoker._arrays.kernel import kernel as kernel
from stoker._arrays.loaded import LoadedModel as LoadedModel
from stoker._arrays.loaded import load as load
from stoker._arrays.matmul_batches import matmul_batches as matmul_batches
from stoker._arrays.streams import Event as Event
from stoker._arrays.streams import Stream as Stream
from stoker._arrays.streams import get_current_stream as get_current_stream
from stoker._arrays.streams import get_elapsed_time as get_elapsed_time
from stoker._arrays.tape import GradientTape as GradientTape
from stoker._arrays.transforms import compile as compile
from stoker._arrays.transforms import grad as grad
from stoker._arrays.transforms import value_and_grad as value_and_grad
from stoker._arrays.warnings import PerformanceWarning as PerformanceWarning
from stoker._core import Array as Array
from stoker._core import Device as Device
from stoker._core import OutOfMemoryError as OutOfMemoryError
from stoker._core import OutOfRangeError as OutOfRangeError
from stoker._core import TraceError as TraceError
from stoker._core import devices as devices
from stoker._core import is_gpu_available as is_gpu_available
from stoker._core import settings as settings
from stoker._core import simd_targets as simd_targets
from stoker._core import synchronize as synchronize
from stoker._core.ops import *  # noqa: F403
from stoker._keras.ops.states import reset_states as reset_states
from stoker._keras.training.fit_many import fit_many as fit_many
from stoker._keras.training.inspection import inspect as inspect
from stoker._profile import Profile as Profile
from stoker._profile import profile as profile

__version__ = "0.1.0"

_core.set_origin_source(_origins.current_origin)
_core.set_package_folders(
    [folder for folder in _sys.path if folder.endswith("-packages") or _os.path.isdir(f"{folder}/nvidia")]
)


def __getattr__(name: str) -> _ModuleType:
    if name not in ("callbacks", "data", "layers", "summary"):
        raise AttributeError(f"module 'stoker' has no attribute {name!r}")
    return _importlib.import_module(f"stoker.{name}")  # only on demand, since most import Keras


def array(values: object, dtype: object = None) -> Array:
    """Copies values to the current device.

    Args:
        values: A NumPy array, nested lists, a number or another array.
        dtype: The dtype to convert to. By default float64 becomes float32, and Python's integers become
            int32.

    Returns:
        An `sk.Array`.

    Example:
        >>> sk.array(np.linspace(0, 1, 3))
        Array([0. , 0.5, 1. ], dtype=float32)
    """
    return Array(values, dtype).to(_core.current_device())


def configure(
    *,
    device: str | Device | None = None,
    threads: int | None = None,
    intra_op_threads: int | None = None,
    inter_op_threads: int | None = None,
    simd: str | None = None,
    memory_limit: str | float | None = None,
    tf32: bool | str | None = None,
) -> None:
    """Changes the settings that you name, for the whole process.

    Each takes the place of an environment variable: `threads` of `STOKER_THREADS`, and so on. If any is
    invalid, none changes. `sk.settings()` reads them.

    Args:
        device: Where to compute: `"cpu"`, `"cuda:0"`, `"opencl:0"` or an `sk.Device`.
        threads: How many threads compute on the CPU.
        intra_op_threads: How many of them may share one operation, or 0 for all.
        inter_op_threads: How many independent operations may run side by side, or 0 for any number.
        simd: The CPU's instruction set, one of `sk.simd_targets()`.
        memory_limit: The most memory to take on each device: `"2GiB"`, `"40%"`, 0.4 or `"default"`.
        tf32: Whether NVIDIA cards may round the inputs of large float32 products to 10 bits. With
            `"default"`, they do so only in Keras' steps.

    Example:
        >>> sk.configure(threads=1)
        >>> sk.settings().threads
        1
    """
    name, limit = (None if value is None else str(value) for value in (device, memory_limit))
    if isinstance(tf32, str) and tf32 != "default":
        raise ValueError(f'configure: tf32 is {tf32!r}. Give True, False or "default".')
    rounds = None if isinstance(tf32, str) else tf32
    _core.configure(name, threads, simd, limit, rounds, intra_op_threads, inter_op_threads)
    if tf32 == "default":
        _core.reset_tf32()
