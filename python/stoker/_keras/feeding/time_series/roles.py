"""sk.data.Future and sk.data.Static, and the parts that a nest of the user's arrays consists of."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from stoker._keras.feeding.frames import is_frame

# A list of arrays with nothing else to go by is several parts if it is no longer than this.
_MOST_LIKELY_PARTS = 8


@dataclass(frozen=True, eq=False)
class Future:
    """Marks an input of `Windows` that is known ahead, such as a holiday or a planned offer.

    The model gets it at the rows of the window's targets, not at the window's own rows.

    Args:
        values: An array, data frame or series, with a row for each row of the series.

    Returns:
        A part to put in the `x` of `Windows`.

    Example:
        >>> days = np.arange(10)
        >>> x = {"past": days, "ahead": sk.data.Future(days)}
        >>> (batch,) = sk.data.Windows(x, length=3, horizon=1, target_steps=2)[0]
        >>> batch["past"][0], batch["ahead"][0]
        (array([0, 1, 2]), array([3, 4]))
    """

    values: Any


@dataclass(frozen=True, eq=False)
class Static:
    """Marks an input of `Windows` that never changes within a group, such as a shop's number or area.

    The model gets one row of it for each window. `Windows` raises a `ValueError` if it does change.

    Args:
        values: An array, data frame or series, with a row for each row of the series.

    Returns:
        A part to put in the `x` of `Windows`.

    Example:
        >>> shop = np.array([7, 7, 7, 9, 9, 9])
        >>> x = {"past": np.ones((6, 1)), "shop": sk.data.Static(shop)}
        >>> sk.data.Windows(x, length=2, groups=shop)[0][0]["shop"]
        array([7, 7, 9, 9])
    """

    values: Any


def _is_part(item: Any) -> bool:
    """Whether it cannot be a row."""
    return isinstance(item, Future | Static | Mapping) or is_frame(item)


def _is_array(item: Any) -> bool:
    return hasattr(item, "__array__") and len(getattr(item, "shape", (0,))) > 0


def holds_parts(items: Any, rows: int | None, length: int) -> bool:
    """Whether a list is several parts, or the rows of one. `rows` is their number, if that is known."""
    if not items or not (_is_array(items[0]) or any(map(_is_part, items[:_MOST_LIKELY_PARTS]))):
        return False
    if rows is not None:
        return len(items) != rows or any(map(_is_part, items[:_MOST_LIKELY_PARTS]))
    is_few = len(items) <= _MOST_LIKELY_PARTS or len(items) < length
    return is_few and (any(map(_is_part, items)) or len(items[0]) > len(items))


def map_parts(make: Callable[[Any, str], Any], nest: Any, name: str, is_nest: Callable[[Any], bool]) -> Any:
    """`make` gets each part and its name. `is_nest` says whether a list holds parts."""
    if isinstance(nest, Mapping):
        # Keras takes an OrderedDict's arrays in their order, and any other's by their sorted keys.
        kind = OrderedDict if isinstance(nest, OrderedDict) else dict
        return kind((key, map_parts(make, item, f"{name}[{key!r}]", is_nest)) for key, item in nest.items())
    if isinstance(nest, list | tuple) and is_nest(nest):
        items = [map_parts(make, item, f"{name}[{i}]", is_nest) for i, item in enumerate(nest)]
        return (
            type(nest)(*items)
            if hasattr(nest, "_fields")
            else items
            if isinstance(nest, list)
            else tuple(items)
        )
    return make(nest, name)
