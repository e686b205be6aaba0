"""keras.ops.numpy. Most names are the engine's own; these modules adapt the rest."""

from typing import Any

from stoker._core import ops
from stoker.keras_backend.linalg import slogdet as slogdet
from stoker.keras_backend.numpy.creation import *  # noqa: F403
from stoker.keras_backend.numpy.elementwise import *  # noqa: F403
from stoker.keras_backend.numpy.products import *  # noqa: F403
from stoker.keras_backend.numpy.searching import *  # noqa: F403
from stoker.keras_backend.numpy.shaping import *  # noqa: F403
from stoker.keras_backend.numpy.statistics import *  # noqa: F403


def __getattr__(name: str) -> Any:
    return getattr(ops, name)
