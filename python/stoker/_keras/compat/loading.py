"""Applies the table as Keras is imported. No file of Keras is changed."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from stoker._keras.compat import table, versions
from stoker._keras.compat.rows import Check, Rename, Row, Wrap

# The modules that hold nothing of one import of Keras.
_LASTING = {f"{__package__}{name}" for name in ("", ".loading", ".rows", ".table", ".versions")}


def _rows() -> list[Row]:
    version = versions.installed()
    return [row for row in table.ROWS if row.is_for(version)]


def _is_early(row: Row) -> bool:
    return isinstance(row, Rename) or (isinstance(row, Wrap) and row.is_early)


_WATCHED = {"keras", "keras.src", *(row.module for row in table.ROWS if _is_early(row))}


class _Definitions(dict[str, Any]):
    """Stands for a module's variables while it runs, to wrap some before its own code uses them."""

    def __init__(self, module: ModuleType, rows: Sequence[Row]) -> None:
        self._variables = vars(module)
        self.waiting = {row.attribute: row for row in rows if isinstance(row, Wrap)}

    def __setitem__(self, name: str, value: Any) -> None:
        row = self.waiting.pop(name, None)
        self._variables[name] = row.replacement(value) if row else value

    def __delitem__(self, name: str) -> None:
        del self._variables[name]


class _PatchingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        rows = [row for row in _rows() if row.module == self.name and _is_early(row)]
        # Renamed after get_code, so that Keras' cached bytecode stays Keras' own.
        code = self.get_code(self.name)
        assert code is not None
        for row in rows:
            code = row.applied_to(code) if isinstance(row, Rename) else code
        definitions = _Definitions(module, rows)
        exec(code, vars(module), definitions if definitions.waiting else None)
        for row in definitions.waiting.values():
            raise row.mismatch("it is missing")
        if self.name == "keras.src":  # all of Keras is loaded, and its public names are not yet bound
            _finish(module)


def _finish(keras: ModuleType) -> None:
    for row in _rows():
        if _is_early(row):
            if importlib.util.find_spec(row.module) is None:
                raise row.mismatch("it is missing")
        elif isinstance(row, Check):
            row.apply()
    # Keras goes on without this class if it cannot import it.
    if not issubclass(keras.Layer, importlib.import_module("keras_stoker.src.layer").BackendLayer):
        raise versions.mismatch("keras.Layer", "it does not derive from the backend's BackendLayer")
    importlib.import_module("stoker.layers")  # so that saved models find them


def _forget_the_adapter() -> None:
    for name, module in list(sys.modules.items()):
        is_adapter = name.startswith(("stoker._keras.", "stoker.callbacks", "stoker.data", "stoker.layers"))
        # One that is still loading is what imports Keras now.
        if is_adapter and name not in _LASTING and not getattr(module.__spec__, "_initializing", False):
            del sys.modules[name]


def find_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """The spec of a Keras module that is changed as it loads, or None to leave it to the usual finders."""
    spec = PathFinder.find_spec(name, path) if name in _WATCHED else None
    if spec is None or spec.origin is None:
        return None
    if name == "keras":
        versions.require_supported(os.path.dirname(spec.origin))
        # keras.config.set_backend imports Keras afresh, and the adapter subclasses its classes.
        if "keras" not in sys.modules:
            _forget_the_adapter()
        return None
    spec.loader = _PatchingLoader(name, spec.origin)
    return spec


def require_hook() -> None:
    """With KERAS_ALLOW_UNOFFICIAL_BACKEND, Keras would load the backend without any of the patches."""
    if not isinstance(sys.modules["keras.src"].__loader__, _PatchingLoader):
        raise ImportError(
            "Keras was imported before Stoker could prepare it. Restart Python, set KERAS_BACKEND=stoker, "
            "and import stoker before keras."
        )
