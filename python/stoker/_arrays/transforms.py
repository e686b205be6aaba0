"""Functions that compile and differentiate other functions."""

import functools
from collections.abc import Callable
from typing import Any

from stoker import _core
from stoker._arrays import guard
from stoker._arrays.compiled import CompiledFunction, is_host_double
from stoker._arrays.host_values import Double, as_double
from stoker._arrays.trees import flatten, flatten_arrays


def compile(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function run as one native program, as `tf.function` or `jax.jit` would.

    Its Python runs once for each set of shapes and dtypes, and again if a global or an attribute that it
    reads has changed. Keras variables are read and assigned at every call. Asking there for an array's value
    raises `sk.TraceError`.

    Args:
        function: It takes and returns arrays, numbers, strings, booleans and `None`, alone or in tuples,
            lists and dicts.

    Returns:
        A function with the same arguments and results.

    Example:
        >>> @sk.compile
        ... def norm(x):
        ...     return sk.sqrt(sk.sum(x * x))
        >>> norm(sk.array([3.0, 4.0]))
        Array(5., dtype=float32)
    """
    programs = CompiledFunction(function)

    @functools.wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        if _core.is_tracing() or _core.is_taping():
            return function(*args, **kwargs)
        return programs(args, kwargs)

    return compiled


def differentiate(function: Callable[[Any], Any], tree: Any) -> tuple[Any, Any]:
    """`function(tree)`, and the gradients of its first leaf for `tree`."""
    leaves, structure = flatten(tree)
    are_doubles = [type(x) is Double or is_host_double(x) for x in leaves]
    inputs = [
        _core.Array(x, "float64" if is_double else None)
        for x, is_double in zip(leaves, are_doubles, strict=True)
    ]
    returned = []

    def flat(arrays: Any) -> list[_core.Array]:
        given = [as_double(x) if is_double else x for x, is_double in zip(arrays, are_doubles, strict=True)]
        outputs, outputs_structure = flatten_arrays(function(structure.unflatten(given)))
        returned.append(outputs_structure)
        return outputs

    with guard.taping():
        outputs, gradients = _core.differentiate(flat, inputs)
    of_inputs: list[Any] = [
        _core.ops.zeros(x.shape, x.dtype) if gradient is None else gradient
        for x, gradient in zip(inputs, gradients, strict=True)
    ]
    if outputs[0].dtype != "float64":  # they were narrowed, so their gradients are
        of_inputs = [
            _core.Array(as_double(g)) if is_double else g
            for g, is_double in zip(of_inputs, are_doubles, strict=True)
        ]
    return returned[0].unflatten(outputs), structure.unflatten(of_inputs)


def value_and_grad(function: Callable[..., Any], has_aux: bool = False) -> Callable[..., tuple[Any, Any]]:
    """Makes a function that computes both a result and its gradient.

    Args:
        function: It returns one float. Its first argument is an array, or a tuple, list or dict of arrays.
        has_aux: Whether `function` returns a pair of that float and further arrays, which are passed on.

    Returns:
        A function with the same arguments. It returns the result of `function`, and the gradient for its
        first argument.

    Example:
        >>> sk.value_and_grad(lambda w: sk.sum(w * w))(sk.array([1.0, 2.0]))
        (Array(5., dtype=float32), Array([2., 4.], dtype=float32))
    """

    def checked(result: Any) -> Any:
        is_pair = isinstance(result, tuple) and len(result) == 2
        if has_aux != is_pair or len(flatten(result[0] if has_aux else result)[0]) != 1:
            raise TypeError(
                "grad: the function must return one scalar, or with has_aux=True (scalar, extras)"
            )
        return result

    @functools.wraps(function)
    def differentiated(first: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        return differentiate(lambda x: checked(function(x, *args, **kwargs)), first)

    return differentiated


def grad(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function that computes a gradient. Apply it twice for a second derivative.

    Args:
        function: It returns one float. Its first argument is an array, or a tuple, list or dict of arrays.

    Returns:
        A function with the same arguments. It returns the gradient for the first, nested as that is.

    Example:
        >>> sk.grad(lambda w: sk.sum(w * w))(sk.array([1.0, 2.0]))
        Array([2., 4.], dtype=float32)
    """
    both = value_and_grad(function)
    return functools.wraps(function)(lambda *args, **kwargs: both(*args, **kwargs)[1])
