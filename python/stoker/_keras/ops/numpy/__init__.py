"""keras.ops.numpy. Most names are the engine's own; these modules adapt the rest."""

from typing import Any

from stoker._core import ops
from stoker._keras.ops.linalg import slogdet as slogdet
from stoker._keras.ops.numpy.creation import *  # noqa: F403
from stoker._keras.ops.numpy.elementwise import *  # noqa: F403
from stoker._keras.ops.numpy.products import *  # noqa: F403
from stoker._keras.ops.numpy.searching import *  # noqa: F403
from stoker._keras.ops.numpy.shaping import *  # noqa: F403
from stoker._keras.ops.numpy.statistics import *  # noqa: F403


def __getattr__(name: str) -> Any:
    return getattr(ops, name)
