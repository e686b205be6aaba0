"""The names that Keras takes from a backend."""

import os

from keras.src import __path__ as _keras_folders
from keras.src.backend.common.name_scope import current_path, name_scope
from keras.src.backend.config import floatx

from stoker import _core
from stoker._arrays import origins
from stoker._arrays.assumptions import source_code
from stoker._keras.ops import core, image, linalg, math, nn, numpy, random
from stoker._keras.ops.core import (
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
from stoker._keras.ops.rnn import bidirectional_gru, bidirectional_lstm, cudnn_ok, gru, lstm, rnn
from stoker._keras.ops.transforms import vectorized_map
from stoker._keras.training.bookkeeping import BOOKKEEPING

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
source_code.frameworks = ("keras",)
source_code.bookkeeping = BOOKKEEPING
origins.layer_path = current_path
origins.plumbing += tuple(os.path.join(_keras_folders[0], folder, "") for folder in ("ops", "backend"))
