"""sk.compile's way from a call's arguments to a program."""

import contextlib
import enum
import threading
from collections import deque
from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from stoker import _core
from stoker._arrays.assumptions import Assumptions, Place, PythonStateError, warn_of_many_traces
from stoker._arrays.devices import device, note_use
from stoker._arrays.host_values import Double, Number, Numbers, as_double, is_number, widened
from stoker._arrays.programs import Programs
from stoker._arrays.tape import is_variable
from stoker._arrays.trees import Structure, flatten, key_orders_in
from stoker._core import Array

_KEPT_VARIANTS = 32
# These are built into a program, so each value has its own.
_CONSTANTS = (str, bytes, bool, complex, range, enum.Enum, np.dtype, type, FunctionType, BuiltinFunctionType)

# What a front end's own code builds into any trace, such as the generator that its unseeded draws use.
front_end_settings: Callable[[], object] = tuple


def _is_constant(leaf: Any) -> bool:
    return isinstance(leaf, _CONSTANTS) or is_variable(leaf)


def is_host_double(leaf: Any) -> bool:
    return isinstance(leaf, float) or (isinstance(leaf, np.ndarray) and leaf.dtype.name == "float64")


class _Call:
    def __init__(self, arguments: Any) -> None:
        self.leaves, self.structure = flatten(arguments)
        self.numbers: list[Any] = []
        self.arrays: list[Array] = []
        self.kinds: list[Any] = []
        for leaf in self.leaves:
            if type(leaf) is Array:
                self.arrays.append(leaf)
                self.kinds.append(Array)
            elif is_number(leaf):
                self.numbers.append(leaf)
                self.kinds.append((Number, type(leaf)))
            elif _is_constant(leaf):
                self.kinds.append((type(leaf), id(leaf) if is_variable(leaf) else leaf))
            else:
                is_double = is_host_double(leaf)
                self.arrays.append(Array(leaf, "float64" if is_double else None))
                self.kinds.append(Double if is_double else Array)
        specs = _core.specs_key(_core.specs_of(self.arrays))
        self.device = _core.device_for(self.arrays)
        self.key = (self.structure, key_orders_in(self.structure), *self.kinds, specs, self.device)

    def arguments(self, arrays: list[Array], numbers: list[Any]) -> Any:
        next_array, next_number = iter(arrays).__next__, iter(numbers).__next__
        leaves = []
        for leaf, kind in zip(self.leaves, self.kinds, strict=True):
            if kind is Array or kind is Double:
                leaves.append(next_array() if kind is Array else as_double(next_array()))
            else:
                leaves.append(next_number() if is_number(leaf) else leaf)
        return self.structure.unflatten(leaves)

    def run_eagerly(self, function: Callable[..., Any]) -> Any:
        args, kwargs = self.arguments(self.arrays, self.numbers)
        leaves, structure = flatten(function(*args, **kwargs))
        return structure.unflatten(map(widened, leaves))


class _Variant:
    """One trace, which serves the calls whose numbers take Python the same way through the function."""

    program: _core.Program
    structure: Structure

    def __init__(self, call: _Call, takes_numbers: bool) -> None:
        self.numbers = Numbers(call.numbers)
        self.lock = threading.RLock()  # a call's numbers lie in variables until its program has run
        self.constants = [leaf for leaf in call.leaves if _is_constant(leaf)]  # keeps their ids unique
        self.results: list[Any] = []  # with None for each of the program's outputs
        self.takes_numbers = takes_numbers

    def trace(self, function: Callable[..., Any], call: _Call, arrays: list[Array]) -> list[Any]:
        numbers = self.numbers.stand_ins()
        args, kwargs = call.arguments(arrays, numbers if self.takes_numbers else [n.fixed() for n in numbers])
        leaves, self.structure = flatten(function(*args, **kwargs))
        is_plain = [type(x) is Number or is_number(x) or isinstance(x, _CONSTANTS) for x in leaves]
        self.results = [x if plain else None for x, plain in zip(leaves, is_plain, strict=True)]
        return [widened(x) for x, plain in zip(leaves, is_plain, strict=True) if not plain]

    def run(self, call: _Call) -> Any:
        with self.lock if call.numbers else contextlib.nullcontext():
            self.numbers.load(call.numbers)
            outputs = iter(self.program(call.arrays))
        return self.structure.unflatten(
            [
                next(outputs) if x is None else x.formula(call.numbers) if type(x) is Number else x
                for x in self.results
            ]
        )


class CompiledFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._programs = Programs(self._trace)  # which warns when shapes keep changing
        self._variants: dict[Hashable, list[_Variant]] = {}
        self._newest: deque[Hashable] = deque()  # the key of each variant
        self._thread = threading.local()
        self._assumptions: Assumptions | None = None  # since the first of those variants
        self._written: dict[Place, Any] = {}
        self._times_changed = 0
        self._settings: object = None
        self._has_just_run_eagerly = False

    def _trace(self, tree: dict[_Variant, list[Array]]) -> Any:
        ((variant, arrays),) = tree.items()
        assumptions = self._assumptions = self._assumptions or Assumptions([self._function], self._written)
        try:
            return variant.trace(self._function, self._thread.call, arrays)
        finally:
            self._settings = front_end_settings()
            assumptions.after_trace()

    def _forget_programs(self) -> None:
        self._programs = Programs(self._trace)
        self._variants, self._newest, self._assumptions = {}, deque(), None

    def _heed_changes(self) -> None:
        if self._assumptions and self._settings != front_end_settings():
            self._forget_programs()
        if self._assumptions and (changes := self._assumptions.changes()):
            self._forget_programs()
            self._times_changed += 1
            warn_of_many_traces(self._times_changed, changes[0].name)

    def _compile(self, call: _Call, takes_numbers: bool) -> _Variant:
        variant, self._thread.call = _Variant(call, takes_numbers), call
        try:
            structure = flatten({variant: call.arrays})[1]
            variant.program = self._programs.get(structure, _core.specs_of(call.arrays)).program
        finally:
            self._thread.call = None
        return variant

    def _new_variant(self, call: _Call) -> _Variant:
        note_use()
        variant = None
        # Some code accepts only a real int or float. Any other fault is raised again.
        with contextlib.suppress(TypeError, ValueError, AttributeError):
            variant = self._compile(call, takes_numbers=True) if call.numbers else None
        variant = variant or self._compile(call, takes_numbers=False)
        self._variants[call.key] = [variant, *self._variants.get(call.key, ())]
        self._newest.append(call.key)
        if len(self._newest) > _KEPT_VARIANTS:
            oldest = self._newest.popleft()
            if rest := self._variants.pop(oldest, [])[:-1]:
                self._variants[oldest] = rest
        return variant

    def __call__(self, args: Any, kwargs: Any) -> Any:
        self._heed_changes()
        call = _Call((args, kwargs))
        with device(call.device):
            for variant in self._variants.get(call.key, ()):
                if not call.numbers or variant.numbers.serves(call.numbers):
                    return variant.run(call)
            try:
                variant = self._new_variant(call)
            except PythonStateError:
                self._forget_programs()
                if self._has_just_run_eagerly:
                    raise
                self._has_just_run_eagerly = True
                return call.run_eagerly(self._function)
            self._has_just_run_eagerly = False
            return variant.run(call)
