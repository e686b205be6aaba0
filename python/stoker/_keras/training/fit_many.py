import sys
from collections.abc import Iterable
from typing import Any

from stoker import _core
from stoker._arrays.devices import names_or_all


def fit_many(
    models: Iterable[Any],
    x: Any,
    y: Any = None,
    *,
    rows: Iterable[Any] | None = None,
    devices: Iterable[str | _core.Device] | None = None,
    **fit_args: Any,
) -> list[Any]:
    """Trains independent, compiled models at once on one copy of the data, and returns their histories.

    `rows` gives each model its own rows: their numbers, a mask, or a pair of those for training and
    validation, as scikit-learn's splitters yield. `callbacks` is a list, which each model gets a copy of, or
    a function from a model's number to its list. A model that fails has its error in place of a history.
    """
    models = list(models)
    if "stoker._keras.backend" not in sys.modules:
        raise RuntimeError(
            "fit_many needs Keras to run on Stoker. Set KERAS_BACKEND=stoker before importing it."
        )
    from stoker._keras.training import many_runs as implementation

    return implementation.fit_many(models, x, y, rows, names_or_all(devices), fit_args)
