"""Lets an older Keras open a newer one's files, which list each new option even where it is not used."""

from collections.abc import Callable
from typing import Any

from stoker._keras.compat import versions

# The version that brought them, the classes, and the values that mean what older versions did.
_OPTIONS: list[tuple[versions.Version, str, dict[str, Any]]] = [
    ((3, 14), "BatchNormalization", {"renorm": False, "renorm_clipping": None, "renorm_momentum": 0.99}),
    ((3, 14), "GroupQueryAttention GroupedQueryAttention MultiHeadAttention", {"use_gate": False}),
    ((3, 14), "IntegerLookup StringLookup", {"oov_method": "floormod", "salt": None}),
    ((3, 14), "SparseCategoricalCrossentropy", {"ignore_class": None}),
    (
        (3, 15),
        "GlorotNormal GlorotUniform HeNormal HeUniform LecunNormal LecunUniform VarianceScaling",
        {"input_axes": None, "output_axes": None},
    ),
    ((3, 15), "GroupQueryAttention GroupedQueryAttention MultiHeadAttention", {"sliding_window": None}),
    ((3, 16), "SparseCategoricalCrossentropy", {"label_smoothing": 0.0}),
    ((3, 16), "TopK", {"is_stable": True}),
]


def leaving_out_unused(deserialize: Callable[..., Any]) -> Callable[..., Any]:
    unused: dict[str, list[tuple[str, Any]]] = {}
    for version, classes, defaults in _OPTIONS:
        for name in classes.split() if versions.installed() < version else ():
            unused.setdefault(name, []).extend(defaults.items())

    def deserialize_older(config: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(config, dict) and str(config.get("module")).startswith("keras."):
            defaults, options = unused.get(str(config.get("class_name"))), config.get("config")
            if defaults and isinstance(options, dict):
                config = {**config, "config": dict(item for item in options.items() if item not in defaults)}
        return deserialize(config, *args, **kwargs)

    return deserialize_older
