"""All that changes in TensorFlow while Stoker is Keras' backend."""

import contextlib

from stoker._arrays.guard import outgoing
from stoker._tensorflow import (
    custom_gradient,
    devices,
    dispatch,
    distribute,
    function,
    models,
    pipelines,
    refusals,
    settings,
    tape,
    tensors,
    text,
    variables,
)
from stoker._tensorflow.ops import philox, random, tensor_array
from stoker._tensorflow.remedies import remedy_for
from stoker._tensorflow.replacing import Replacer, find
from stoker._tensorflow.table import TABLE


def install(undo: contextlib.ExitStack) -> None:
    replace = Replacer(undo)
    dispatch.install(replace, TABLE)
    for part in (devices, settings, distribute, models, refusals):
        part.install(replace)
    for part in (tensors, variables, tape, function, custom_gradient, tensor_array, philox, text, pipelines):
        part.install(replace)
    replace.attribute(outgoing, "remedy_for", remedy_for)
    replace.everywhere(find("random.set_seed"), random.set_seed)
