"""Writes an ONNX file, whole or not at all."""

import hashlib
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from stoker._core import serving
from stoker._export.function import Function
from stoker._export.protos import Serializer
from stoker._export.rules import attention
from stoker._export.values import SMALL, Builder

_FIRST_OPSET, _USUAL_OPSET = 14, 18
# A protocol buffer ends at 2 GiB, and the graph needs some of that.
_MOST_BYTES_INSIDE = 2**31 - 2**26


def check_opset(opset: Any) -> None:
    last = onnx.defs.onnx_opset_version()
    if opset is not None and not (isinstance(opset, int | np.integer) and _FIRST_OPSET <= opset <= last):
        raise ValueError(
            f"export: opset_version must be a whole number from {_FIRST_OPSET} to {last}, the last that "
            f"onnx {onnx.__version__} knows, but is {opset!r}. Leave it out for the default."
        )


def _default_opset(function: Function) -> int:
    has_attention = onnx.defs.onnx_opset_version() >= attention.FIRST_OPSET
    return attention.FIRST_OPSET if has_attention and function.uses("attention") else _USUAL_OPSET


def _write_into(folder: Path, file_name: str, serializer: Serializer, name: str) -> list[Path]:
    """Gives the files in the order in which they may take the place of older ones."""
    path, apart = folder / file_name, []
    if sum(array.nbytes for array in serializer.arrays.values()) > _MOST_BYTES_INSIDE:
        # Named by its contents, so that an older model keeps its own weights until it is replaced.
        digest = hashlib.sha256()
        for array in serializer.arrays.values():
            digest.update(array.tobytes())
        apart.append(folder / f"{file_name}.{digest.hexdigest()[:8]}.data")

    def store(tensor: onnx.TensorProto, array: np.ndarray) -> None:
        if not apart or array.size <= SMALL:
            tensor.raw_data = array.tobytes()
            return
        with apart[0].open("ab") as data:
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {
                "location": apart[0].name,
                "offset": data.tell(),
                "length": array.nbytes,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
            data.write(array.tobytes())

    path.write_bytes(serializer.model(name, store).SerializeToString())
    return [*apart, path]


def write(file: serving.ModelFile, path: str, name: str, opset: int | None) -> None:
    function = Function(file)
    builder = Builder(int(opset or _default_opset(function)))
    function.build(builder)
    serializer = Serializer(
        builder.root, function.inputs, function.outputs, builder.opset, may_rise=opset is None
    )
    if pairs := function.state_names:
        listed = ", ".join(f"{before!r} and {after!r}" for before, after in pairs)
        warnings.warn(
            "ONNX keeps nothing between calls, so the model's state becomes further inputs and outputs: "
            f"{listed}. Feed each such output to its input in the next call.",
            stacklevel=5,
        )
    target = Path(path).resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as folder:
            for written in _write_into(Path(folder), target.name, serializer, name):
                with written.open("rb") as stream:
                    os.fsync(stream.fileno())
                written.replace(target.with_name(written.name))
    except OSError as error:
        raise type(error)(error.errno, error.strerror, path) from None
