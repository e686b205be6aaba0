"""Functions that change how another is mapped or differentiated."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from keras.src.backend.common import KerasVariable

from stoker import _core
from stoker._arrays.transforms import differentiate
from stoker._arrays.trees import Structure, flatten, flatten_arrays
from stoker._core import Array, ops
from stoker._keras.ops.arguments import is_float


def vectorized_map(function: Callable[[Any], Any], elements: Any) -> Any:
    stacks, structure = flatten_arrays(elements)
    returned: list[Structure] = []

    def flat(arrays: Any) -> list[Array]:
        outputs, outputs_structure = flatten_arrays(function(structure.unflatten(arrays)))
        returned.append(outputs_structure)
        return outputs

    results = _core.vectorized_map(flat, stacks)
    return returned[0].unflatten(results)


def associative_scan(f: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    if not callable(f):
        raise TypeError(f"`f` should be a callable. It is {f!r}.")
    arrays, structure = flatten_arrays(elems)
    if len({x.shape[axis] for x in arrays}) != 1:
        shapes = [x.shape for x in arrays]
        raise ValueError(
            f"associative_scan: the arrays need the same first dimension, or `axis`, but are {shapes}."
        )

    def part(xs: list[Array], *bounds: int | None) -> list[Array]:
        return [x[(slice(None),) * (axis % x.ndim) + (slice(*bounds),)] for x in xs]

    def combine(a: list[Array], b: list[Array]) -> list[Array]:
        return flatten_arrays(f(structure.unflatten(a), structure.unflatten(b)))[0]

    def scanned(xs: list[Array]) -> list[Array]:
        """Scanning the pairs gives the odd places, and one more step the even ones."""
        count = xs[0].shape[axis]
        if count < 2:
            return xs
        odd = scanned(combine(part(xs, 0, -1, 2), part(xs, 1, None, 2)))
        even = combine(part(odd, (count - 1) // 2), part(xs, 2, None, 2)) if count > 2 else part(odd, 0)
        places = ops.arange(count)
        order = places // 2 + places % 2 * ((count + 1) // 2)
        return [
            ops.take(ops.concatenate(p, axis), order, axis) for p in zip(part(xs, 1), even, odd, strict=True)
        ]

    step = -1 if reverse else 1
    return structure.unflatten(part(scanned(part(arrays, None, None, step)), None, None, step))


def _as_values(tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure.unflatten([Array(x) if isinstance(x, KerasVariable) else x for x in leaves])


def custom_gradient(fun: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    @functools.wraps(fun)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        args = _as_values(args)
        result, gradient = fun(*args, **kwargs)
        outputs, structure = flatten_arrays(result)
        sources = [x for x in flatten(args)[0] if isinstance(x, Array) and is_float(x)]

        def backward(upstream: Any) -> list[Array]:
            given = structure.unflatten(upstream)
            found = gradient(*given) if isinstance(given, tuple | list) else gradient(given)
            return _gradients_of(args, found)

        return structure.unflatten(_core.with_gradient(outputs, sources, backward))

    return wrapped


def _gradients_of(args: tuple[Any, ...], found: Any) -> list[Array]:
    """One for each float array in `args`, from what a user's gradient function returned."""
    holders = [arg for arg in args if any(isinstance(x, Array) for x in flatten(arg)[0])]
    is_bare = not isinstance(found, tuple | list) or (
        len(holders) == 1 and len(found) == len(flatten(holders)[0]) > 1
    )
    found = [found] if is_bare else list(found)
    # Arguments that are not arrays, such as a method's self, need no place among the gradients.
    owners = args if len(found) == len(args) else holders
    if len(found) != len(owners):
        raise ValueError(
            f"custom_gradient: the function has {len(holders)} tensor arguments, but {len(found)} gradients "
            "came back. Return one for each, or None."
        )
    gradients = []
    for owner, given in zip(owners, found, strict=True):
        leaves, structure = flatten(owner)
        for x, g in zip(
            leaves, [None] * len(leaves) if given is None else structure.flatten_up_to(given), strict=True
        ):
            if isinstance(x, Array) and is_float(x):
                gradients.append(ops.zeros(x.shape, x.dtype) if g is None else Array(g, x.dtype))
    return gradients


def remat(f: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(f)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        results = []

        def call() -> list[Array]:
            results.append(f(*args, **kwargs))  # kept as the same objects, with their masks
            return []

        _core.remat(call)
        return results[0]

    return wrapped


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    given = list(argnums) if isinstance(argnums, tuple | list) else [argnums]

    def gradient(*args: Any, **kwargs: Any) -> Any:
        if not all(isinstance(i, int) for i in given):
            raise TypeError(f"grad: `argnums` must be an integer or a tuple of them, but is {argnums!r}.")
        positions = [i % len(args) for i in given if isinstance(i, int) and -len(args) <= i < len(args)]
        if len(set(positions)) != len(given):
            raise ValueError(
                f"grad: `argnums` is {argnums}, but must name different ones of the {len(args)} positional "
                "arguments."
            )

        def total(chosen: tuple[Any, ...]) -> Array:
            varied = dict(zip(positions, chosen, strict=True))
            return ops.sum(f(*(varied.get(i, arg) for i, arg in enumerate(args)), **kwargs))

        gradients = differentiate(total, tuple(args[i] for i in positions))[1]
        return gradients[0] if isinstance(argnums, int) else gradients

    return gradient


def _dot(xs: Any, ys: Any) -> Array:
    pairs = zip(flatten_arrays(xs)[0], flatten_arrays(ys)[0], strict=True)
    return ops.sum(ops.stack([ops.sum(x * y).astype("float32") for x, y in pairs]))


def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """A backward pass is linear in its upstream gradient, so differentiating it gives the forward one."""
    result = fun(*(Array(x) if not flatten(x)[1].num_children else x for x in primals))
    outputs = result[0] if has_aux else result

    def pulled_back(upstream: Any) -> Array:
        def weighted(inputs: Any) -> Array:
            again = fun(*inputs)
            return _dot(again[0] if has_aux else again, upstream)

        return _dot(differentiate(weighted, tuple(primals))[1], tangents)

    pushed = differentiate(pulled_back, outputs)[1]
    return (outputs, pushed, result[1]) if has_aux else (outputs, pushed)
