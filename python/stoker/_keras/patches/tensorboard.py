"""Gives keras.callbacks.TensorBoard what it uses of tf.summary and tensorboardX, without either."""

import contextlib
import importlib.util
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from keras.src.utils import file_utils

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

    def opened(self) -> Writer:
        self._writer = self._writer or Writer(self._logdir)
        # The folders of training and validation fail together, and one warning is enough.
        self._writer._has_warned = any(other._writer and other._writer._has_warned for other in self._family)
        return self._writer

    def as_default(self, step: Any = None) -> contextlib.AbstractContextManager[None]:
        return _default("writer", self.opened())

    def add_scalar(self, name: str, value: Any, step: Any) -> None:
        self.opened().scalar(name, value, step)

    def add_histogram(self, name: str, value: Any, step: Any, bins: Any) -> None:
        self.opened().histogram(name, value, step)

    def add_images(self, name: str, value: Any, step: Any, dataformats: str) -> None:
        self.opened().image(name, value, step)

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


def _describe(writer: Writer | None, name: str, model: Any, step: int) -> None:
    try:
        description = model.to_json()
    except Exception as error:
        warnings.warn(f"TensorBoard shows no graph of the model, which has no config: {error}", stacklevel=2)
        return
    assert writer is not None
    writer._add(values.text(name, description, "graph_keras_model", b"1"), name, step)


def _has_tensorflow() -> bool:
    try:
        return importlib.util.find_spec("tensorflow") is not None
    except (ImportError, ValueError):  # blocked, or replaced by a mock
        return False


def own_summary(usual: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def summary(callback: Any) -> Any:
        callback._summary_module = callback._summary_module or _Summary()
        return callback._summary_module

    return usual if _has_tensorflow() else summary


def own_writer(usual: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    def create_writer(callback: Any, log_dir: str) -> Any:
        if file_utils.is_remote_path(log_dir):
            return usual(callback, log_dir)
        return callback.summary.create_file_writer(log_dir)

    return usual if _has_tensorflow() else create_writer


def describing_to_writer(usual: Callable[..., Any]) -> Callable[..., Any]:
    def describe(writer: Any, name: str, data: Any, step: int) -> Any:
        if not isinstance(writer, _FileWriter):
            return usual(writer, name, data, step)
        return _describe(writer.opened(), name, data, step)

    return describe


def describing_to_default(usual: Callable[..., Any]) -> Callable[..., Any]:
    return (
        usual if _has_tensorflow() else lambda name, data, step: _describe(_defaults.writer, name, data, step)
    )
