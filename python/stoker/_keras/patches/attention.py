"""Keeps MultiHeadAttention on the engine's kernel under dropout, where Keras writes all the scores out."""

from collections.abc import Callable
from typing import Any

from keras.src.random.seed_generator import draw_seed

from stoker._core import Array, ops, parts


def _is_keras_own(layer: Any, *methods: str) -> bool:
    functions = (getattr(getattr(layer, name), "__func__", None) for name in methods)
    return all(getattr(function, "__module__", "").startswith("keras.") for function in functions)


def _has_plain_dropout(layer: Any) -> bool:
    from keras.src.layers import Dropout, Softmax

    dropout, softmax = layer._dropout_layer, layer._softmax
    return (
        (type(dropout), type(softmax)) == (Dropout, Softmax)
        and _is_keras_own(layer, "_masked_softmax")
        and _is_keras_own(dropout, "call")
        and _is_keras_own(softmax, "call")
        and tuple(layer._attention_axes) == (1,)
        and dropout.noise_shape is None
        and isinstance(dropout.rate, float)
        and 0 < dropout.rate < 1
    )


def with_fused_dropout(original: Callable[..., Any]) -> Callable[..., Any]:
    def compute(
        layer: Any,
        query: Any,
        key: Any,
        value: Any,
        attention_mask: Any = None,
        training: Any = None,
        return_attention_scores: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        is_causal = kwargs.get("use_causal_mask", False)
        mask = None if attention_mask is None else Array(attention_mask)
        is_plain = type(query) is Array and query.ndim == 4 and not args
        if return_attention_scores or not (is_plain and layer._dropout > 0 and _has_plain_dropout(layer)):
            rest = attention_mask, training, return_attention_scores, *args
            return original(layer, query, key, value, *rest, **kwargs)

        if mask is not None:
            mask = mask if mask.dtype == bool else mask > 0.5
            mask = mask[:, None] if mask.ndim == 3 else mask
        if mask is not None and is_causal:
            mask = mask & Array(layer._compute_causal_mask(query, value))
        if training is None:  # as the layer's Dropout would find it
            training = layer._get_call_context().get_value("training")
        scale, dropout = layer._inverse_sqrt_key_dim, layer._dropout_layer
        dropping = (dropout.rate, draw_seed(dropout.seed_generator)) if training else ()
        output = parts.attention(query, key, value, None, mask, scale, is_causal and mask is None, *dropping)
        if mask is not None:  # here Keras gives zeros for a query that sees no key
            sees = ops.any(mask, -1, True)
            output = ops.where(ops.swapaxes(sees.reshape((1, 1, 1, *sees.shape)[-4:]), 1, 2), output, 0)
        if _is_keras_own(layer, "call") and type(layer)._compute_attention is compute:
            return output, None
        # A subclass may read the scores. If it does not, the compiler drops them.
        mask = layer._compute_causal_mask(query, value) if is_causal and mask is None else mask
        return output, layer._masked_softmax(ops.einsum("bkhw,bqhw->bhqk", key, query * scale), mask)

    return compute
