"""Keras' lookup, hashing and text layers, which call TensorFlow on their inputs' values.

Here what they do to strings runs ahead of the step, and what they do to integers runs in the engine.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend.common import KerasVariable
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.backend.common.symbolic_scope import in_symbolic_scope
from keras.src.utils.backend_utils import TFGraphScope, in_tf_graph
from keras.src.utils.module_utils import tensorflow as tf

from stoker import _core
from stoker._core import Array, ops, parts
from stoker._keras.text import hashes
from stoker._keras.text.strings import WrongKindError
from stoker._keras.text.tracing import Text, Words, apply, is_text
from stoker._keras.text.vocabularies import vocabulary_of

Method = Callable[[Any, Any], Any]

# What a lookup gives its mask token, in the modes that leave that out.
_LEFT_OUT = np.iinfo(np.int64).max


def _is_own(x: Any) -> bool:
    return isinstance(x, Array | KerasVariable) and not in_tf_graph()


def _is_dense_text(x: Any) -> bool:
    return type(x) is Text and isinstance(x.example, tf.Tensor)


def _ahead(method: Method, layer: Any, text: Any, is_by_row: bool = True) -> Any:
    def on_tensors(strings: Any) -> Any:
        with TFGraphScope():  # so that the result stays TensorFlow's
            return method(layer, strings)

    return apply(type(layer).__name__, on_tensors, (text,), is_by_row=is_by_row)


def _encoded(ids: Array, mode: str, depth: int, dtype: str) -> Array:
    """An id from `depth` on counts for nothing."""
    if mode == "int":
        return ids.astype(dtype)
    ids = ops.minimum(ids if ids.ndim else ids[None], depth).astype("int32")
    if mode == "one_hot":
        ids = ids if ids.ndim > 1 and ids.shape[-1] == 1 else ids[..., None]
    elif ids.ndim > 2:
        ids = ops.moveaxis(ids, 1, -1)
    if ids.shape[-1] == 1:
        return Array(ids == ops.arange(depth), dtype)
    counts = ops.bincount(ids, minlength=depth + 1)[..., :depth]
    return Array(counts > 0 if mode == "multi_hot" else counts, dtype)


def _in_output_mode(layer: Any, indices: Array) -> Array:
    layer._ensure_known_vocab_size()
    depth = layer.max_tokens if layer.pad_to_max_tokens else layer._frozen_vocab_size
    encoded = _encoded(indices, layer.output_mode, depth, "int64")
    if layer.output_mode != "tf_idf":
        return encoded
    weights = layer.idf_weights_const.numpy()
    return encoded.astype(weights.dtype.name) * Array(weights, weights.dtype.name)


def _indices(layer: Any, ids: Array) -> Array:
    buckets: Any = 0 if layer.num_oov_indices else -1
    if layer.num_oov_indices > 1:
        is_hashed = getattr(layer, "oov_method", None) == "farmhash"
        salt = getattr(layer, "salt", None)
        buckets = (
            hashes.hashed(ids, layer.num_oov_indices, salt) if is_hashed else ids % layer.num_oov_indices
        )
    vocabulary = vocabulary_of(layer)
    indices = vocabulary.look_up(ids, buckets + layer._oov_start_index() if layer.num_oov_indices else -1)
    is_mask = None if layer.mask_token is None else ids == Array(int(layer.mask_token), "int64")
    if is_mask is not None:
        indices = ops.where(is_mask, 0, indices)
    if layer.num_oov_indices == 0 and not in_symbolic_scope():
        what = f"IntegerLookup {layer.name!r} met a value that is not in its vocabulary: index"
        count = len(vocabulary.values) + layer._token_start_index()
        indices = parts.checked_choices(indices, count, what, "Add the value, or set num_oov_indices=1.")
    indices = indices.astype("int64")
    if is_mask is None or layer.output_mode == "int":
        return indices
    return ops.where(is_mask, Array(_LEFT_OUT, "int64"), indices)


def integers_in_the_engine(call: Method) -> Method:
    def look_up(layer: Any, inputs: Any) -> Any:
        if not _is_own(inputs):
            return _ahead(call, layer, inputs, False) if type(inputs) is Text else call(layer, inputs)
        ids = Array(inputs, "int64")
        if not layer.invert:
            return _in_output_mode(layer, _indices(layer, ids))
        values = vocabulary_of(layer).look_up(ids, int(layer.oov_token))
        if layer.mask_token is None:
            return values
        return ops.where(ids == 0, Array(int(layer.mask_token), "int64"), values)

    return look_up


def _words(layer: Any, indices: Array) -> Words:
    vocabulary = vocabulary_of(layer)
    special = [tf.compat.as_bytes(token or "") for token in (layer.mask_token, layer.oov_token)]
    places = vocabulary.places(indices) + len(special)
    if layer.mask_token is not None:
        places = ops.where(indices == 0, 0, places)
    return Words(np.array([*special, *vocabulary.values], object), places)


def _of_strings(layer: Any, inputs: Any) -> None:
    if isinstance(inputs, Array):
        raise WrongKindError(
            f"{type(layer).__name__} {layer.name!r} takes strings, but was given {inputs.dtype.name}. Give "
            'it the text itself, through keras.Input(..., dtype="string").'
        )


def strings_ahead(call: Method) -> Method:
    def look_up(layer: Any, inputs: Any) -> Any:
        if layer.invert and _is_own(inputs) and _core.is_tracing() and not in_symbolic_scope():
            return _words(layer, Array(inputs, "int64"))
        if not layer.invert:
            _of_strings(layer, inputs)
        if _is_dense_text(inputs):
            return _in_output_mode(layer, _ahead(type(layer)._lookup_dense, layer, inputs))
        if type(inputs) in (Text, Words):
            return _ahead(call, layer, inputs, False)
        if in_symbolic_scope() and is_text(inputs) and isinstance(inputs, tf.Tensor):  # made-up words
            return _in_output_mode(layer, ops.zeros(tuple(inputs.shape), "int64"))
        return call(layer, inputs)

    return look_up


def vectorizing_ahead(call: Method) -> Method:
    def vectorize(layer: Any, inputs: Any) -> Any:
        _of_strings(layer, inputs)
        has_one_width = layer._output_mode != "int" or layer._output_sequence_length is not None
        if type(inputs) in (Text, Words):
            is_by_row = has_one_width and not any(map(_may_draw, (layer._standardize, layer._split)))
            return _ahead(call, layer, inputs, is_by_row and (inputs.ndim > 1 or layer._split is not None))
        outputs = call(layer, inputs)
        if in_symbolic_scope() and not has_one_width and layer._split is not None:
            return ops.zeros((*outputs.shape[:-1], 97 + len(inputs)), "int64")  # varies, as the rows do
        return outputs

    return vectorize


@functools.lru_cache(maxsize=64)
def _may_draw(function: Any) -> bool:
    """Whether a custom step may give other strings at each call, such as by dropping words at random."""
    if not callable(function):
        return False
    try:
        with tf.Graph().as_default() as graph:
            function(tf.compat.v1.placeholder(tf.string, [None]))
    except Exception:  # it needs values, so there is no telling
        return True
    return any(op.op_def.is_stateful and op.type not in ("Assert", "If") for op in graph.get_operations())


def taking_tensors_too(with_numpy: Method) -> Method:
    def on_bytes(layer: Any, values: Any) -> Any:
        values = np.asarray(values)
        if values.dtype.kind == "O":  # Keras would encode these as ASCII
            decode = functools.partial(tf.compat.as_text, encoding=layer._encoding)
            values = np.array(list(map(decode, values.flat)), str).reshape(values.shape)
        return with_numpy(layer, values)

    def standardize(layer: Any, inputs: Any) -> Any:
        if tf.executing_eagerly() and not isinstance(inputs, tf.RaggedTensor):
            try:
                return on_bytes(layer, inputs)
            except AttributeError:  # it wants a tensor's members
                return layer._standardize(tf.convert_to_tensor(inputs, tf.string))
        try:
            return layer._standardize(inputs)
        except (TypeError, AttributeError, NotImplementedError):  # it wants NumPy's strings
            outputs = tf.numpy_function(lambda values: on_bytes(layer, values).numpy(), [inputs], tf.string)
            return tf.ensure_shape(outputs, inputs.shape)

    return standardize


def _bins(layer: Any, x: Array) -> Array:
    if layer.mask_value is None or layer.num_bins == 1:
        return hashes.hashed(x, layer.num_bins, layer.salt)
    return ops.where(x == layer.mask_value, 0, hashes.hashed(x, layer.num_bins - 1, layer.salt) + 1)


def hashing_without_values(call: Method) -> Method:
    def hash_(layer: Any, inputs: Any) -> Any:
        if _is_dense_text(inputs):
            bins = _ahead(type(layer)._hash_values_to_bins, layer, inputs)
        elif type(inputs) in (Text, Words):
            return _ahead(call, layer, inputs, False)
        elif _is_own(inputs) and _core.is_tracing() and not layer.sparse:
            bins = _bins(layer, Array(inputs))
        else:
            return call(layer, inputs)
        if layer.output_mode == "one_hot" and bins.shape[-1] == 1:
            bins = bins[..., 0]
        return _encoded(bins, layer.output_mode, layer.num_bins, layer.dtype)

    return hash_


def _fingerprints(strings: Any) -> Any:
    hashed = tf.bitcast(tf.fingerprint(tf.reshape(strings, [-1])), tf.int64)
    return tf.reshape(hashed, tf.shape(strings))


def crossing_without_values(call: Method) -> Method:
    def cross(layer: Any, inputs: Any) -> Any:
        if in_tf_graph() or not _core.is_tracing():
            return call(layer, inputs)
        layer._check_at_least_two_inputs(inputs)
        features = [
            Array(apply("fingerprint", _fingerprints, (x,), is_by_row=True) if is_text(x) else x)
            for x in inputs
        ]
        layer._check_input_shape_and_type([KerasTensor(x.shape, x.dtype.name) for x in features])
        return _encoded(
            hashes.crossed(features, layer.num_bins), layer.output_mode, layer.num_bins, layer.dtype
        )

    return cross


def features_without_values(call: Method) -> Method:
    def encode(space: Any, data: Any) -> Any:
        is_batch = isinstance(data, dict) and all(len(getattr(x, "shape", ())) for x in data.values())
        if not is_batch or in_tf_graph() or not _core.is_tracing():
            return call(space, data)
        space._check_if_built()
        features = space._preprocess_features(
            {name: x[:, None] if x.ndim == 1 else x for name, x in data.items()}
        )
        return space._merge_features(features, space._cross_features(features))

    return encode
