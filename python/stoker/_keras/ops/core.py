"""Variables, conversions and shape inference."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from keras.src.backend.common import KerasVariable, standardize_dtype
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.backend.common.stateless_scope import StatelessScope
from keras.src.backend.common.symbolic_scope import SymbolicScope
from keras.src.utils.module_utils import tensorflow as tf

from stoker import _core
from stoker._arrays.assumptions import ReportsEdits
from stoker._arrays.devices import device
from stoker._arrays.exchange import add_protocols
from stoker._arrays.methods import forward_methods
from stoker._arrays.trees import flatten
from stoker._core import Array, ops
from stoker._keras.ops.arguments import is_sparse, refuse_sparse
from stoker._keras.ops.control_flow import cond as cond
from stoker._keras.ops.control_flow import fori_loop as fori_loop
from stoker._keras.ops.control_flow import map as map
from stoker._keras.ops.control_flow import scan as scan
from stoker._keras.ops.control_flow import switch as switch
from stoker._keras.ops.control_flow import while_loop as while_loop
from stoker._keras.ops.transforms import associative_scan as associative_scan
from stoker._keras.ops.transforms import custom_gradient as custom_gradient
from stoker._keras.ops.transforms import grad as grad
from stoker._keras.ops.transforms import remat as remat
from stoker._keras.ops.transforms import vectorized_map as vectorized_map

device_scope = device
stop_gradient = ops.stop_gradient

# Collects, by id, the variables that a step assigns as it is traced.
assigned_variables: ContextVar[dict[int, "Variable"] | None] = ContextVar("assigned_variables", default=None)


class Variable(ReportsEdits, KerasVariable):
    __array_priority__ = Array.__array_priority__
    # The engine's variable. None while Keras defers the initialisation.
    cell: _core.Variable | None = None
    # Counts the variables that have been made, frozen or thawed: no model's lists change otherwise.
    changes = 0

    @property
    def _trainable(self) -> bool:
        return self._is_trainable

    @_trainable.setter
    def _trainable(self, value: bool) -> None:
        self._is_trainable = value
        Variable.changes += 1

    @property
    def _value(self) -> Array | None:
        return None if self.cell is None else self.cell.read()

    @_value.setter
    def _value(self, value: Array | None) -> None:
        self.cell = None if value is None else _core.Variable(value)

    def _initialize(self, value: Array) -> None:
        self._value = convert_to_tensor(value, self._dtype)

    def _initialize_with_initializer(self, initializer: Callable[..., Any]) -> None:
        # Once, even inside a trace, and on the host, so that every device starts from the same weights.
        self._value = _core.compute_constant(
            lambda: Array(initializer(self._shape, dtype=self._dtype), self._dtype)
        )

    def _direct_assign(self, value: Array) -> None:
        if (assigned := assigned_variables.get()) is not None:
            assigned[id(self)] = self
        if self.cell is None:
            self._value = value
        else:
            self.cell.assign(value)

    def _convert_to_tensor(self, value: Any, dtype: Any = None) -> Array:
        return convert_to_tensor(value, dtype)

    def __stoker_array__(self) -> Array:
        return convert_to_tensor(self.value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.value, dtype, copy=copy)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # The engine's variable is stored as its value.
        state = {name: value for name, value in vars(self).items() if name not in ("cell", "_loan")}
        return object.__new__, (type(self),), (state, {"_value": self._value})


forward_methods(Variable)
add_protocols(Variable, lambda v: _core.share(v.cell), lambda v: v.cell.device if v.cell else "cpu")


def convert_to_tensor(
    x: Any, dtype: Any = None, sparse: bool | None = None, ragged: bool | None = None
) -> Array:
    """Dense even if `sparse` is asked for, as it is for an Input that was declared so."""
    if ragged:
        refuse_sparse()
    if dtype is not None:
        dtype = standardize_dtype(dtype)
    # The same object, so that its mask and its logits go with it.
    if type(x) is Array and (dtype is None or x.dtype == dtype):
        return x
    return Array(x.toarray() if is_sparse(x) else x, dtype)


def cast(x: Any, dtype: Any) -> Array:
    return convert_to_tensor(x, standardize_dtype(dtype))


def convert_to_numpy(x: Any) -> np.ndarray:
    return np.asarray(x)


def is_tensor(x: Any) -> bool:
    return isinstance(x, Array)


def shape(x: Any) -> tuple[int, ...]:
    return tuple(x.shape if hasattr(x, "shape") else Array(x).shape)


def _traced_result(function: Callable[[Any], Any], tree: Any, unknown_extent: int) -> Any:
    """`function(tree)`, with a traced array for each symbolic tensor."""
    leaves, structure = flatten(tree)

    def shape_of(leaf: Any) -> list[int]:
        return [unknown_extent if extent is None else extent for extent in leaf.shape]

    # Strings are made up, as a number, which most functions of strings can read.
    leaves = [
        tf.constant("0", shape=shape_of(x)) if isinstance(x, KerasTensor) and x.dtype == "string" else x
        for x in leaves
    ]
    specs = [_core.Spec(shape_of(leaf), leaf.dtype) for leaf in leaves if isinstance(leaf, KerasTensor)]
    results = []

    def call(arrays: Any) -> None:
        traced = iter(arrays)
        given = [next(traced) if isinstance(leaf, KerasTensor) else leaf for leaf in leaves]
        results.append(function(structure.unflatten(given)))

    with StatelessScope(), SymbolicScope():
        try:
            _core.trace_shapes(call, specs)
        except _core.TraceError:
            # It looks at values, so it gets some.
            call([ops.ones(spec.shape, spec.dtype) for spec in specs])
    return results[0]


def _is_tensorflows(x: Any) -> bool:
    return "tensorflow" in sys.modules and isinstance(x, tf.Tensor | tf.RaggedTensor)


def compute_output_spec(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Traces `fn` with two sizes for the unknown dimensions. Those that then differ are unknown too."""
    call = (args, kwargs)
    has_unknown = any(isinstance(leaf, KerasTensor) and None in leaf.shape for leaf in flatten(call)[0])
    results = [
        flatten(_traced_result(lambda given: fn(*given[0], **given[1]), call, extent))
        for extent in ((97, 101) if has_unknown else (97,))
    ]

    def symbolic(first: Any, second: Any) -> Any:
        if not (isinstance(first, Array | Variable) or _is_tensorflows(first)):
            return first
        extents = [a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)]
        return KerasTensor(extents, standardize_dtype(first.dtype))

    (firsts, structure), (seconds, _) = results[0], results[-1]
    return structure.unflatten([symbolic(a, b) for a, b in zip(firsts, seconds, strict=True)])


def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[Array]:
    return ops.unstack(x, axis)


def _fitting(updates: Any, inputs: Any) -> Any:
    """Python's integers are checked against the dtype, where a cast would wrap them."""
    return Array(updates, Array(inputs).dtype) if isinstance(updates, int | list | tuple) else updates


def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Array:
    return ops.scatter_update(inputs, indices, _fitting(updates, inputs), reduction)


def scatter(indices: Any, values: Any, shape: Any) -> Array:
    return ops.scatter_update(ops.zeros(shape, Array(values).dtype), indices, values, "add")


def slice(inputs: Any, start_indices: Any, shape: Any) -> Array:
    x = Array(inputs)
    extents = [
        x.shape[axis] - int(start_indices[axis]) if size == -1 else size for axis, size in enumerate(shape)
    ]
    return ops.dynamic_slice(x, start_indices, extents)


def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Array:
    return ops.dynamic_update(inputs, start_indices, _fitting(updates, inputs))
