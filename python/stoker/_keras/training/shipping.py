"""`model.export`, and `model.load_weights` for what it wrote."""

import os
import warnings
from typing import Any

from keras.src.utils import io_utils

from stoker._arrays import devices, ports
from stoker._core import serving
from stoker._export import check_onnx, write_onnx
from stoker._keras.training.exporting import Export, variables_by_role

_OPTIONS = {"onnx": ("opset_version",), "stoker": ("training", "target_signature", "weight_signature")}
_OTHER_BACKENDS = ("tf_saved_model", "xla_saved_model", "openvino", "litert", "torch")


def _checked_format(path: str, format: str | None, options: dict[str, Any]) -> str:
    fault = f"not {format!r}" if format else f"and {path!r} ends in neither"
    is_known = not format or format in _OTHER_BACKENDS
    format = format or os.path.splitext(path)[1][1:].lower()
    if format not in _OPTIONS:
        raise (NotImplementedError if is_known else ValueError)(
            f'Stoker exports with format="onnx" or format="stoker", {fault}. For a SavedModel or another '
            "backend's format, call model.save('model.keras'), and export that file with that KERAS_BACKEND."
        )
    if unknown := [name for name in options if name not in _OPTIONS[format]]:
        raise TypeError(
            f"export with format={format!r} takes {', '.join(_OPTIONS[format])}, not {unknown[0]}."
        )
    return format


def export(
    model: Any, filepath: Any, format: str | None, verbose: Any, input_signature: Any, options: dict[str, Any]
) -> None:
    path = os.fspath(filepath)
    format = _checked_format(path, format, options)
    if format == "onnx":
        check_onnx(**options)
    traced = Export(model, input_signature)
    signatures = options.get("target_signature"), options.get("weight_signature")
    if options.get("training"):
        traced.add_training(*signatures)
    elif any(signature is not None for signature in signatures):
        raise ValueError(
            "export: target_signature and weight_signature describe a training step. Add training=True."
        )
    file = traced.finish()
    if format == "onnx":
        write_onnx(file, path, model.name, **options)
    else:
        file.write(path)
    if verbose or verbose is None:
        lines = ports.describe(file.description.functions["predict"], "Inputs", "Outputs")
        io_utils.print_msg("\n".join([f"Saved artifact at '{path}'.", *lines]))


def load_weights(model: Any, path: str) -> None:
    """All or nothing. A compiled model also gets the optimizer's state, if the file has it."""
    with devices.device("cpu"):
        file = serving.read(path)
    stored: dict[str, list[Any]] = {}
    for tensor, value in zip(file.description.tensors, file.values, strict=True):
        stored.setdefault(tensor.role, []).append(value)

    def mismatch(role: str, variables: list[Any]) -> str | None:
        if len(values := stored.get(role, [])) != len(variables):
            return f"the file has {len(values)} variables, and the model {len(variables)}"
        pairs = [(v, x) for v, x in zip(variables, values, strict=True) if tuple(v.shape) != tuple(x.shape)]
        return (
            pairs and f"{pairs[0][0].path!r} has shape {pairs[0][0].shape}, not {pairs[0][1].shape}"
        ) or None

    if fault := mismatch("weight", model.weights):
        raise ValueError(
            f"The weights in {path!r} are not this model's: {fault}. Build the model that was exported."
        )
    trains = "optimizer" in stored and getattr(model, "optimizer", None) is not None
    if trains and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    for role, variables in variables_by_role(model, trains).items():
        if variables and (fault := mismatch(role, variables)):
            part = "optimizer's state" if role == "optimizer" else "layers' states and seeds"
            warnings.warn(f"The weights are loaded, but not the {part}: {fault}.", stacklevel=4)
            continue
        for variable, value in zip(variables, stored.get(role, []), strict=False):
            variable.assign(value.numpy())
