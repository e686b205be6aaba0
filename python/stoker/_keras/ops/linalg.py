"""keras.ops.linalg. NumPy's LAPACK factorises, through a host call; the gradients are array code."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stoker._arrays import host
from stoker._core import Array, ops
from stoker._keras.ops.arguments import as_float, require_one_of, widened
from stoker._keras.ops.norms import vector_norm
from stoker._keras.ops.transforms import jvp as jvp


def _t(x: Array) -> Array:
    return ops.swapaxes(x, -1, -2)


def _symmetric(x: Array) -> Array:
    return (x + _t(x)) / 2


def _diagonal_matrix(values: Array) -> Array:
    return values[..., None] * ops.eye(values.shape[-1], dtype=values.dtype)


def _inverse_gaps(values: Array) -> Array:
    """1 / (values[j] - values[i]), and zero where they are equal."""
    return ops.divide_no_nan(1, values[..., None, :] - values[..., None])


def _matrices(name: str, x: Any, square: bool = False) -> Array:
    a = as_float(x)
    if a.ndim < 2:
        raise ValueError(f"{name}: Expected input to have rank >= 2, but its shape is {a.shape}.")
    if square and a.shape[-1] != a.shape[-2]:
        raise ValueError(f"{name}: needs square matrices, but got shape {a.shape}.")
    return a


def _one(name: str, function: Callable[..., Any], shape: Any, *inputs: Array) -> Array:
    return host.call(name, lambda *arrays: [function(*arrays)], inputs, [shape])[0]


def solve(a: Any, b: Any) -> Array:
    a, b = _matrices("solve", a, square=True), as_float(b)
    if b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1]):
        return solve(a, b[..., None])[..., 0]
    like = a @ b  # for its checks, shape and dtype
    a = ops.broadcast_to(a, (*like.shape[:-1], a.shape[-1])).astype(like.dtype)
    b = ops.broadcast_to(b, like.shape).astype(like.dtype)
    x = _one("solve", np.linalg.solve, b.shape, a, b)

    def backward(g: Array) -> list[Array]:
        of_b = solve(_t(a), g)
        return [-of_b @ _t(x), of_b]

    return host.with_gradient([x], [a, b], backward)[0]


def solve_triangular(a: Any, b: Any, lower: bool = False) -> Array:
    return solve(ops.tril(a) if lower else ops.triu(a), b)


def inv(a: Any) -> Array:
    a = _matrices("inv", a, square=True)
    return solve(a, ops.broadcast_to(ops.eye(a.shape[-1], dtype=a.dtype), a.shape))


def matrix_power(a: Any, n: int) -> Array:
    if n < 0:
        return matrix_power(inv(a), -n)
    a = Array(a)
    if n <= 1:
        return a if n else ops.broadcast_to(ops.eye(a.shape[-1], dtype=a.dtype), a.shape)
    half = matrix_power(a, n // 2)
    square = (half @ half).astype(a.dtype)
    return (square @ a).astype(a.dtype) if n % 2 else square


def slogdet(x: Any) -> tuple[Array, Array]:
    a = _matrices("slogdet", x, square=True)
    sign, log = host.call("slogdet", np.linalg.slogdet, [a], [a.shape[:-2]] * 2)
    return ops.stop_gradient(sign), host.with_gradient(
        [log], [a], lambda g: [g[..., None, None] * _t(inv(a))]
    )[0]


def _decompose(matrices: np.ndarray, is_full: bool) -> list[np.ndarray]:
    """The SVD, which is NaN for a matrix that is not finite. LAPACK would fail on that, or never end."""
    is_finite = np.isfinite(matrices).all((-2, -1))
    factors = list(np.linalg.svd(np.where(is_finite[..., None, None], matrices, 0), is_full))
    for factor in factors:
        factor[~is_finite] = np.nan
    return factors


def _cofactors(matrices: np.ndarray) -> np.ndarray:
    """The determinant's gradient, which a singular matrix has too."""
    wide = matrices.astype(np.float64)
    result = np.empty_like(wide)
    with np.errstate(all="ignore"):
        values = np.linalg.det(wide)
        regular = values != 0
        result[regular] = values[regular][:, None, None] * np.linalg.inv(wide[regular]).swapaxes(-1, -2)
        u, s, vh = _decompose(wide[~regular], False)
        others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[:, None]).prod(-1)
        result[~regular] = np.linalg.det(u @ vh)[:, None, None] * (u * others[:, None] @ vh)
        return result.astype(matrices.dtype)


def det(a: Any) -> Array:
    a = _matrices("det", a, square=True)
    value = _one("det", np.linalg.det, a.shape[:-2], a)
    return host.with_gradient(
        [value], [a], lambda g: [g[..., None, None] * _one("det", _cofactors, a.shape, a)]
    )[0]


def cholesky(a: Any, upper: bool = False) -> Array:
    a = _symmetric(_matrices("cholesky", a, square=True))
    factor = _one("cholesky", np.linalg.cholesky, a.shape, a)

    def backward(g: Array) -> list[Array]:
        inner = _t(factor) @ g
        inner = ops.tril(inner) - _diagonal_matrix(ops.diagonal(inner, 0, -2, -1)) / 2
        return [solve(_t(factor), _t(solve(_t(factor), inner)))]

    lower = host.with_gradient([factor], [a], backward)[0]
    return _t(lower) if upper else lower


def cholesky_inverse(a: Any, upper: bool = False) -> Array:
    inverse = inv(_t(ops.triu(a)) if upper else ops.tril(a))
    return _t(inverse) @ inverse


def eig(x: Any) -> tuple[Array, Array]:
    a = _matrices("eig", x, square=True)
    dtype = "complex128" if a.dtype.name in ("float64", "complex128") else "complex64"
    values, vectors = host.call("eig", np.linalg.eig, [a], [a.shape[:-1], a.shape], [dtype] * 2)
    return values, vectors


def eigh(x: Any) -> tuple[Array, Array]:
    a = _matrices("eigh", x, square=True)
    a = (a + ops.conjugate(_t(a))) / 2
    w, v = host.call("eigh", np.linalg.eigh, [a], [a.shape[:-1], a.shape], [ops.real(a).dtype, a.dtype])
    values, vectors = host.with_gradient(
        [w, v], [a], lambda gw, gv: [v @ (_diagonal_matrix(gw) + _inverse_gaps(w) * (_t(v) @ gv)) @ _t(v)]
    )
    return values, vectors


def _eliminate(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """LU with partial pivoting, packed as LAPACK does. NumPy has none to call."""
    lu = matrices.copy()
    pivots = np.zeros((*lu.shape[:-2], min(lu.shape[-2:])), np.int32)
    for index in np.ndindex(lu.shape[:-2]):
        a = lu[index]
        for k in range(pivots.shape[-1]):
            pivot = pivots[(*index, k)] = k + np.abs(a[k:, k]).argmax()
            a[[k, pivot]] = a[[pivot, k]]
            a[k + 1 :, k] /= a[k, k] or 1
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return lu, pivots


def lu_factor(x: Any) -> tuple[Array, Array]:
    a = _matrices("lu_factor", x)
    shapes = [a.shape, (*a.shape[:-2], min(a.shape[-2:]))]
    lu, pivots = host.call("lu_factor", _eliminate, [a], shapes, [a.dtype, "int32"])
    return lu, pivots


def qr(x: Any, mode: str = "reduced") -> tuple[Array, Array]:
    require_one_of("mode", mode, ("reduced", "complete"))
    a = _matrices("qr", x)
    *batch, rows, columns = a.shape
    inner = rows if mode == "complete" else min(rows, columns)
    shapes = [(*batch, rows, inner), (*batch, inner, columns)]
    q, r = host.call("qr", lambda m: np.linalg.qr(m, "complete" if inner == rows else "reduced"), [a], shapes)
    if inner > columns:  # the further columns of q are arbitrary, and have no gradient
        return q, r

    def backward(gq: Array, gr: Array) -> list[Array]:
        # The columns beyond the first square only multiply by q.
        square, g_square, g_rest = r[..., :inner], gr[..., :inner], gr[..., inner:]
        gq = gq + a[..., inner:] @ _t(g_rest)
        m = square @ _t(g_square) - _t(gq) @ q
        first = _t(solve(square, _t(gq + q @ (ops.tril(m) + _t(ops.tril(m, -1))))))
        return [ops.concatenate([first, q @ g_rest], -1)]

    orthogonal, triangular = host.with_gradient([q, r], [a], backward)
    return orthogonal, triangular


def svd(x: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    a = _matrices("svd", x)
    *batch, rows, columns = a.shape
    rank = min(rows, columns)
    is_full = full_matrices and compute_uv and rows != columns
    shapes = [
        (*batch, rows, rows if is_full else rank),
        (*batch, rank),
        (*batch, columns if is_full else rank, columns),
    ]
    dtypes = [a.dtype, ops.real(a).dtype, a.dtype]
    u, s, vh = host.call("svd", lambda m: _decompose(m, is_full), [a], shapes, dtypes)
    if is_full:  # the further vectors are arbitrary, and have no gradient
        return u, s, vh
    if not compute_uv:
        return host.with_gradient([s], [a], lambda g: [u * g[..., None, :] @ vh])[0]

    def backward(gu: Array, gs: Array, gvh: Array) -> list[Array]:
        left, right = _t(u) @ gu, vh @ _t(gvh)
        of_u, of_v = (left - _t(left)) / 2, (right - _t(right)) / 2
        # Turning u against v has a gradient even where singular values are equal.
        turning = (of_u + of_v) * _inverse_gaps(s) + ops.divide_no_nan(
            of_u - of_v, s[..., None, :] + s[..., None]
        )
        inverse = ops.divide_no_nan(1, s)
        within = u @ (_diagonal_matrix(gs) + turning) @ vh
        beyond = (gu - u @ left) * inverse[..., None, :] @ vh + u * inverse[..., None, :] @ (
            gvh - _t(right) @ vh
        )
        return [within + beyond]

    return tuple(host.with_gradient([u, s, vh], [a], backward))


def _noise_level(a: Array) -> float:
    return max(a.shape[-2:]) * float(np.finfo(widened(a).dtype).eps)


def pinv(x: Any, rcond: Any = None) -> Array:
    a = _matrices("pinv", x)
    u, s, vh = svd(a, full_matrices=False)
    kept = ops.where(s <= s[..., :1] * (10 * _noise_level(a) if rcond is None else rcond), 0, s)
    p = ops.conjugate(_t(u * ops.divide_no_nan(1, kept)[..., None, :] @ vh))

    def backward(g: Array) -> list[Array]:
        # Golub and Pereyra's (1973). The SVD's own gradient fails where singular values are equal.
        left, right = _t(g) @ (p @ _t(p)), _t(p) @ (p @ _t(g))
        return [left - a @ (p @ left) + right - right @ p @ a - _t(p) @ g @ _t(p)]

    return host.with_gradient([p], [a], backward)[0]


def lstsq(a: Any, b: Any, rcond: Any = None) -> Array:
    a = _matrices("lstsq", a)
    return pinv(a, _noise_level(a) if rcond is None else rcond) @ as_float(b)


def matrix_rank(x: Any, tol: Any = None) -> Array:
    a = _matrices("matrix_rank", x)
    s = svd(a, compute_uv=False)
    return ops.sum(s > (s[..., :1] * _noise_level(a) if tol is None else Array(tol)[..., None]), -1)


def _vector_norm(x: Array, ord: Any, axis: Any) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"Invalid `ord` argument for vector norm: {ord!r}. Give a number.")
    return vector_norm(x, ord, axis)


def _matrix_norm(x: Array, ord: Any, rows: int, columns: int) -> Array:
    if ord not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(
            f"Invalid `ord` argument for matrix norm: {ord!r}. Give 'fro', 'nuc', or ±1, ±2 or ±inf."
        )
    if x.size == 0:
        return ops.sum(abs(x), (rows, columns), True)
    pick = ops.sum if ord == "nuc" else ops.max if ord > 0 else ops.min
    if ord in ("nuc", 2, -2):
        values = svd(ops.moveaxis(x, (rows, columns), (-2, -1)), compute_uv=False)
        return ops.expand_dims(pick(values, -1), (rows, columns))
    summed, picked = (rows, columns) if abs(ord) == 1 else (columns, rows)
    return pick(ops.sum(abs(x), summed, True), picked, True)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = as_float(x)
    x = ops.hypot(ops.real(x), ops.imag(x)) if x.dtype.kind == "c" and ord not in ("nuc", 2, -2) else x
    axes = (
        tuple(range(x.ndim)) if axis is None else tuple(axis) if isinstance(axis, tuple | list) else (axis,)
    )
    if ord is None or (ord == "fro" and len(axes) == 2):
        result = _vector_norm(widened(x), 2, axes)
    elif len(axes) == 1:
        result = _vector_norm(widened(x), ord, axes)
    elif len(axes) == 2:
        result = _matrix_norm(widened(x), ord, *axes)
    else:
        raise ValueError(
            f"Invalid `axis` argument for a norm with ord={ord!r}: {axes}. Name one axis or two."
        )
    return (result if keepdims else result.squeeze(axes)).astype(ops.real(x).dtype)
