"""Export makes another framework's graph, so it needs that framework as the backend."""

from collections.abc import Callable
from typing import Any, NoReturn


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        "Stoker does not export models, but its files open in the backends that do. Call "
        "model.save('model.keras'), then run keras.saving.load_model('model.keras').export(...) "
        "with KERAS_BACKEND=tensorflow, or jax or torch."
    )


def refusing(export: Callable[..., Any]) -> Callable[..., NoReturn]:
    return lambda *args, **kwargs: _refuse()


class StokerExportArchive:
    __init__ = _refuse
