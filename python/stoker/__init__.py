"""Stoker: a native training engine, and a Keras 3 backend. Run with KERAS_BACKEND=stoker."""

import _stoker_hook as _stoker_hook  # for interpreters that started before Stoker was installed
from stoker import _core, _origins
from stoker._core import Array as Array
from stoker._core import OutOfMemoryError as OutOfMemoryError
from stoker._core import OutOfRangeError as OutOfRangeError
from stoker._core import TraceError as TraceError
from stoker._core import devices as devices
from stoker._core import settings as settings
from stoker._core import simd_targets as simd_targets
from stoker._core.ops import *  # noqa: F403
from stoker._transforms import compile as compile
from stoker._transforms import grad as grad
from stoker._transforms import value_and_grad as value_and_grad
from stoker._warnings import PerformanceWarning as PerformanceWarning

__version__ = "0.1.0"

_core.set_origin_source(_origins.current_origin)


def array(values: object, dtype: object = None) -> Array:
    """Copies `values` into an array. Float64 narrows to float32 unless `dtype` asks for it."""
    return Array(values, dtype)


def configure(*, device: str | None = None, threads: int | None = None, simd: str | None = None) -> None:
    """Changes the settings that are named, in place of STOKER_DEVICE, STOKER_THREADS and STOKER_SIMD."""
    _core.configure(device, threads, simd)
