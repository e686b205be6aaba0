"""Finds Stoker's public names and reads their docstrings, for the reference and for its test."""

import ast
import importlib
import inspect
import os
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

os.environ["KERAS_BACKEND"] = "stoker"

import docstring_parser
import keras

import stoker as sk

_BY_KERAS = (keras.callbacks.Callback, keras.layers.Layer, keras.utils.PyDataset)


@dataclass(frozen=True)
class Name:
    path: str
    thing: Any
    is_result: bool = False  # a class that users receive, and never make

    @property
    def text(self) -> str:
        """The docstring. nanobind puts a signature before those of the extension."""
        text = self.thing.__doc__ or ""
        return inspect.cleandoc(text.partition("\n")[2] if _is_native(self.thing) else text)

    @property
    def parsed(self) -> docstring_parser.Docstring:
        return docstring_parser.parse(self.text, docstring_parser.DocstringStyle.GOOGLE)

    @property
    def is_function(self) -> bool:
        return inspect.isfunction(self.thing) or _is_native(self.thing)

    @property
    def parameters(self) -> list[str]:
        """As they are written in a definition, without annotations: `x`, `axis=None`, `*`, `**options`."""
        function = self.thing if self.is_function else vars(self.thing).get("__init__")
        if self.is_result or not (inspect.isfunction(function) or _is_native(function)):
            return []
        if inspect.isfunction(function):
            return _python_parameters(function)
        arguments = _native_definition(function).args
        for node in ast.walk(arguments):
            if isinstance(node, ast.arg):
                node.annotation = None
        return [word for word in ast.unparse(arguments).split(", ") if word not in ("", "self")]

    @property
    def result(self) -> Any:
        """The class that a function returns, or else its annotation. `None` if it returns nothing."""
        if inspect.isfunction(self.thing):
            return inspect.signature(self.thing).return_annotation
        name = ast.unparse(_native_definition(self.thing).returns)
        return None if name == "None" else getattr(sk._core, name.removeprefix("stoker._core."), name)


def _is_native(thing: Any) -> bool:
    return hasattr(thing, "__nb_signature__")


def _native_definition(function: Any) -> Any:
    return ast.parse(f"def {function.__doc__.splitlines()[0]}: ...").body[0]


def _python_parameters(function: Any) -> list[str]:
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(word[0] == "*" for word in words):
            words.append("*")
        words.append(str(parameter.replace(annotation=parameter.empty)).replace("<factory>", "..."))
    return [word for word in words if word not in ("self", "cls")]


def _members(owner: Name) -> Iterator[Name]:
    """Its methods and properties, but for those that override Keras' own, which only Keras calls."""
    cls = owner.thing
    inherited = {name for base in _BY_KERAS if issubclass(cls, base) for name in dir(base)}
    for name, value in sorted(vars(cls).items()):
        member = Name(f"{owner.path}.{name}", getattr(value, "__func__", value))
        is_public = not name.startswith("_") and name not in inherited
        if is_public and (member.is_function or hasattr(value, "__get__")):
            yield member


def _exported() -> Iterator[Name]:
    for name, thing in sorted(vars(sk).items(), key=lambda item: item[0].lower()):
        if not name.startswith("_") and not inspect.ismodule(thing):
            yield Name(f"sk.{name}", thing)
    for found in pkgutil.iter_modules(sk.__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"stoker.{found.name}")
            yield from (Name(f"sk.{found.name}.{name}", getattr(module, name)) for name in module.__all__)


def public_names() -> list[Name]:
    """Each is followed by its members, or by the class of its result if that has no public name."""
    exported = list(_exported())
    known, names = {id(name.thing) for name in exported}, []
    for name in exported:
        names.append(name)
        if inspect.isclass(name.thing):
            names += _members(name)
        elif (
            inspect.isclass(cls := name.result)
            and cls.__module__.startswith("stoker")
            and id(cls) not in known
        ):
            known.add(id(cls))
            names += [result := Name(cls.__name__, cls, is_result=True), *_members(result)]
    return names
