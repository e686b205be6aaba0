"""KerasHub's `generate_step`, which it compiles only on the backends that it names."""

import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from stoker import _core
from stoker._arrays.transforms import compile
from stoker._arrays.warnings import PerformanceWarning
from stoker._keras.training.steps import who_looked


class _Generator:
    """The prompt, the cache and the sampler's whole loop are one program."""

    def __init__(self, model: Any) -> None:
        self._model, self._is_eager = model, False
        self._compiled: tuple[Any, Callable[..., Any]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of the model compiles its own

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        step = self._model.generate_step
        if self._model.run_eagerly or self._is_eager:
            return step(*args, **kwargs)
        # A step's assumptions do not reach into a library's objects.
        settings = SimpleNamespace(**vars(getattr(self._model, "sampler", SimpleNamespace())))
        if self._compiled is None or self._compiled[0] != settings:
            self._compiled = settings, compile(step)
        try:
            return self._compiled[1](*args, **kwargs)
        except _core.TraceError as error:
            self._is_eager = True
            warnings.warn(
                f"{who_looked(error) or 'generate_step'} needs a tensor's value, so generate runs op by op, "
                "which is much slower. To keep it compiled, use keras.ops.where or cond.",
                PerformanceWarning,
                stacklevel=2,
            )
        return step(*args, **kwargs)


class GenerateFunction:
    """The attribute to which KerasHub gives the bare `generate_step` on any other backend."""

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None or "generate_function" not in vars(model):
            raise AttributeError("generate_function")
        return vars(model)["generate_function"]

    def __set__(self, model: Any, function: Any) -> None:
        is_bare = function is not None and function == getattr(model, "generate_step", None)
        vars(model)["generate_function"] = _Generator(model) if is_bare else function
