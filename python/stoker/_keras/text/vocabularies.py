"""A lookup layer's vocabulary, as arrays that the engine searches."""

import weakref
from typing import Any

import numpy as np

from stoker import _core
from stoker._core import Array, ops, parts

# Ids that span no more than this, or four times their number, index a table. Others are searched for.
_WIDEST_TABLE = 1 << 16


class Vocabulary:
    def __init__(self, keys: np.ndarray, values: np.ndarray) -> None:
        order = np.argsort(keys)
        keys, self.values = keys[order], values[order]
        self._arrays: dict[tuple[str, str], Array] = {}
        self._lowest, self._highest = (int(keys[0]), int(keys[-1])) if len(keys) else (0, 0)
        self._keys, self._places = keys, None
        if (span := self._highest - self._lowest) <= max(_WIDEST_TABLE, 4 * len(keys)):
            self._places = np.full(span + 1, -1, np.int32)
            self._places[keys - self._lowest] = np.arange(len(keys))

    def _array(self, name: str) -> Array:
        if (key := (name, _core.current_device())) not in self._arrays:
            self._arrays[key] = Array(getattr(self, name))
        return self._arrays[key]

    def places(self, ids: Array) -> Array:
        """Of each id in `values`, or -1."""
        nearest = ops.clip(ids, Array(self._lowest, "int64"), Array(self._highest, "int64"))
        if self._places is not None:
            found = ops.take(self._array("_places"), nearest - Array(self._lowest, "int64"))
            return ops.where(nearest == ids, found, -1)
        found = parts.searchsorted(self._array("_keys"), nearest, False)
        return ops.where(ops.take(self._array("_keys"), found) == ids, found, -1)

    def look_up(self, ids: Array, default: Any) -> Array:
        missing = ops.broadcast_to(Array(default, "int64"), ids.shape)
        if not len(self.values):
            return missing
        places = self.places(ids)
        return ops.where(places < 0, missing, ops.take(self._array("values"), ops.maximum(places, 0)))


_by_table: weakref.WeakKeyDictionary[Any, Vocabulary] = weakref.WeakKeyDictionary()


def vocabulary_of(layer: Any) -> Vocabulary:
    """Keras makes a new table for each new vocabulary."""
    table = layer.lookup_table
    if table not in _by_table:
        pair = map(np.asarray, table.export()) if table.size() else [np.zeros(0, np.int64)] * 2
        _by_table[table] = Vocabulary(*pair)
    return _by_table[table]
