"""How a model's inputs or outputs nest, as JSON in which each array is its place in the flat list."""

from collections.abc import Mapping, Sequence
from typing import Any

Nest = Any


def to_nest(places: Any) -> Nest:
    if isinstance(places, Mapping):
        return {"dict": [[key, to_nest(item)] for key, item in places.items()]}
    if isinstance(places, list | tuple):
        return {"list" if isinstance(places, list) else "tuple": list(map(to_nest, places))}
    if places is None or type(places) is int:
        return places
    raise NotImplementedError(
        f"export: a file cannot describe a {type(places).__name__}. Use arrays, in lists, tuples or dicts."
    )


def filled(nest: Nest, arrays: Sequence[Any]) -> Any:
    if not isinstance(nest, dict):
        return None if nest is None else arrays[nest]
    ((kind, items),) = nest.items()
    if kind == "dict":
        return {key: filled(item, arrays) for key, item in items}
    return (list if kind == "list" else tuple)(filled(item, arrays) for item in items)


def places_in(nest: Nest) -> list[int]:
    if not isinstance(nest, dict):
        return [] if nest is None else [nest]
    ((kind, items),) = nest.items()
    return sorted(place for item in items for place in places_in(item[1] if kind == "dict" else item))


def matched(nest: Nest, given: Any) -> dict[int, Any] | None:
    """What `given` has at each place, if it nests alike."""
    if not isinstance(nest, dict):
        return {} if nest is None else {nest: given}
    ((kind, items),) = nest.items()
    if kind == "dict" and isinstance(given, Mapping) and all(key in given for key, _ in items):
        parts = [matched(item, given[key]) for key, item in items]
    elif kind != "dict" and isinstance(given, list | tuple) and len(given) == len(items):
        parts = list(map(matched, items, given))
    else:
        return None
    return None if None in parts else {place: x for part in parts for place, x in (part or {}).items()}
