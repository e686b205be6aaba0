"""Which of the user's floats may narrow to Keras' default float type on their way into a model."""

from collections.abc import Mapping
from typing import Any

from keras.src import tree
from keras.src.backend.config import floatx

from stoker._arrays.cached import cached_property
from stoker._arrays.trees import flatten
from stoker._keras.feeding.source import Lanes

_BITS = {"float32": 32, "float64": 64}


def bits(dtype: Any) -> int:
    """0 for the types that nothing is narrowed to spare."""
    return _BITS.get(dtype, 0) if isinstance(dtype, str) else 0


class FloatTypes:
    """An array keeps its precision if a layer, loss or metric has as much, or if its Input holds integers."""

    def __init__(self, model: Any) -> None:
        self._model = model

    @cached_property
    def widest(self) -> str:
        model = self._model
        compiled = getattr(model, "_compile_metrics", None)
        parts = [
            *model._flatten_layers(),
            *model._metrics,
            *tree.flatten([getattr(model, "loss", None), getattr(compiled, "_user_metrics", None)]),
            *tree.flatten(getattr(compiled, "_user_weighted_metrics", None)),
        ]
        names = [getattr(part, "dtype", None) for part in parts]
        return str(max([floatx(), *names], key=bits))

    @cached_property
    def _inputs(self) -> Any:
        return getattr(getattr(self._model, "_functional", self._model), "_inputs_struct", None)

    @cached_property
    def _has_integer_inputs(self) -> bool:
        return any("int" in getattr(tensor, "dtype", "") for tensor in tree.flatten(self._inputs))

    def for_inputs(self, x: Any) -> list[str]:
        """For each array of `x`."""
        count = flatten(x)[1].num_leaves
        if not self._has_integer_inputs:
            return [self.widest] * count
        inputs = self._inputs
        if isinstance(x, Mapping):
            by_name = inputs if isinstance(inputs, Mapping) else {t.name: t for t in tree.flatten(inputs)}
            keys = [path[0] for path in flatten(x)[1].paths()]
            places = [(key, keys[:i].count(key)) for i, key in enumerate(keys)]
            tensors = [(tree.flatten(by_name.get(key))[i:] or [None])[0] for key, i in places]
        else:
            pairs = zip(tree.flatten(x), tree.flatten(inputs), strict=False)
            tensors = [tensor for given, tensor in pairs if given is not None]
        tensors += [None] * (count - len(tensors))
        return ["float64" if "int" in getattr(t, "dtype", "") else self.widest for t in tensors[:count]]

    def for_leaves(self, batch: Any, count: int) -> list[str]:
        """For each of the `count` arrays of a batch that is x, or a tuple that starts with x."""
        if not self._has_integer_inputs:
            return [self.widest] * count
        data = batch.data if isinstance(batch, Lanes) else batch
        of_data = self.for_inputs(data[0] if isinstance(data, tuple | list) else data)
        before = count - flatten(data)[1].num_leaves
        return ([self.widest] * before + of_data + [self.widest] * count)[:count]
