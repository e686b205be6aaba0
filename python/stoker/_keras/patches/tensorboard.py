"""Gives keras.callbacks.TensorBoard the little of tf.summary that it uses, without TensorFlow."""

import contextlib
import importlib.util
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from keras.src.callbacks import tensorboard

from stoker._summary import values
from stoker._summary.writer import Writer


class _Defaults(threading.local):
    writer: Writer | None = None
    is_recording: Callable[[], bool] = staticmethod(lambda: True)


_defaults = _Defaults()


@contextlib.contextmanager
def _default(name: str, value: Any) -> Iterator[None]:
    outer = getattr(_defaults, name)
    setattr(_defaults, name, value)
    try:
        yield
    finally:
        setattr(_defaults, name, outer)


class _FileWriter:
    """As TensorFlow's, it opens a new file if it is used after it was closed."""

    def __init__(self, logdir: str, family: list["_FileWriter"]) -> None:
        self._logdir, self._family = logdir, family
        self._writer: Writer | None = None
        family.append(self)

    @contextlib.contextmanager
    def as_default(self, step: Any = None) -> Iterator[None]:
        self._writer = self._writer or Writer(self._logdir)
        # The folders of training and validation fail together, and one warning is enough.
        self._writer._has_warned = any(other._writer and other._writer._has_warned for other in self._family)
        with _default("writer", self._writer):
            yield

    def flush(self) -> None:
        if self._writer is not None:
            self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer._has_warned |= any(
                other._writer and other._writer._has_warned for other in self._family
            )
            self._writer.close()


def _writing(kind: str) -> Callable[..., None]:
    def write(self: Any, name: str, data: Any, step: Any) -> None:
        if _defaults.writer is not None and _defaults.is_recording():
            getattr(_defaults.writer, kind)(name, data, step)

    return write


class _Summary:
    scalar, histogram, image = map(_writing, ("scalar", "histogram", "image"))

    def __init__(self) -> None:
        self._writers: list[_FileWriter] = []

    def create_file_writer(self, logdir: str) -> _FileWriter:
        return _FileWriter(logdir, self._writers)

    def record_if(self, condition: Callable[[], bool]) -> contextlib.AbstractContextManager[None]:
        return _default("is_recording", condition)


def _write_model(name: str, model: Any, step: int) -> None:
    try:
        description = model.to_json()
    except Exception as error:
        warnings.warn(f"TensorBoard shows no graph of the model, which has no config: {error}", stacklevel=2)
        return
    assert _defaults.writer is not None
    _defaults.writer._add(values.text(name, description, "graph_keras_model", b"1"), name, step)


def _summary_of(callback: Any) -> _Summary:
    callback._summary_module = callback._summary_module or _Summary()
    summary: _Summary = callback._summary_module
    return summary


def _has_tensorflow() -> bool:
    try:
        return importlib.util.find_spec("tensorflow") is not None
    except (ImportError, ValueError):  # blocked, or replaced by a mock
        return False


def install() -> None:
    if not _has_tensorflow():
        tensorboard.TensorBoard.summary = property(_summary_of)
        tensorboard.keras_model_summary = _write_model
