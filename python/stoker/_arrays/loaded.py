"""A model from a .stoker file. It needs no Keras."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stoker import _core
from stoker._arrays import devices, nests, ports
from stoker._arrays.progress import Progress
from stoker._core import serving

_KERAS_BATCH_SIZE = 32


class LoadedModel:
    """An exported model, as `sk.load` gives it. Any number of threads may use it at once.

    Args:
        file: What `sk.load` has read. Call that, and not this class.

    Attributes:
        input_names: The names of the inputs, in the order that `predict` takes them in a list.
        output_names: The names of the outputs.

    Example:
        >>> keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(2, name="y")]).export(
        ...     "model.stoker", format="stoker", verbose=False)
        >>> model = sk.load("model.stoker")
        >>> model.input_names, model.output_names
        (['x'], ['y'])
    """

    def __init__(self, file: serving.ModelFile) -> None:
        self._model = serving.Model(file)
        self._notes = self._model.description.notes
        function = self._model.function("predict")
        self.input_names = [port.name for port in function.inputs]
        self.output_names = [port.name for port in function.outputs]
        self._inputs = ports.Inputs(function.inputs, self._notes["inputs"], "x")
        self._outputs = json.loads(self._notes["outputs"])
        self._training_inputs = [
            ports.Inputs(self._model.function("train").inputs, self._notes[name], name)
            for name in ("x", "y", "sample_weight")
            if name in self._notes
        ]
        # None for a free batch axis.
        first = {port.shape[0] if port.shape else 0 for port in function.inputs}
        self._fixed_rows = None if first == {-1} else first.pop() if len(first) == 1 else 0
        is_simple = (
            len(function.inputs) == 1 and first == {-1} and all(port.shape for port in function.outputs)
        )
        is_simple = is_simple and len(function.variants) == 1  # or an output might lose its only axis
        self._ready = (
            (np.dtype(function.inputs[0].dtype), len(function.inputs[0].shape)) if is_simple else None
        )

    def predict(self, x: Any, batch_size: int | None = None, verbose: Any = 0) -> Any:
        """Gives what Keras' `predict` gave on this kind of device, to the last bit.

        Args:
            x: An array, a list of them in the order of `input_names`, or a dict with those names.
            batch_size: How many rows run at once: 32, as in Keras, or the model's own if it has one.
            verbose: Whether to show a progress bar.

        Returns:
            NumPy arrays, nested as the Keras model's outputs are.

        Example:
            >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
            >>> model.export("model.stoker", format="stoker", verbose=False)
            >>> sk.load("model.stoker").predict(np.ones((5, 3))).shape
            (5, 2)
        """
        if batch_size is None and self._ready:
            batch_size = _KERAS_BATCH_SIZE
        # One batch that needs no conversion. The general route takes longer than a small model does.
        is_ready = type(x) is np.ndarray and (x.dtype, x.ndim) == self._ready and x.flags.c_contiguous
        if is_ready and not verbose and 0 < len(x) <= (batch_size if type(batch_size) is int else 0):
            return nests.filled(self._outputs, self._model.run("predict", [x]))
        if not verbose:
            return nests.filled(self._outputs, self._predict(x, batch_size))
        with Progress("predict", True) as progress:
            outputs = self._predict(x, batch_size, progress.update)
            progress.finish()
        return nests.filled(self._outputs, outputs)

    def _predict(
        self, x: Any, batch_size: int | None, report: Callable[[float], None] | None = None
    ) -> list[np.ndarray]:
        arrays = self._inputs(x)
        if batch_size is not None and not (isinstance(batch_size, int | np.integer) and batch_size > 0):
            raise ValueError(f"batch_size must be a positive integer or None, but is {batch_size!r}.")
        step = batch_size or self._fixed_rows or _KERAS_BATCH_SIZE
        counts = {len(array) if array.ndim else 0 for array in arrays}
        rows = counts.pop()
        # The engine says what is wrong with rows that differ in number.
        if rows <= step or counts or self._fixed_rows == 0:
            return [y if y.ndim else y[np.newaxis] for y in self._run("predict", arrays)]
        batches = []
        for start in range(0, rows, step):
            try:
                batches.append(self._run("predict", [array[start : start + step] for array in arrays]))
            except _core.OutOfRangeError as error:
                raise _core.OutOfRangeError(f"In the batch that starts at row {start}: {error}") from None
            if report:
                report(min(start + step, rows) / rows)
        return [np.concatenate(list(map(np.atleast_1d, parts))) for parts in zip(*batches, strict=True)]

    def _run(self, function: str, arrays: list[np.ndarray]) -> list[Any]:
        return self._model.run(function, [np.asarray(array, order="C") for array in arrays])

    def train_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None) -> dict[str, Any]:
        """Takes the same step as Keras' `train_on_batch`. The export must have had `training=True`.

        Args:
            x: The inputs, as for `predict`.
            y: The targets.
            sample_weight: The rows' weights, if the export had a `weight_signature`.

        Returns:
            The batch's loss and metrics, by name.

        Example:
            >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
            >>> model.compile("adam", "mse")
            >>> model.export("model.stoker", format="stoker", training=True, verbose=False)
            >>> list(sk.load("model.stoker").train_on_batch(np.ones((5, 3)), np.ones((5, 2))))
            ['loss']
        """
        function = self._model.function("train")
        # Keras takes the targets by the outputs' names too, however those nest.
        if isinstance(y, Mapping) and "dict" not in self._notes["y"] and set(y) == set(self.output_names):
            y = [y[name] for name in self.output_names]
        arrays = [
            array
            for inputs, given in zip(self._training_inputs, (x, y, sample_weight), strict=True)
            for array in inputs(given)
        ]
        logs = zip(function.outputs, self._run("train", arrays), strict=True)
        return {port.name: value if value.ndim else float(value) for port, value in logs}

    def get_weights(self) -> list[np.ndarray]:
        """Copies the weights as they are now.

        Returns:
            NumPy arrays, in the order that the Keras model's `set_weights` takes.

        Example:
            >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
            >>> model.export("model.stoker", format="stoker", verbose=False)
            >>> model.set_weights(sk.load("model.stoker").get_weights())
        """
        tensors = self._model.description.tensors
        weights: list[Any] = self._model.values_of([i for i, x in enumerate(tensors) if x.role == "weight"])
        return weights

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as it is now, with the optimizer's state if it has one.

        Args:
            path: The file. If writing fails, one that was there stays whole.

        Example:
            >>> keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]).export(
            ...     "model.stoker", format="stoker", verbose=False)
            >>> sk.load("model.stoker").save("copy.stoker")
        """
        self._model.save(os.fspath(path))


def load(path: str | os.PathLike[str], device: str | _core.Device | None = None) -> LoadedModel:
    """Opens a file from `model.export(path, format="stoker")`. It imports no Keras, and runs no code from it.

    Args:
        path: The file.
        device: Where the model runs, such as "cpu" or "cuda:0". By default, the current device.

    Returns:
        A `LoadedModel`.

    Example:
        >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
        >>> model.export("model.stoker", format="stoker", verbose=False)
        >>> x = np.ones((5, 3))
        >>> np.array_equal(sk.load("model.stoker").predict(x), model.predict(x, verbose=0))
        True
    """
    with devices.device(_core.current_device() if device is None else device):
        return LoadedModel(serving.read(os.fspath(path)))
