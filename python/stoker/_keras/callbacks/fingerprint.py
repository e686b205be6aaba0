"""Describes a run of fit, so that a checkpoint can tell it from another.

A fingerprint maps the name of each setting to a short text. It is the same in a new process: names that Keras
makes up, seeds, addresses and the values of weights are left out. Its cost does not grow with the data.
"""

import contextlib
import functools
import hashlib
import inspect
import itertools
import math
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from keras.src.backend.common import KerasVariable
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.dtype_policies.dtype_policy import DTypePolicy
from keras.src.optimizers.base_optimizer import BaseOptimizer

from stoker._arrays.assumptions.source_code import functions_in, is_users_class, is_users_file, names_in
from stoker._core import Array
from stoker._keras.compat.differences import SERIES, VARIES_IN_FINGERPRINTS
from stoker._keras.feeding.sampling import sampled_rows
from stoker._keras.training.bookkeeping import BOOKKEEPING

Fingerprint = dict[str, str]

RATE = "learning_rate"

_PLAIN = (bool, int, float, complex, str, bytes, type(None), slice, range, np.dtype)
_MOST_ITEMS, _DEEPEST = 64, 12
# Bytecode is comparable only within one version of Python.
_CODE = f"code for Python {sys.version_info.major}.{sys.version_info.minor}"
# Those that fit calls.
_METHODS = """
    build call __call__ train_step test_step compute_loss update_state result update_step __getitem__ __len__
    __iter__ on_epoch_begin on_epoch_end
"""
# What a library's object keeps under another name than its constructor's argument, or holds its data in.
_KEPT_AS = """
    dtype_policy fn_kwargs input_mean input_variance input_dataset input_datasets tensors filenames sampler
    samples data targets
"""
_OF_MODELS = "compiled compiled_metrics optimizer loss layers inputs outputs output_names"
_NO_SETTINGS = (
    "built workers num_workers use_multiprocessing max_queue_size prefetch_factor pin_memory verbose"
)
_IGNORED = BOOKKEEPING.union(_NO_SETTINGS.split()) - {"kernel_initializer", "bias_initializer"}


def _digest(content: bytes) -> str:
    return "#" + hashlib.sha256(content).hexdigest()[:16]


def _short(text: str) -> str:
    return text if len(text) <= 60 else _digest(text.encode(errors="replace"))


def _is_setting(name: str) -> bool:
    """A rerun may have other seeds, and more epochs."""
    return name not in _IGNORED and not any(word in name.lower() for word in ("seed", "epoch"))


def _arguments_of(cls: type) -> tuple[str, ...]:
    """The names that its constructors take."""
    codes = [
        getattr(inspect.unwrap(vars(base).get("__init__", len)), "__code__", None) for base in cls.__mro__
    ]
    names = [name for c in codes if c for name in c.co_varnames[1 : c.co_argcount + c.co_kwonlyargcount]]
    return tuple(dict.fromkeys([*names, *_KEPT_AS.split()]))


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _code_digest(code: types.CodeType) -> str:
    def constants(part: types.CodeType) -> list[Any]:
        plain = (c for c in part.co_consts if not isinstance(c, types.CodeType))
        return [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in plain]

    return _digest(repr([(c.co_code, c.co_names, constants(c)) for c in _codes_in(code)]).encode())


def _elements_digest(array: Any) -> str:
    """Whatever their order, since data sets shuffle their arrays in place."""
    shape = tuple(map(int, array.shape))
    if shape and shape[0]:
        array = array[:: -(-shape[0] // len(sampled_rows(shape[0], math.prod(shape[1:]))))]
    values = np.asarray(array).ravel()
    if values.dtype.kind in "OSU":
        texts = sorted(repr(value) for value in values.tolist() if isinstance(value, _PLAIN))
        return f"{shape} {_digest(repr(texts).encode())}"
    return f"{shape} {_digest(np.sort(values).tobytes())}"


def _items_digest(items: Any) -> str:
    """Of a long list or dict, whatever its order. An item that is a list or an array counts by its start."""

    def start(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [start(part) for part in item[:4]]
        if isinstance(item, np.ndarray):
            return item.shape, item.flat[:4].tolist()
        return str(item) if isinstance(item, (*_PLAIN, np.generic, os.PathLike)) else None

    rows = sampled_rows(len(items), 1).tolist()
    picked = (
        itertools.islice(items.items(), len(rows)) if isinstance(items, Mapping) else (items[i] for i in rows)
    )
    return _digest(repr(sorted(repr(start(item)) for item in picked)).encode())


def restores_itself(layer: Any) -> bool:
    """Whether it is a layer that works values out when its weights are loaded."""
    code = getattr(getattr(layer, "load_own_variables", None), "__code__", None)
    return code is not None and is_users_file(code.co_filename)


class _Walk:
    def __init__(self, model: Any) -> None:
        layers = {id(layer): layer for layer in model._flatten_layers()}
        graph = [op for layer in layers.values() for op in getattr(layer, "_operations", ())]
        operations = {id(op): op for op in graph if id(op) not in layers}
        self.found: Fingerprint = {
            "Keras": SERIES,
            "the number of layers": str(len(layers) - 1),
            "the number of operations": str(len(operations)),
        }
        self._parts = [*layers.values(), *operations.values()]
        self._labels = {key: f"layer {number}" for number, key in enumerate(layers)}
        self._labels |= {key: f"operation {number}" for number, key in enumerate(operations)}
        self._labels[id(model)] = "model"
        self._names = {part.name: self._labels[id(part)] for part in self._parts}
        self._mentioned: set[str] = set()  # the attributes that the user's code names
        self._seen: dict[int, Any] = {}  # holds them, so that no id is used again

    def add_layers(self) -> None:
        for part in self._parts:
            label = self._labels[id(part)]
            self._add_object(label, part, 0)
            if hasattr(part, "get_vocabulary"):
                self.found[f"{label}.vocabulary"] = _short(repr(list(map(str, part.get_vocabulary()))))
            nodes = [node for level in getattr(part, "_nodes_by_depth", {}).values() for node in level]
            for number, node in enumerate(nodes):
                self.add(
                    f"{label}.calls[{number}]", (node.operation, node.arguments.args, node.arguments.kwargs)
                )

    def add(self, path: str, value: Any, depth: int = 0) -> None:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, _PLAIN):
            self.found[path] = _short(repr(value))
        elif id(value) in self._labels:
            self.found[path] = self._labels[id(value)]
        elif isinstance(value, KerasTensor):
            maker, _, output = getattr(value, "_keras_history", (None, 0, 0))
            self.found[path] = f"output {output} of {self._labels.get(id(maker))}"
        elif isinstance(value, KerasVariable):
            self.found[path] = f"{value.dtype} {tuple(value.shape)}"
        elif isinstance(value, type | types.ModuleType):
            self.found[path] = value.__name__
        elif hasattr(type(value), "__array__") and hasattr(value, "shape"):
            self._add_array(path, value)
        elif depth > _DEEPEST:
            return
        elif isinstance(value, Mapping | list | tuple | set | frozenset):
            self._add_items(path, value, depth + 1)
        elif isinstance(value, functools.partial):
            self.add(path, (value.func, value.args, value.keywords), depth)
        elif isinstance(value, types.MethodType):
            self.add(path, (value.__func__, value.__self__), depth)
        elif isinstance(value, types.FunctionType):
            self._add_function(path, value, depth + 1)
        elif isinstance(value, types.GeneratorType):
            self._add_generator(path, value, depth + 1)
        else:
            self._add_object(path, value, depth + 1)

    def _is_new(self, value: Any) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value
        return is_new

    def _add_array(self, path: str, array: Any) -> None:
        if isinstance(array, Array) and array.is_traced:
            return
        try:
            self.found[path] = _elements_digest(array)
        except (TypeError, ValueError, RuntimeError):  # another library's, which NumPy cannot read
            self.found[path] = type(array).__name__

    def _add_items(self, path: str, items: Any, depth: int) -> None:
        self.found[path] = f"{len(items)} items"
        if isinstance(items, set | frozenset):
            return
        if len(items) > _MOST_ITEMS:
            self.found[path] += " " + _items_digest(items)
        elif isinstance(items, Mapping):
            # Losses may go by the names of the outputs, and Keras numbers those as it makes them.
            keys = (key for key in items if isinstance(key, (*_PLAIN, np.generic)))
            by_key = {self._names.get(str(key), str(key)): items[key] for key in keys}
            self.found[path] = _short(repr(sorted(by_key)))
            for key in sorted(filter(_is_setting, by_key)):
                self.add(f"{path}[{key}]", by_key[key], depth)
        else:
            for number, item in enumerate(items):
                self.add(f"{path}[{number}]", item, depth)

    def _add_code(self, path: str, code: types.CodeType, names: Mapping[str, Any], depth: int) -> None:
        """With the values that it reads, by their `names`."""
        if is_users_file(code.co_filename):
            self.found[f"{path}: {_CODE}"] = _code_digest(code)
            self._mentioned |= names_in(code).attributes
        for name in sorted(filter(_is_setting, names)):
            self.add(f"{path}: {name}", names[name], depth)

    def _add_function(self, path: str, function: Any, depth: int) -> None:
        function = inspect.unwrap(function)
        self.found[path] = getattr(function, "__name__", type(function).__name__)
        code = getattr(function, "__code__", None)
        if code is None or not is_users_file(code.co_filename) or not self._is_new(function):
            return
        names = _globals_of(code, function.__globals__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not yet assigned
                names[name] = cell.cell_contents
        defaults = zip(
            code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False
        )
        self._add_code(path, code, {**names, **dict(defaults), **(function.__kwdefaults__ or {})}, depth)

    def _add_generator(self, path: str, generator: Any, depth: int) -> None:
        self.found[path] = "a generator"
        if (frame := generator.gi_frame) is not None:
            code = frame.f_code
            given = (*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], *code.co_freevars)
            own = {name: value for name, value in frame.f_locals.items() if name in given}
            self._add_code(path, code, {**_globals_of(code, frame.f_globals), **own}, depth)

    def _add_object(self, path: str, value: Any, depth: int) -> None:
        cls = type(value)
        self.found[path] = value.name if isinstance(value, DTypePolicy) else cls.__name__
        if isinstance(value, DTypePolicy) or not self._is_new(value):
            return
        is_users = is_users_class(cls) or cls.__name__.endswith("Namespace")
        members = {
            name: member
            for base in cls.__mro__[::-1]
            if is_users_class(base)
            for name, member in vars(base).items()
        }
        self._add_methods(path, members, depth)
        own = getattr(value, "__dict__", {})
        settings = {}
        # The user's options may say anything, such as where to log, so only those that are read count.
        if not cls.__name__.endswith("Namespace") and not all(map(is_users_class, cls.__mro__[:-1])):
            keys = ((name, name if name in own else f"_{name}") for name in _arguments_of(cls))
            settings = {name: own[key] for name, key in keys if key in own}
        if is_users and not restores_itself(value):
            constants = {name: member for name, member in members.items() if not hasattr(member, "__get__")}
            settings |= {
                name: x for name, x in sorted({**constants, **own}.items()) if name in self._mentioned
            }
        for name, setting in settings.items():
            if (
                not _is_setting(name)
                or name.startswith("__")
                or (hasattr(cls, "fit") and name in _OF_MODELS.split())
            ):
                continue
            if isinstance(value, BaseOptimizer) and name == RATE and isinstance(setting, KerasVariable):
                self.found[f"{path}.{name}"] = str(setting.numpy())
            elif not (isinstance(setting, Array) and hasattr(value, "finalize_state")):  # as from its weights
                self.add(f"{path}.{name}", setting, depth)

    def _add_methods(self, path: str, members: dict[str, Any], depth: int) -> None:
        """Those that fit calls, and those that they call."""
        names = _METHODS.split()
        for name in names:
            for function in functions_in(members.get(name))[-1:]:
                self._add_function(f"{path}.{name}", function, depth)
                names += sorted(names_in(function.__code__).attributes - set(names))


def _globals_of(code: types.CodeType, module: Mapping[str, Any]) -> dict[str, Any]:
    names = names_in(code).globals if is_users_file(code.co_filename) else ()
    return {name: module[name] for name in names if name in module}


def fingerprint(model: Any, data: Mapping[str, Any]) -> Fingerprint:
    """`data` has, by name, what fit was given to train and validate on."""
    walk = _Walk(model)
    walk.add_layers()
    walk.add("optimizer", getattr(model, "optimizer", None))
    compiled = getattr(getattr(model, "_compile_config", None), "config", {})
    for name in ("loss", "loss_weights", "metrics", "weighted_metrics"):
        walk.add(name, compiled.get(name))
    for name, value in data.items():
        walk.add(name, value)
    return walk.found


def difference(saved: Fingerprint, now: Fingerprint) -> str | None:
    """The first, in words. Only what both have counts, since a new Keras brings new settings."""
    is_other_keras = saved.get("Keras", SERIES) != SERIES
    for name, text in now.items():
        if is_other_keras and (name == "Keras" or VARIES_IN_FINGERPRINTS.search(name)):
            continue
        if saved.get(name, text) != text:
            if "#" in text + saved[name]:  # a digest
                return f"{name} was different"
            return f"{name} was {saved[name]}, and is now {text}"
    return None
