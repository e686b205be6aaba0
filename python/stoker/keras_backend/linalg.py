"""keras.ops.linalg. Factorisations go to NumPy's LAPACK through a host call."""

from typing import Any

import numpy as np

from stoker import _core
from stoker._core import Array, ops
from stoker.keras_backend._unsupported import refuse, unsupported

__getattr__ = unsupported


def qr(x: Any, mode: str = "reduced") -> tuple[Array, Array]:
    x = Array(x)
    if mode not in ("reduced", "complete") or x.ndim < 2:
        raise ValueError(
            f"qr: needs matrices and mode 'reduced' or 'complete', but got shape {x.shape} and {mode!r}"
        )
    *batch, rows, columns = x.shape
    inner = rows if mode == "complete" else min(rows, columns)
    results = [_core.Spec((*batch, rows, inner), x.dtype), _core.Spec((*batch, inner, columns), x.dtype)]

    def factorise(arrays: Any) -> Any:
        wide = arrays[0].astype(np.promote_types(arrays[0].dtype, "float32"))
        return list(np.linalg.qr(wide, "complete" if mode == "complete" else "reduced"))

    q, r = _core.host_call("qr", factorise, [x], results)
    return q, r


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = Array(x)
    is_vector = (x.ndim if axis is None else np.size(axis)) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        return ops.sqrt(ops.sum(ops.square(x * 1.0), axis, keepdims))
    if ord == 1 and is_vector:
        return ops.sum(ops.abs(x * 1.0), axis, keepdims)
    refuse(f"`norm` with ord={ord!r}")
