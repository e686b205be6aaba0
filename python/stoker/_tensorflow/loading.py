"""Installs the front end once both TensorFlow and Keras have loaded, whichever comes first."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_undo = contextlib.ExitStack()


def _has_loaded(name: str) -> bool:
    return name in sys.modules and not getattr(sys.modules[name].__spec__, "_initializing", False)


def uninstall() -> None:
    """For keras.config.set_backend, which imports Keras afresh."""
    _undo.close()
    for name in [name for name in sys.modules if name.startswith(f"{__package__}.") and name != __name__]:
        vars(sys.modules[__package__]).pop(name.rpartition(".")[2], None)
        del sys.modules[name]


def watched_spec(name: str, is_chosen: Callable[[], bool]) -> ModuleSpec | None:
    """The spec of "keras" or "tensorflow"."""
    spec = PathFinder.find_spec(name)
    if spec is None or spec.origin is None or spec.loader is None:
        return None
    loader: Any = spec.loader

    def exec_module(module: Any) -> None:
        del loader.exec_module
        loader.exec_module(module)
        if is_chosen() and _has_loaded("keras" if name == "tensorflow" else "tensorflow"):
            importlib.import_module(f"{__package__}.front_end").install(_undo)

    loader.exec_module = exec_module
    return spec
