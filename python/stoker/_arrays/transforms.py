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
    """Traces `function` once for each set of argument shapes and dtypes, and runs it as one program.

    Arguments and results are arrays, numbers, strings, bools and None, or nests of them. Variables that it
    reads or assigns are read and assigned at every call.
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
    """A function that gives the result of `function` and its gradient for the first argument.

    `function` returns a float scalar, or with `has_aux` a pair of that and anything else.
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
    """A function that gives the gradient of the scalar `function` for its first argument."""
    both = value_and_grad(function)
    return functools.wraps(function)(lambda *args, **kwargs: both(*args, **kwargs)[1])
