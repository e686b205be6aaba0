"""Makes Keras 3.15 load Stoker. All that depends on how a Keras version picks its backend is here.

That version has no plug-ins: five modules test the backend's name against a fixed list. As those
load, the names in their last branch are swapped for Stoker's. No file of Keras is changed.
"""

import importlib
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

SUPPORTED_SERIES = "3.15"

_BACKEND = "stoker._keras"
_BORROWED = "keras.src.backend.openvino"
_RENAMES = {
    "openvino": "stoker",
    _BORROWED: f"{_BACKEND}.backend",
    f"{_BORROWED}.core": f"{_BACKEND}.ops.core",
    f"{_BORROWED}.layer": f"{_BACKEND}.layer",
    f"{_BORROWED}.trainer": f"{_BACKEND}.training.trainer",
    f"{_BORROWED}.export": f"{_BACKEND}.patches.export",
    "OpenvinoLayer": "StokerLayer",
    "OpenVINOTrainer": "StokerTrainer",
    "OpenvinoExportArchive": "StokerExportArchive",
    "_trainable_variables": "trainable_variables",
}
# Each module's top level is renamed, and so are the classes and functions named here.
_MODULES: dict[str, tuple[str, ...]] = {
    "keras.src": (),
    "keras.src.backend": (),
    "keras.src.layers.layer": (),
    "keras.src.models.model": (),
    "keras.src.export.saved_model": (),
    "keras.src.utils.backend_utils": ("DynamicBackend",),
    # Not a choice of backend, but of the branch whose shapes do not depend on the data.
    "keras.src.layers.preprocessing.image_preprocessing.equalization": ("Equalization",),
    # It builds the optimizer for the model's own variables and not its layers', which loses its state.
    "keras.src.legacy.saving.legacy_h5_format": ("load_model_from_hdf5",),
}


def _renamed(value: object, within: tuple[str, ...]) -> object:
    if isinstance(value, str):
        return _RENAMES.get(value, value)
    if isinstance(value, tuple):
        return tuple(_renamed(item, within) for item in value)
    if isinstance(value, CodeType) and value.co_qualname.partition(".")[0] in within:
        return renamed_code(value, within)
    return value


def renamed_code(code: CodeType, within: tuple[str, ...] = ()) -> CodeType:
    return code.replace(
        co_consts=tuple(_renamed(value, within) for value in code.co_consts),
        co_names=tuple(_RENAMES.get(name, name) for name in code.co_names),
    )


class _RenamingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        # Renamed after get_code, so that Keras' cached bytecode stays Keras' own.
        code = self.get_code(self.name)
        assert code is not None
        exec(renamed_code(code, _MODULES[self.name]), module.__dict__)
        if self.name == "keras.src.backend":
            vars(module)["distribution_lib"] = importlib.import_module(f"{_BACKEND}.ops.distribution_lib")
        if self.name == "keras.src":  # all of Keras is loaded, and its public names are not yet bound
            for patch in ("float64", "indices", "labels"):
                importlib.import_module(f"{_BACKEND}.patches.{patch}").install()
            for patch in ("foreign", "normalize", "ranks", "recurrent_layers", "tensorboard", "training"):
                importlib.import_module(f"{_BACKEND}.patches.{patch}").install()
            importlib.import_module("stoker.layers")  # so that saved models find them


def _require_supported(folder: Path) -> None:
    for file in (folder / "src" / "version.py", folder / "__init__.py"):
        source = file.read_text(encoding="utf-8") if file.exists() else ""
        if found := re.search(r"""^__version__ = ["']([^"']+)""", source, re.MULTILINE):
            break
    version = found[1] if found else "of an unknown version"
    if not version.startswith(f"{SUPPORTED_SERIES}."):
        raise ImportError(
            f"Stoker supports Keras {SUPPORTED_SERIES}.x, but Keras {version} is installed in {folder}. "
            f"Run: pip install 'keras=={SUPPORTED_SERIES}.*', or choose another KERAS_BACKEND."
        )


def _forget_the_adapter() -> None:
    for name, module in list(sys.modules.items()):
        is_adapter = name.startswith((f"{_BACKEND}.", "stoker.callbacks", "stoker.data", "stoker.layers"))
        is_adapter &= not name.startswith(__package__)
        # One that is still loading is what imports Keras now.
        if is_adapter and not getattr(module.__spec__, "_initializing", False):
            del sys.modules[name]


def find_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """The spec of a Keras module that needs renaming, or None to leave it to the usual finders."""
    if name != "keras" and name not in _MODULES:
        return None
    spec = PathFinder.find_spec(name, path)
    if spec is None or spec.origin is None:
        return None
    if name == "keras":
        _require_supported(Path(spec.origin).parent)
        # keras.config.set_backend imports Keras afresh, and the adapter subclasses its classes.
        if "keras" not in sys.modules:
            _forget_the_adapter()
        return None
    spec.loader = _RenamingLoader(name, spec.origin)
    return spec
