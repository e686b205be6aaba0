"""The user's data, in any form, as a source of batches."""

from collections.abc import Callable
from typing import Any

from keras.src.trainers.data_adapters.py_dataset_adapter import PyDataset

from stoker._keras.feeding import window_sources
from stoker._keras.feeding.array_data import ArrayData, is_array_data, to_array_data
from stoker._keras.feeding.arrays import ArraySource
from stoker._keras.feeding.py_datasets import PyDatasetReader
from stoker._keras.feeding.readers import reader_for
from stoker._keras.feeding.source import Options, Source
from stoker._keras.feeding.sparse_arrays import SparseSource, SparseTextSource
from stoker._keras.feeding.streams import StreamSource
from stoker._keras.feeding.strings import encoder_for
from stoker._keras.feeding.text_arrays import TextSource


def _array_source(model: Any, read: Callable[[], ArrayData], options: Options) -> Source:
    data = read()
    if data.has_text:
        kind = SparseTextSource if data.has_sparse else TextSource
        return kind(data, read, options, encoder_for(model, options.mode))
    return (SparseSource if data.has_sparse else ArraySource)(data, read, options)


def to_source(model: Any, data: tuple[Any, Any, Any], options: Options) -> Source:
    x, y, sample_weight = data
    if x is None or is_array_data(x):
        return _array_source(
            model, lambda: to_array_data(model, x, y, sample_weight, options.class_weight), options
        )
    if y is not None or sample_weight is not None:
        raise ValueError(
            f"When x is a {type(x).__name__}, it brings its own targets and weights, so `y` and "
            "`sample_weight` should not be passed. Make them part of x."
        )
    if source := window_sources.source_for(model, x, options):
        return source
    reader = PyDatasetReader(x, options) if isinstance(x, PyDataset) else reader_for(x, options)
    return StreamSource(model, x, reader, options)


def split_sources(
    model: Any, data: tuple[Any, Any, Any], fraction: float, training: Options, validation: Options
) -> tuple[Source, Source]:
    """For training, and for validation on the last `fraction` of the rows."""
    if not is_array_data(data[0]):
        raise ValueError(
            f"validation_split needs arrays, but x is a {type(data[0]).__name__}. Pass validation_data."
        )
    return (
        _array_source(
            model, lambda: to_array_data(model, *data, training.class_weight).split(fraction)[0], training
        ),
        _array_source(model, lambda: to_array_data(model, *data).split(fraction)[1], validation),
    )
