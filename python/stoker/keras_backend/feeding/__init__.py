"""The user's data, in any form, as a source of batches."""

import sys
from typing import Any

from keras.src.trainers.data_adapters.py_dataset_adapter import PyDataset

from stoker.keras_backend.feeding.array_data import is_array_data, to_array_data
from stoker.keras_backend.feeding.arrays import ArraySource
from stoker.keras_backend.feeding.py_datasets import PyDatasetReader
from stoker.keras_backend.feeding.readers import reader_for
from stoker.keras_backend.feeding.source import Options, Source
from stoker.keras_backend.feeding.streams import StreamSource


def to_source(model: Any, data: tuple[Any, Any, Any], options: Options) -> Source:
    x, y, sample_weight = data
    if x is None or is_array_data(x):
        return ArraySource(lambda: to_array_data(model, x, y, sample_weight, options.class_weight), options)
    if y is not None or sample_weight is not None:
        raise ValueError(
            f"When x is a {type(x).__name__}, it brings its own targets and weights, so `y` and "
            "`sample_weight` should not be passed. Make them part of x."
        )
    if "stoker.data" in sys.modules:  # else x cannot be Windows
        from stoker.keras_backend.feeding import windows

        if source := windows.source_for(model, x, options):
            return source
    reader = PyDatasetReader(x, options) if isinstance(x, PyDataset) else reader_for(x, options)
    return StreamSource(model, reader, options)


def split_sources(
    model: Any, data: tuple[Any, Any, Any], fraction: float, training: Options, validation: Options
) -> tuple[Source, Source]:
    """For training, and for validation on the last `fraction` of the rows."""
    if not is_array_data(data[0]):
        raise ValueError(
            f"validation_split needs arrays, but x is a {type(data[0]).__name__}. Pass validation_data."
        )
    return (
        ArraySource(lambda: to_array_data(model, *data, training.class_weight).split(fraction)[0], training),
        ArraySource(lambda: to_array_data(model, *data).split(fraction)[1], validation),
    )
