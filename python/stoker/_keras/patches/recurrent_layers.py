"""Keras' own recurrent cells, on the engine's fused recurrence. Any other cell runs as a scan."""

import warnings
from collections.abc import Callable
from typing import Any

from keras.src import activations, layers, tree

from stoker._arrays.warnings import PerformanceWarning
from stoker._core import Array, ops, parts

_CELLS = {
    layers.SimpleRNNCell: parts.Cell.SIMPLE,
    layers.GRUCell: parts.Cell.GRU,
    layers.LSTMCell: parts.Cell.LSTM,
}
# All that the fused kernels stand in for, as it was when Keras loaded.
_REPLACED = (
    "__call__", "call", "_compute_carry_and_output", "_compute_carry_and_output_fused", "get_dropout_mask",
    "get_recurrent_dropout_mask",
)  # fmt: skip
_METHODS = {
    kind: {name: getattr(kind, name) for name in _REPLACED if hasattr(kind, name)}
    for kind in (*_CELLS, layers.StackedRNNCells)
}
_ACTIVATIONS = {
    getattr(activations, name.lower()): kind for name, kind in parts.Activation.__members__.items()
}


def _overridden(cell: Any) -> list[str]:
    methods = next((methods for kind, methods in _METHODS.items() if isinstance(cell, kind)), {"call": None})
    return [
        name for name, own in methods.items() if getattr(getattr(cell, name), "__func__", False) is not own
    ]


def _functions(cell: Any) -> tuple[Any, Any]:
    return cell.activation, getattr(cell, "recurrent_activation", activations.sigmoid)


def _obstacle(cell: Any) -> str | None:
    """What keeps one of Keras' cells from the fused kernels."""
    if overridden := _overridden(cell):
        return f"a cell with its own {overridden[0]}"
    if getattr(cell, "quantization_mode", None) or cell._remat_mode:
        return "a quantized or rematerialized cell"
    if cell.dropout >= 1 or cell.recurrent_dropout >= 1:
        return "a dropout rate of 1"
    if not getattr(cell, "reset_after", True):
        return "reset_after=False"
    if cell.activity_regularizer is not None:
        return "an activity regularizer on its cell"
    known = list(_ACTIVATIONS)
    other = next((f for f in _functions(cell) if f not in known), None)
    return None if other is None else f"the activation {getattr(other, '__name__', other)}"


def _is_bare(stack: Any) -> bool:
    return not _overridden(stack) and stack.activity_regularizer is None


def _for_each_gate(masks: Any, gates: int) -> list[Array]:
    return list(masks) if isinstance(masks, list) else [masks] * gates


def _input_sums(cell: Any, kind: parts.Cell, x: Array, training: bool) -> Array:
    """All that the steps add to their recurrent products, from one large product."""
    kernel = Array(cell.kernel, x.dtype)
    bias = Array(cell.bias, x.dtype) if cell.use_bias else None
    masks = cell.get_dropout_mask(x[0]) if training and cell.dropout > 0 else None
    if kind is parts.Cell.GRU:
        # The reset gate scales the candidate's recurrent sum, so its input has a fourth of its own.
        cut = 2 * cell.units
        kernel = ops.concatenate(
            [kernel[:, :cut], ops.zeros((len(kernel), cell.units), x.dtype), kernel[:, cut:]], 1
        )
        if bias is not None:
            bias = ops.concatenate([bias[0, :cut] + bias[1, :cut], bias[1, cut:], bias[0, cut:]])
        if isinstance(masks, list):
            masks = [*masks, masks[-1]]
    if isinstance(masks, list):
        sums = ops.concatenate(
            [(x * m) @ k for m, k in zip(masks, ops.split(kernel, len(masks), 1), strict=True)], 2
        )
    else:
        sums = (x if masks is None else x * masks) @ kernel
    return sums if bias is None else sums + bias


def _run_cell(
    cell: Any, x: Array, state: Any, mask: Array | None, training: bool
) -> tuple[Array, list[Array]]:
    kind = next(kind for cell_type, kind in _CELLS.items() if isinstance(cell, cell_type))
    x, start = Array(x, cell.compute_dtype), tree.flatten(state)
    weights = Array(cell.recurrent_kernel, x.dtype)
    dropout = None
    # Keras' cells apply it only in their first implementation.
    if training and cell.recurrent_dropout > 0 and getattr(cell, "implementation", 1) == 1:
        masks = cell.get_recurrent_dropout_mask(start[0])
        dropout = ops.concatenate(_for_each_gate(masks, weights.shape[1] // cell.units), 1)
    activation, gate = (_ACTIVATIONS[function] for function in _functions(cell))
    sums = _input_sums(cell, kind, x, training)
    histories = parts.recurrence(kind, sums, weights, start, activation, gate, mask, dropout)
    return histories[0][1:], [history[-1] for history in histories]


def fused(stepwise: Callable[..., Any]) -> Callable[..., Any]:
    def inner_loop(layer: Any, sequences: Any, initial_state: Any, mask: Any, training: bool = False) -> Any:
        is_stack = isinstance(layer.cell, layers.StackedRNNCells) and _is_bare(layer.cell)
        cells = layer.cell.cells if is_stack else [layer.cell]
        are_keras_own = all(isinstance(c, tuple(_CELLS)) and "call" not in _overridden(c) for c in cells)
        if not are_keras_own or sequences.ndim != 3:
            return stepwise(layer, sequences, initial_state, mask, training)
        if obstacle := next(filter(None, map(_obstacle, cells)), None):
            warnings.warn(
                f"The layer {layer.name!r} has {obstacle}, so it runs as a general loop, which is several "
                "times slower than the fused one.",
                PerformanceWarning,
                stacklevel=2,
            )
            return stepwise(layer, sequences, initial_state, mask, training)

        def in_order(x: Any) -> Array:
            return ops.swapaxes(x, 0, 1)[:: -1 if layer.go_backwards else 1]

        x, states = in_order(sequences), []
        present = None if mask is None else in_order(tree.flatten(mask)[0]).reshape(*x.shape[:2], -1).any(-1)
        for cell, start in zip(cells, initial_state if is_stack else [initial_state], strict=True):
            x, last = _run_cell(cell, x, start, present, training)
            states.append(tree.pack_sequence_as(start, last) if is_stack else last)
        if present is not None and layer.zero_output_for_mask:
            x = ops.where(present[..., None], x, 0)
        return x[-1], ops.swapaxes(x, 0, 1), states if is_stack else states[0]

    return inner_loop


def without_cudnn(usual: Callable[..., Any]) -> Callable[..., Any]:
    return lambda layer, *args, **kwargs: layers.RNN.inner_loop(layer, *args, **kwargs)


def passing_masks_on(create: Callable[..., None]) -> Callable[..., None]:
    def init(layer: Any, /, *args: Any, **kwargs: Any) -> None:
        create(layer, *args, **kwargs)
        layer.supports_masking = True

    return init
