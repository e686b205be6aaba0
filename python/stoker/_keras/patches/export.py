"""Keras' export knows only other frameworks' graphs, and its load_weights only its own files."""

import contextvars
import functools
import os
from collections.abc import Callable
from typing import Any, NoReturn

from stoker._core import Array, ops
from stoker._keras.ops import control_flow

is_exporting = contextvars.ContextVar("is_exporting", default=False)


def own_formats(keras_export: Callable[..., Any]) -> Callable[..., None]:
    def export(
        self: Any,
        filepath: str | os.PathLike[str],
        format: str | None = None,
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Writes the model's forward pass to one file, which runs without Keras.

        Args:
            filepath: The file. If the export fails, one that was there stays whole.
            format: "onnx", or "stoker" for `sk.load` and the C API. By default, the file's suffix.
            verbose: Whether to print the inputs and outputs. By default it does.
            input_signature: A list that holds a `keras.InputSpec`, or a nest of them, in place of the
                model's own inputs. None in a shape is a free axis.
            **kwargs: For ONNX, `opset_version`. For "stoker", `training=True` adds the training step and the
                optimizer's state, with `target_signature` and `weight_signature` for y and sample_weight.
        """
        self._export(filepath, format, verbose, input_signature, kwargs)

    return export


def from_exports_too(load_weights: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load_weights)
    def load(self: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        if not str(filepath).endswith(".stoker"):
            return load_weights(self, filepath, *args, **kwargs)
        if any(args) or any(kwargs.values()):
            raise ValueError(
                "load_weights takes a .stoker file whole, with no options. Save a .weights.h5 for those."
            )
        return self._load_exported_weights(os.fspath(filepath))

    return load


def looping_in_exports(call: Callable[..., Any]) -> Callable[..., Any]:
    def distribute(layer: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if not (is_exporting.get() and isinstance(inputs, Array)):
            return call(layer, inputs, training, mask)

        def step(now: list[Array]) -> Any:
            x, *present = (part[:, None] for part in now)
            return call(layer, x, training, *present)[:, 0]

        stacks = [ops.swapaxes(x, 0, 1) for x in (inputs, mask) if x is not None]
        return ops.swapaxes(control_flow.map(step, stacks), 0, 1)

    return distribute


class StokerExportArchive:
    def __init__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            'Stoker writes no SavedModel. Use model.export with format="onnx" or format="stoker", or call '
            "model.save('model.keras') and export that file with KERAS_BACKEND=tensorflow."
        )
