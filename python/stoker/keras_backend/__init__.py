"""The Keras 3 backend. Keras imports it; users do not."""

import os

from keras.src import __path__ as _keras_folders
from keras.src.backend.common.name_scope import current_path, name_scope
from keras.src.backend.config import floatx

from stoker import _core, _origins, _snapshot
from stoker.keras_backend import core, image, linalg, math, nn, numpy, random
from stoker.keras_backend.bookkeeping import BOOKKEEPING
from stoker.keras_backend.core import (
    Variable,
    cast,
    compute_output_spec,
    cond,
    convert_to_numpy,
    convert_to_tensor,
    device_scope,
    is_tensor,
    random_seed_dtype,
    scatter,
    shape,
    stop_gradient,
)
from stoker.keras_backend.rnn import bidirectional_gru, bidirectional_lstm, cudnn_ok, gru, lstm, rnn
from stoker.keras_backend.transforms import vectorized_map

SUPPORTS_COMPLEX_DTYPES = True
SUPPORTS_RAGGED_TENSORS = False
SUPPORTS_SPARSE_TENSORS = False
# Keras reads this only to decide whether to call batch hooks on a pool of threads, which would cost
# more than a step does.
IS_THREAD_SAFE = False

__all__ = [
    "IS_THREAD_SAFE", "SUPPORTS_COMPLEX_DTYPES", "SUPPORTS_RAGGED_TENSORS", "SUPPORTS_SPARSE_TENSORS",
    "Variable", "bidirectional_gru", "bidirectional_lstm", "cast", "compute_output_spec", "cond",
    "convert_to_numpy", "convert_to_tensor", "core", "cudnn_ok", "device_scope", "gru", "image", "is_tensor",
    "linalg", "lstm", "math", "name_scope", "nn", "numpy", "random", "random_seed_dtype", "rnn", "scatter",
    "shape", "stop_gradient", "vectorized_map",
]  # fmt: skip

_core.set_default_float(floatx)
_snapshot.frameworks = ("keras",)
_snapshot.bookkeeping = BOOKKEEPING
_origins.layer_path = current_path
_origins.plumbing += tuple(os.path.join(_keras_folders[0], folder, "") for folder in ("ops", "backend"))
