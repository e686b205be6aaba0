"""The Python values that traced code can name.

Those are the attributes, closures and globals that the user's functions mention, and the attributes that a
framework's own classes mention.
"""

import functools
import gc
import itertools
import sys
import types
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from operator import getitem, is_
from typing import Any

import numpy as np

from stoker._arrays.assumptions import readers, source_code
from stoker._arrays.assumptions.readers import MOST_ITEMS, holder_of
from stoker._core import Array

_PLAIN = (int, float, complex, str, bytes, type(None), np.generic)
_COMMONEST = frozenset([bool, int, float, str, type(None)])
# Code that names one of these may read any attribute.
_REFLECTION = frozenset(["getattr", "vars", "asdict", "astuple", "__dict__"])
LENGTH, ABSENT = object(), object()

Place = tuple[int, Hashable]  # a holder's id, and a key

_edit_numbers = itertools.count(1)
_latest_edit = 0


class ReportsEdits:
    """A base for objects that are too many to look at before each step."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        _note_edit(name)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        _note_edit(name)


def _note_edit(name: str) -> None:
    global _latest_edit
    if name not in source_code.bookkeeping:
        _latest_edit = next(_edit_numbers)


class _Items:
    """In parallel lists, which are compared with no loop in Python."""

    def __init__(self) -> None:
        self.readers: list[Any] = []
        self.keys: list[Any] = []
        self.values: list[Any] = []
        self.sized: list[Any] = []
        self.sizes: list[int] = []

    def add_length(self, container: Any) -> None:
        self.sized.append(container)
        self.sizes.append(len(container))

    def are_intact(self) -> bool:
        try:
            now = map(getitem, self.readers, self.keys)
            return all(map(is_, now, self.values)) and list(map(len, self.sized)) == self.sizes
        except (LookupError, ValueError):
            return False


@dataclass(frozen=True)
class Change:
    name: str
    holder: Any
    place: Place
    before: Any  # or ABSENT
    now: Any

    def undo(self) -> None:
        holder, key = self.holder, self.place[1]
        if isinstance(holder, types.CellType):
            holder.cell_contents = self.before
        elif isinstance(holder, np.ndarray):
            if holder.size >= MOST_ITEMS:
                raise NotImplementedError(
                    f"The step changes the NumPy array {self.name!r} and acts on it, but a compiled step "
                    "runs its Python only once. Make it a keras.Variable, or pass run_eagerly=True."
                )
            holder[...] = np.frombuffer(self.before, holder.dtype).reshape(holder.shape)
        elif key is LENGTH:
            while len(holder) > self.before:
                holder.pop()
        elif self.before is ABSENT:
            del holder[key]
        elif hasattr(holder, "__setitem__"):
            holder[key] = self.before
        else:
            setattr(holder, str(key), self.before)


def _are_same(a: Any, b: Any) -> bool:
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(_are_same, a, b))
    return a is b or (type(a) is type(b) and isinstance(a, _PLAIN) and bool(a == b))


class Snapshot:
    """Of all that `roots` lead to, less the places in `ignored` and a framework's attributes in `unused`."""

    def __init__(self, roots: Iterable[Any], ignored: Iterable[Place], unused: frozenset[str]) -> None:
        self._ignored, self._unused = set(ignored), unused
        self.user_names: set[str] = set()
        self.carried: set[str] = set()
        self.acted_on: set[str] = set()
        self.has_foreign_code = self.reaches_a_framework = False
        self._edit = _latest_edit
        # The second kind changes only along with an edit that is reported.
        self._polled, self._reported = _Items(), _Items()
        self._names: dict[int, str] = {}  # of the holders whose keys are not names
        self._seen: set[int] = set()
        self._facts: Callable[[type], source_code.ClassFacts] = functools.cache(source_code.facts_of)
        self._namespaces: list[tuple[dict[str, Any], _Items, set[str]]] = []  # with the keys being watched
        self._attributes: set[str] = set()
        self._plain_objects: list[dict[str, Any]] = []  # the attributes of those that are no framework's
        self._waiting: list[tuple[str, Any]] = [("the function", root) for root in roots]
        self._follow()

    def is_intact(self) -> bool:
        """Quick, and may say no where `changes_since` finds none."""
        if (edit := _latest_edit) != self._edit:
            if not self._reported.are_intact():
                return False
            self._edit = edit
        return self._polled.are_intact()

    def is_item(self, change: Change) -> bool:
        """Whether it is a change within a container or an array, and not of a variable or an attribute."""
        return change.place[0] in self._names and not isinstance(change.holder, types.CellType)

    def changes_since(self, earlier: "Snapshot") -> list[Change]:
        before, now = earlier._by_place(), self._by_place()
        changes = []
        for place in before | now:
            old, new = before.get(place), now.get(place)
            if place not in self._ignored and not (old and new and _are_same(old[1], new[1])):
                name = self._names.get(place[0]) or earlier._names.get(place[0]) or str(place[1])
                values = old[1] if old else ABSENT, new[1] if new else ABSENT
                changes.append(Change(name, (new or before[place])[0], place, *values))
        return changes

    def _by_place(self) -> dict[Place, tuple[Any, Any]]:
        """Each holder and value."""
        found: dict[Place, tuple[Any, Any]] = {}
        for items in (self._polled, self._reported):
            watched = zip(map(holder_of, items.readers), items.keys, items.values, strict=True)
            found.update({(id(holder), key): (holder, value) for holder, key, value in watched})
            lengths = zip(items.sized, items.sizes, strict=True)
            found.update({(id(c), LENGTH): (c, size) for c, size in lengths if id(c) in self._names})
        return found

    def _follow(self) -> None:
        """Each function that is found names more attributes, which may lead to more functions."""
        while self._waiting:
            while self._waiting:
                name, value = self._waiting.pop()
                if id(value) not in self._seen:
                    self._seen.add(id(value))
                    self._visit(name, value)
            if not _REFLECTION.isdisjoint(self.user_names):
                self._attributes.update(*self._plain_objects)
            for namespace, items, watched in self._namespaces if self._attributes else ():
                if new := (namespace.keys() & self._attributes) - watched:
                    watched |= new
                    self._watch(namespace, new, items)

    def _watch_attributes(self, namespace: dict[str, Any], names: frozenset[str], items: _Items) -> set[str]:
        watched = (namespace.keys() & names) - self._unused
        self._watch(namespace, watched, items)
        self._namespaces.append((namespace, items, watched))
        return watched

    def _watch(self, reader: Any, keys: Collection[Any], items: _Items, name: str = "") -> None:
        if self._ignored:
            keys = [key for key in keys if (id(holder_of(reader)), key) not in self._ignored]
        try:
            values = [reader[key] for key in keys]
        except (LookupError, ValueError):  # an empty cell, or another thread's doing
            return
        items.readers += [reader] * len(values)
        items.keys += keys
        items.values += values
        pairs = zip(keys, values, strict=True)
        self._waiting += [(name or key, value) for key, value in pairs if type(value) not in _COMMONEST]

    def _watch_contents(self, name: str, contents: readers.Contents | None) -> bool:
        if contents is not None:
            self._names[id(contents.holder)] = name
            self._watch(contents, [None], self._polled, name)
        return contents is not None

    def _visit(self, name: str, value: Any) -> None:
        if isinstance(value, ReportsEdits):
            self._visit_instance(name, value, self._reported)
        elif isinstance(value, list | dict | deque | UserDict | UserList | ChainMap):
            self._visit_container(name, value)
        elif isinstance(value, tuple):
            self._waiting += [(name, item) for item in value[:MOST_ITEMS] if type(item) not in _COMMONEST]
        elif isinstance(value, types.MethodType):
            self._waiting += [(name, value.__self__), (name, value.__func__)]
        elif isinstance(value, functools.partial):
            self._waiting += [(name, part) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, types.FunctionType | property | staticmethod | classmethod):
            for function in source_code.functions_in(value):
                self._visit_function(function)
        elif isinstance(value, types.ModuleType):
            self.reaches_a_framework |= source_code.is_frameworks(vars(value).get("__name__"))
            if source_code.is_users_file(vars(value).get("__file__")):
                self._watch_attributes(vars(value), frozenset(), self._polled)
        elif isinstance(value, type):
            self._visit_class(value)
        elif not isinstance(value, _PLAIN) and not self._watch_contents(name, readers.contents_of(value)):
            self._visit_instance(name, value, self._polled)

    def _visit_instance(self, name: str, instance: Any, items: _Items) -> None:
        facts = self._facts(type(instance))
        self.reaches_a_framework |= facts.is_frameworks or type(instance) is Array
        if facts.is_foreign or (callable(instance) and not facts.is_followed):
            self.has_foreign_code = True
        if not facts.is_followed:
            return
        if facts.slots:
            self._watch(readers.Slots(instance), facts.slots, items)
        attributes = getattr(instance, "__dict__", {})
        if not facts.is_frameworks:
            self._plain_objects.append(attributes)
        if self._watch_attributes(attributes, facts.library_names, items) or facts.has_users_base:
            items.add_length(attributes)  # an instance may be given a method of its own
        if facts.has_users_base:
            self._waiting.append((name, type(instance)))

    def _visit_container(self, name: str, container: Any) -> None:
        if (id(container), LENGTH) in self._ignored:
            return
        is_a_frameworks_own = name.startswith("_") and name not in self.user_names
        items = self._reported if is_a_frameworks_own else self._polled
        self._names[id(container)] = name
        items.add_length(container)
        keys = list(container) if isinstance(container, Mapping) else range(len(container))
        self._watch(container, keys[:: len(keys) // MOST_ITEMS + 1], items, name)

    def _visit_class(self, cls: type) -> None:
        facts = self._facts(cls)
        self.reaches_a_framework |= facts.is_frameworks
        for base in filter(source_code.is_users_class, cls.__mro__ if facts.has_users_base else ()):
            members = gc.get_referents(vars(base))[0]  # `vars` gives a new proxy at each call
            self._watch_attributes(members, facts.library_names, self._polled)

    def _visit_function(self, function: types.FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        self.has_foreign_code |= source_code.is_foreign(namespace.get("__name__"))
        self.reaches_a_framework |= source_code.is_frameworks(namespace.get("__name__"))
        if not source_code.is_users_file(code.co_filename):
            return
        names = source_code.names_in(code)
        self.user_names.update(names.globals, names.attributes, code.co_freevars)
        self.reaches_a_framework |= any(map(source_code.is_frameworks, names.attributes))  # as in tf.keras
        self.carried |= names.carried
        self.acted_on |= names.acted_on
        self._attributes |= names.attributes
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._watch_contents(name, readers.contents_of(cell))
        if not {"environ", "getenv"}.isdisjoint(names.globals | names.attributes):
            self._watch_contents("os.environ", readers.environment(names.attributes))
        self._watch_attributes(vars(function), frozenset(), self._polled)
        self._waiting += [(name, sys.modules.get(name)) for name in names.modules]
        self._watch(namespace, namespace.keys() & names.globals, self._polled)
        self._waiting.append((function.__name__, function.__defaults__ or ()))
