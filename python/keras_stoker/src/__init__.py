"""The names that Keras takes from a backend."""

from keras_stoker.src import ops
from stoker._keras.backend import (
    IS_THREAD_SAFE,
    SUPPORTS_COMPLEX_DTYPES,
    SUPPORTS_GRADIENT,
    SUPPORTS_RAGGED_TENSORS,
    SUPPORTS_SPARSE_INPUTS,
    SUPPORTS_SPARSE_TENSORS,
)
from stoker._keras.ops import distribution_lib, random, rnn
from stoker._keras.ops.core import Variable, compute_output_spec, device_scope
from stoker._keras.ops.scopes import name_scope

__all__ = [
    "IS_THREAD_SAFE", "SUPPORTS_COMPLEX_DTYPES", "SUPPORTS_GRADIENT", "SUPPORTS_RAGGED_TENSORS",
    "SUPPORTS_SPARSE_INPUTS", "SUPPORTS_SPARSE_TENSORS", "Variable", "compute_output_spec", "device_scope",
    "distribution_lib", "name_scope", "ops", "random", "rnn",
]  # fmt: skip
