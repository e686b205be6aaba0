"""Opens the functional models that Keras wrote before 3.16 as they were meant.

Those files note each layer's default for `training` as if it had been passed, and the model's own overruled
it. From 3.16 on it would stay: augmentation would go on in `predict`, and dropout be off in `fit`.
"""

import contextlib
import inspect
import json
import os
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.utils import file_utils

_METADATA = "metadata.json"


def _forget_defaults(model: Any) -> None:
    for layer in model._flatten_layers() if hasattr(model, "_flatten_layers") else ():
        for nodes in getattr(layer, "_nodes_by_depth", {}).values():
            for node in nodes:
                parameter = inspect.signature(node.operation.call).parameters.get("training")
                if parameter and node.arguments.kwargs.get("training", ...) is parameter.default:
                    del node.arguments.kwargs["training"]


def _mending(version_of: Callable[[Any], str]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def patch(load: Callable[..., Any]) -> Callable[..., Any]:
        def load_mended(*args: Any, **kwargs: Any) -> Any:
            model = load(*args, **kwargs)
            source, *_ = inspect.signature(load).bind(*args, **kwargs).arguments.values()
            if tuple(map(int, version_of(source).split(".")[:2])) < (3, 16):
                _forget_defaults(model)
            return model

        return load_mended

    return patch


@_mending
def for_archives(file: Any) -> str:
    with zipfile.ZipFile(file) as archive:
        metadata = json.loads(archive.read(_METADATA)) if _METADATA in archive.namelist() else {}
    return str(metadata.get("keras_version", "3.16"))


@_mending
def for_folders(folder: Any) -> str:
    if not file_utils.exists(path := os.path.join(folder, _METADATA)):
        return "3.16"
    with file_utils.File(path) as file:
        return str(json.load(file).get("keras_version", "3.16"))


@_mending
def for_hdf5(file: Any) -> str:
    import h5py

    with contextlib.nullcontext(file) if isinstance(file, h5py.File) else h5py.File(file) as opened:
        return str(np.asarray(opened.attrs.get("keras_version", "3.16"), str))
