"""Inputs that come by name."""

from collections.abc import Callable
from typing import Any

from stoker._arrays.trees import arranged_like


def matching_keys(standardize: Callable[..., Any]) -> Callable[..., Any]:
    return lambda model, inputs: standardize(model, arranged_like(model._inputs_struct, inputs))
