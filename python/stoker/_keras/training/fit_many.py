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
    """Trains independent, compiled models at once on one copy of the data.

    Args:
        models: The models. Each ends as it would have if it had been fitted alone.
        x: Arrays or `sk.data.Windows` for all of them, or a list with each model's own `Windows`, or with its
            pair of those for training and validation, as `Windows.folds` gives.
        y: The targets, if `x` is made of arrays.
        rows: For each model, its own rows of the arrays: their numbers, a mask, or a pair of those for
            training and validation, as scikit-learn's splitters yield.
        devices: The devices to spread the models over. By default, all of the current one's kind.
        **fit_args: The other arguments of `fit`. `callbacks` is a list, which each model gets a copy of, or a
            function from a model's number to its list.

    Returns:
        Each model's `History`. A model that fails has its error in that place.

    Example:
        >>> x, y = np.ones((8, 3)), np.ones(8)
        >>> models = [keras.Sequential([keras.layers.Dense(1)]) for _ in range(2)]
        >>> for model, rate in zip(models, (0.1, 0.01)):
        ...     model.compile(keras.optimizers.SGD(rate), "mse")
        >>> [len(run.history["loss"]) for run in sk.fit_many(models, x, y, epochs=3, verbose=0)]
        [3, 3]
    """
    models = list(models)
    if "stoker._keras.backend" not in sys.modules:
        raise RuntimeError(
            "fit_many needs Keras to run on Stoker. Set KERAS_BACKEND=stoker before importing it."
        )
    from stoker._keras.training import many_runs as implementation

    return implementation.fit_many(models, x, y, rows, names_or_all(devices), fit_args)
