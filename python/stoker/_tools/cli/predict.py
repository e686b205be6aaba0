"""Run an exported .stoker model on a .npy or .npz file."""

import argparse
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

import stoker
from stoker._arrays.progress import Progress

_LONG_SECONDS = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help='a file from model.export(..., format="stoker")')
    parser.add_argument(
        "inputs", type=Path, help=".npy, or .npz with an array for each input, by name or in order"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, help=".npy, or .npz for several outputs")
    parser.add_argument("--batch-size", type=int, help="rows at a time (default: 32, as in Keras)")
    parser.add_argument("--device", help="such as cpu or cuda:0")


def _read(path: Path, names: list[str]) -> Any:
    try:
        found = np.load(path, mmap_mode="r")
        if isinstance(found, np.ndarray):
            return np.asarray(found)
        with found:
            arrays = dict(found)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is no whole .npy or .npz file of numbers. Write it with numpy.save."
        ) from error
    is_in_order = len(arrays) == len(names) == 1 or list(arrays) == [f"arr_{i}" for i in range(len(names))]
    return list(arrays.values()) if is_in_order else arrays


def _write(path: Path, outputs: dict[str, np.ndarray]) -> None:
    # NumPy's files have no name for bfloat16 or float8, and float32 holds them exactly.
    arrays = {name: x.astype("float32") if x.dtype.kind == "V" else x for name, x in outputs.items()}
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        if path.suffix == ".npy":
            np.save(draft, next(iter(arrays.values())))
        else:
            # savez would take an output "file" for its own argument.
            with zipfile.ZipFile(draft, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
        draft.replace(path)


def run(options: argparse.Namespace) -> int:
    model = stoker.load(options.model, options.device)
    names, output = model.output_names, options.output
    if output.suffix != ".npz" and (output.suffix != ".npy" or len(names) > 1):
        raise ValueError(
            f"the model gives {names}, so -o must end in {'.npz' if names[1:] else '.npy or .npz'}."
        )
    if not output.parent.is_dir():
        raise ValueError(f"there is no folder {output.parent} to write to. Make it first.")
    start = time.monotonic()
    with Progress("predict", True) as progress:
        try:
            outputs = model._predict(
                _read(options.inputs, model.input_names), options.batch_size, progress.update
            )
        except TypeError as error:
            raise ValueError(error) from error
        if time.monotonic() - start > _LONG_SECONDS:
            progress.finish()
    _write(output, dict(zip(names, outputs, strict=True)))
    print(f"Wrote {', '.join(f'{x.dtype}{x.shape}' for x in outputs)} to {output}")
    return 0
