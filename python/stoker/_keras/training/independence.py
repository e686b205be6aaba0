"""What the models of sk.fit_many may not share, since the result would depend on which is faster."""

import os
from collections.abc import Sequence
from typing import Any

from keras.src.callbacks import LambdaCallback

from stoker._keras.ops.states import carried_states
from stoker._keras.training.steps import Step

_PATHS = ("filepath", "filename", "backup_dir", "log_dir", "folder", "directory")


def _refuse_sharing(first: int, second: int, part: Any) -> None:
    raise ValueError(
        f"fit_many: models {first} and {second} share {getattr(part, 'path', None) or part.name!r}, which "
        "training changes. Make each model afresh, with its layers, seed generators, optimizer and metrics. "
        "A shared part must be frozen, and have no dropout."
    )


def require_separate_parts(models: Sequence[Any]) -> None:
    """What can be seen before they are built."""
    owners: dict[int, int] = {}
    for number, model in enumerate(models):
        if not hasattr(model, "_prepare_to_fit"):
            raise TypeError(f"fit_many: models[{number}] is a {type(model).__name__}, not a Keras model.")
        optimizer = getattr(model, "optimizer", None)
        for part in (model, optimizer, *model.trainable_weights, *model.metrics_variables):
            if part is not None and owners.setdefault(id(part), number) != number:
                _refuse_sharing(owners[id(part)], number, part)


def _written_by(model: Any, step: Step) -> list[Any]:
    if not step.is_eager:
        return list(step.assigned.values())
    layers = model._flatten_layers()
    seeds = [generator.state for layer in layers for generator in layer._seed_generators]
    statistics = [
        variable for layer in layers if layer.trainable for variable in layer._non_trainable_variables
    ]
    return [*model.trainable_weights, *statistics, *seeds, *carried_states(model)]


def require_separate_variables(steps: dict[int, Step]) -> None:
    """No traced step, by its model's number, may assign a variable that another model has or assigns."""
    written = {number: _written_by(step.owner.model, step) for number, step in steps.items()}
    writers = {id(variable): number for number, variables in written.items() for variable in variables}
    for number, step in steps.items():
        for variable in (*written[number], *step.owner.model.variables):
            if (writer := writers.get(id(variable), number)) != number:
                _refuse_sharing(min(number, writer), max(number, writer), variable)


def require_separate_callbacks(lists: list[list[Any]]) -> None:
    owners: dict[Any, int] = {}
    for number, callbacks in enumerate(lists):
        for callback in callbacks:
            paths = (getattr(callback, name, None) for name in _PATHS)
            for path in (path for path in paths if isinstance(path, str | os.PathLike)):
                if owners.setdefault(os.path.abspath(path), number) != number:
                    raise ValueError(
                        f"fit_many: the models would write over the files of one {type(callback).__name__}. "
                        "Pass a function from a model's number to its list, with paths of its own: "
                        "callbacks=lambda i: [...]."
                    )
            if not isinstance(callback, LambdaCallback) and owners.setdefault(id(callback), number) != number:
                raise ValueError(
                    f"fit_many: models {owners[id(callback)]} and {number} were given the same "
                    f"{type(callback).__name__}, which can follow only one. Make it inside the function."
                )
