"""What Keras gets when it asks for a function that Stoker lacks."""

from collections.abc import Callable
from typing import NoReturn


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(
        f"Stoker does not support {what} yet. Run this model with another KERAS_BACKEND; "
        "saved models move freely between them."
    )


def unsupported(name: str) -> Callable[..., NoReturn]:
    """Also serves as a module's `__getattr__`."""
    if name.startswith("_"):
        raise AttributeError(name)
    return lambda *args, **kwargs: refuse(f"`{name}`")
