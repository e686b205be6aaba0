"""Patches for keras.src.backend.config, which run before there is a backend."""

from collections.abc import Callable


def admitting_stoker(is_pluggable: Callable[[object], bool]) -> Callable[[object], bool]:
    return lambda name: name == "stoker" or is_pluggable(name)


def with_stoker(backends: frozenset[str]) -> frozenset[str]:
    return backends | {"stoker"}


def always_explicit(x64_mode: Callable[[], str]) -> Callable[[], str]:
    return lambda: "explicit_x64"
