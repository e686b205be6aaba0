"""Products, norms and factorisations."""

import math
from typing import Any

from stoker._core import Array, ops
from stoker._keras.ops import linalg
from stoker._keras.ops.norms import root
from stoker._tensorflow.ops.arguments import TensorLike, axes, floats, integers, same_dtype, tensor
from stoker._tensorflow.ops.elementwise import absolute, maximum, minimum


def matrix_transpose(x: TensorLike, conjugate: bool = False) -> Array:
    return ops.swapaxes(ops.conjugate(tensor(x)) if conjugate else tensor(x), -1, -2)


def _turned(x: Array, transposes: bool, is_adjoint: bool) -> Array:
    return matrix_transpose(x, is_adjoint) if transposes or is_adjoint else x


def matmul(
    a: TensorLike,
    b: TensorLike,
    transpose_a: bool,
    transpose_b: bool,
    adjoint_a: bool,
    adjoint_b: bool,
    a_is_sparse: bool,
    b_is_sparse: bool,
) -> Array:
    a, b = same_dtype(a, b)
    if min(a.ndim, b.ndim) < 2:
        raise ValueError(f"matmul: needs matrices, but got {a.shape} and {b.shape}. Use tf.linalg.matvec.")
    return _turned(a, transpose_a, adjoint_a) @ _turned(b, transpose_b, adjoint_b)


def matvec(a: TensorLike, b: TensorLike, transposes: bool, is_adjoint: bool) -> Array:
    a, b = same_dtype(a, b)
    return (_turned(a, transposes, is_adjoint) @ b[..., None])[..., 0]


def tensordot(a: TensorLike, b: TensorLike, over: Any) -> Array:
    is_count = not isinstance(over, list | tuple) and tensor(over).ndim == 0
    a, b = same_dtype(a, b)
    return ops.tensordot(a, b, int(over) if is_count else [integers(side) for side in over])


def norm(x: TensorLike, order: Any, axis: Any, keepdims: Any) -> Array:
    x, over = floats(x), axes(axis)
    is_matrix = over is not None and len(over) == 2
    if order == "euclidean" or (order == "fro" if is_matrix else order == 2):
        return root(ops.sum(ops.square(absolute(x)), over, bool(keepdims))).astype(x.dtype)
    if is_matrix:
        return linalg.norm(x, order, over, bool(keepdims))
    if isinstance(order, str) or order <= 0:
        raise ValueError(f"norm: ord is {order!r}, but must be 'euclidean' or a positive number.")
    if order == math.inf:
        return ops.max(absolute(x), over, bool(keepdims))
    return ops.sum(absolute(x) ** order, over, bool(keepdims)) ** (1 / float(order))


def normalize(x: TensorLike, order: Any, axis: Any) -> tuple[Array, Array]:
    size = norm(x, order, axis, True)
    return tensor(x) / size, size


def l2_normalize(x: TensorLike, axis: Any, epsilon: Any, dim: Any = None) -> Array:
    x = floats(x)
    return x * ops.rsqrt(maximum(ops.sum(ops.square(x), axes(axis if dim is None else dim), True), epsilon))


def clip_by_norm(x: TensorLike, limit: TensorLike, over: Any) -> Array:
    x, limit = same_dtype(x, limit)
    return x * limit / maximum(root(ops.sum(ops.square(x), axes(over), True)), limit)


def global_norm(tensors: Any) -> Array:
    return ops.sqrt(sum(ops.sum(ops.square(tensor(x))) for x in tensors if x is not None))


def clip_by_global_norm(tensors: Any, limit: TensorLike, size: Any) -> tuple[list[Array | None], Array]:
    size, limit = same_dtype(global_norm(tensors) if size is None else size, limit)
    scale = limit * minimum(1 / size, 1 / limit) + (size - size)  # NaN if the norm is not finite
    return [x if x is None else tensor(x) * scale.astype(tensor(x).dtype) for x in tensors], size


def _offsets(rows: int, columns: int) -> Array:
    """Which diagonal each element is on."""
    return ops.arange(columns) - ops.arange(rows)[:, None]


def band_part(x: TensorLike, below: Any, above: Any) -> Array:
    x, below, above = tensor(x), tensor(below), tensor(above)
    offsets = _offsets(*x.shape[-2:])
    is_kept = ((below < 0) | (-offsets <= below)) & ((above < 0) | (offsets <= above))
    return ops.where(is_kept, x, ops.zeros((), x.dtype))


def _one_diagonal(k: Any) -> int:
    if len(set(offsets := integers(k))) > 1:
        raise NotImplementedError("Stoker takes one diagonal at a time. Give `k` as a number.")
    return offsets[0]


def set_diag(x: TensorLike, diagonal: TensorLike, k: Any) -> Array:
    (x, diagonal), k = same_dtype(x, diagonal), _one_diagonal(k)
    rows, columns = x.shape[-2:]
    before = max(k, 0)
    widths = [(0, 0)] * (diagonal.ndim - 1) + [(before, columns - before - diagonal.shape[-1])]
    return ops.where(_offsets(rows, columns) == k, ops.pad(diagonal, widths)[..., None, :], x)


def diag(diagonal: TensorLike, k: Any, rows: Any, columns: Any, padding: Any) -> Array:
    diagonal, k, rows, columns = tensor(diagonal), _one_diagonal(k), int(rows), int(columns)
    length = diagonal.shape[-1]
    if rows < 0 and columns < 0:
        rows = columns = length + abs(k)
    shape = (length - min(k, 0) if rows < 0 else rows, length + max(k, 0) if columns < 0 else columns)
    return set_diag(
        ops.broadcast_to(tensor(padding, diagonal.dtype), (*diagonal.shape[:-1], *shape)), diagonal, k
    )


def diag_part(x: TensorLike, k: Any = 0) -> Array:
    return ops.diagonal(tensor(x), _one_diagonal(k), -2, -1)


def tensor_diag(diagonal: TensorLike) -> Array:
    x = tensor(diagonal)
    return diag(x.flatten(), 0, -1, -1, 0).reshape(*x.shape, *x.shape)


def tensor_diag_part(x: TensorLike) -> Array:
    x = tensor(x)
    half = x.shape[: x.ndim // 2]
    return diag_part(x.reshape(math.prod(half), math.prod(half))).reshape(half)


def inv(x: TensorLike, is_adjoint: bool) -> Array:
    return linalg.inv(_turned(floats(x), False, is_adjoint))


def solve(a: TensorLike, b: TensorLike, is_adjoint: bool) -> Array:
    a, b = same_dtype(a, b)
    return linalg.solve(_turned(a, False, is_adjoint), b)


def triangular_solve(a: TensorLike, b: TensorLike, is_lower: bool, is_adjoint: bool) -> Array:
    return solve((ops.tril if is_lower else ops.triu)(tensor(a)), b, is_adjoint)


def cholesky_solve(factor: Any, b: TensorLike) -> Array:
    return triangular_solve(factor, triangular_solve(factor, b, True, False), True, True)


def _from_lower_half(value: TensorLike) -> Array:
    """TensorFlow reads only that half of a symmetric matrix."""
    x = floats(value)
    return ops.tril(x) + matrix_transpose(ops.tril(x, -1), True)


def cholesky(x: TensorLike) -> Array:
    x = floats(x)  # both halves share its gradient all the same
    return linalg.cholesky(x + ops.stop_gradient(_from_lower_half(x) - x))


def eigh(x: TensorLike) -> tuple[Array, Array]:
    return linalg.eigh(_from_lower_half(x))


def svd(x: TensorLike, is_full: bool, has_vectors: bool) -> Any:
    if not has_vectors:
        return linalg.svd(floats(x), compute_uv=False)
    u, s, vh = linalg.svd(floats(x), is_full)
    return s, u, matrix_transpose(vh, True)
