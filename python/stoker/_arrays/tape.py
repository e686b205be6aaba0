"""sk.GradientTape."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Literal

from stoker import _core
from stoker._arrays import guard
from stoker._arrays.guard.frames import place
from stoker._arrays.trees import flatten, flatten_arrays
from stoker._core import Array, ops

# Is told each variable's gradient, for summaries.
gradient_listener: ContextVar[Callable[[Any, Array | None], None] | None] = ContextVar(
    "gradient_listener", default=None
)
# Tensors whose gradients the listener is told too.
gradient_probes: ContextVar[Sequence[Array]] = ContextVar("gradient_probes", default=())


def is_variable(x: Any) -> bool:
    return isinstance(getattr(x, "cell", None), _core.Variable)


class GradientTape:
    """Records the operations in its `with` block, so that you can ask for their gradients.

    It is used as `tf.GradientTape` is. In a `train_step` or in `sk.compile`, it is compiled with the rest.

    Args:
        persistent: Whether `gradient` may be called more than once.
        watch_accessed_variables: Whether trainable variables are followed without a call of `watch`.

    Example:
        >>> w = keras.Variable(3.0)
        >>> with sk.GradientTape() as tape:
        ...     loss = w * w
        >>> tape.gradient(loss, w)
        Array(6., dtype=float32)
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._tape: _core.GradientTape | None = _core.GradientTape()
        self._is_persistent = persistent
        self._watches_trainable = watch_accessed_variables
        self._guard = contextlib.ExitStack()
        self._watched: dict[int, Any] = {}

    def _live(self) -> _core.GradientTape:
        if self._tape is None:
            raise RuntimeError(
                "This tape has given its gradient. To ask again, make it with persistent=True."
            )
        return self._tape

    def __enter__(self) -> "GradientTape":
        self._live().start()
        self._guard.enter_context(guard.taping())
        return self

    def __exit__(self, *exception: object) -> None:
        if self._tape is not None:
            self._tape.stop()
        self._guard.close()

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Pauses the tape for a `with` block. What is computed there counts as a constant.

        Returns:
            A context manager.

        Example:
            >>> w = keras.Variable(3.0)
            >>> with sk.GradientTape() as tape:
            ...     with tape.stop_recording():
            ...         constant = w * 2
            ...     loss = constant * w
            >>> tape.gradient(loss, w)
            Array(6., dtype=float32)
        """
        self._live().stop()
        try:
            yield
        finally:
            self._live().start()

    def watch(self, tensor: Any) -> None:
        """Makes the tape follow something that is not a trainable variable.

        Args:
            tensor: An array or a variable, or a tuple, list or dict of them.

        Example:
            >>> x = sk.array(3.0)
            >>> with sk.GradientTape() as tape:
            ...     tape.watch(x)
            ...     y = x * x
            >>> tape.gradient(y, x)
            Array(6., dtype=float32)
        """
        for x in _sources(tensor)[0]:
            if is_variable(x):
                self._watched[id(x)] = x
            else:
                self._live().watch(x)

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Literal["none", "zero"] = "none",
    ) -> Any:
        """Computes gradients from what the tape has recorded.

        Args:
            target: What to differentiate, such as the loss. If it has several elements or arrays, their sum
                counts.
            sources: The variables or watched arrays whose gradients you want, alone or nested.
            output_gradients: A weight for each element of `target`. By default each is 1.
            unconnected_gradients: What a source gets if the target does not depend on it: `None` with
                `"none"`, and zeros with `"zero"`.

        Returns:
            A gradient for each source, nested as `sources` is.

        Example:
            >>> w, unused = keras.Variable(3.0), keras.Variable(1.0)
            >>> with sk.GradientTape() as tape:
            ...     loss = w * w
            >>> tape.gradient(loss, [w, unused])
            [Array(6., dtype=float32), None]
        """
        if unconnected_gradients not in ("none", "zero"):
            raise ValueError(
                f"unconnected_gradients is {unconnected_gradients!r}, but must be 'none' or 'zero'."
            )
        targets, nesting = _targets(target)
        if not targets:
            raise TypeError("gradient: the target is None. Return the loss from the code that computes it.")
        given = [None] * len(targets) if output_gradients is None else nesting.flatten_up_to(output_gradients)
        seeds = [
            ops.ones(y.shape, y.dtype) if g is None else Array(g, y.dtype)
            for y, g in zip(targets, given, strict=True)
        ]
        leaves, structure = _sources(sources)
        arrays = [x for x in leaves if not is_variable(x)] + list(gradient_probes.get())
        variables = [x for x in leaves if is_variable(x) and self._watches(x)]
        gradients = self._live().gradients(targets, seeds, arrays, [x.cell for x in variables])
        if not self._is_persistent:
            self._live().stop()
            self._tape = None
        found = dict(zip(map(id, arrays + variables), gradients, strict=True))
        if listener := gradient_listener.get():
            for source in (*variables, *gradient_probes.get()):
                listener(source, found[id(source)])
        results = [found.get(id(x)) for x in leaves]
        if unconnected_gradients == "zero":
            results = [
                ops.zeros(x.shape, x.dtype) if g is None else g for x, g in zip(leaves, results, strict=True)
            ]
        return structure.unflatten(results)

    def _watches(self, variable: Any) -> bool:
        return (self._watches_trainable and variable.trainable) or id(variable) in self._watched


def _targets(target: Any) -> tuple[list[Array], Any]:
    for x in flatten(target)[0]:
        if not isinstance(x, Array) and not is_variable(x):
            raise NotImplementedError(
                f"gradient: the target is a {type(x).__name__}, so it was computed outside Stoker, "
                f"where the tape cannot follow ({place()}). Compute it with keras.ops."
            )
    return flatten_arrays(target)


def _sources(nest: Any) -> tuple[list[Any], Any]:
    leaves, structure = flatten(nest)
    for x in leaves:
        if not isinstance(x, Array) and not is_variable(x):
            raise TypeError(
                f"A tape follows tensors and built variables, but was given a {type(x).__name__}. "
                "Convert it with keras.ops.convert_to_tensor first, and compute with the result."
            )
    return leaves, structure
