"""Checkpoints on disk. docs/long-runs.md describes the format."""

import fcntl
import hashlib
import io
import json
import os
import re
import shutil
import warnings
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy the names of the small floats)
import numpy as np

from stoker import _core

_VERSION = 2
_STATE, _ARRAYS, _WEIGHTS, _SUMS = "state.json", "arrays.npz", "model.weights.h5", "SHA256SUMS"
_NAME = re.compile(r"step-(\d+)")
_UNFINISHED, _REPLACED = ".unfinished", ".replaced"


class _DamageError(Exception):
    pass


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray | np.generic | _core.Array):
        array = np.asarray(value)
        if array.dtype.kind in "biufc" or "float" in array.dtype.name:
            # As bytes, since NumPy's own format has no bfloat16.
            arrays[key := str(len(arrays))] = np.frombuffer(
                array.astype(array.dtype.name).tobytes(), np.uint8
            )
            kind = "scalar" if isinstance(value, np.generic) else "array"
            return {kind: key, "dtype": array.dtype.name, "shape": array.shape}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(
        f"A checkpoint cannot hold the {type(value).__name__} {value!r:.60} of a callback or a log. Use "
        "numbers, strings, arrays of numbers, lists, and dicts whose keys are strings."
    )


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {key: _decode(item, arrays) for key, item in value["dict"].items()}
    array = arrays[value.get("array", value.get("scalar"))].view(value["dtype"]).reshape(value["shape"])
    return array if "array" in value else array[()]


def _sums(files: dict[str, bytes]) -> bytes:
    return "".join(f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files)).encode()


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _read(checkpoint: Path) -> Any:
    try:
        sums = (checkpoint / _SUMS).read_bytes()
        names = {_STATE, *re.findall(r"  ([\w.-]+)\n", sums.decode(errors="replace"))}
        files = {name: (checkpoint / name).read_bytes() for name in names}
    except PermissionError:
        raise
    except OSError as error:
        raise _DamageError(str(error)) from error
    if _sums(files) != sums:
        raise _DamageError("its files do not match their checksums")
    stored = json.loads(files[_STATE])
    if stored["version"] > _VERSION:
        raise ValueError(
            f"{checkpoint} has the format's version {stored['version']}, and this Stoker reads up to "
            f"{_VERSION}. Upgrade Stoker."
        )
    if _ARRAYS not in files:
        raise _DamageError("its list of checksums is cut short")
    return _decode(stored["state"], np.load(io.BytesIO(files[_ARRAYS]), allow_pickle=False))


class CheckpointFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock: io.BufferedWriter | None = None

    def acquire(self) -> None:
        """For writing. The lock ends with its process, and a forked worker does not inherit it."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = (self.path / ".lock").open("ab")
        except OSError as error:
            error.add_note("Give Checkpoint a folder that can be written to.")
            raise
        try:
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            self.release()
            raise RuntimeError(
                f"Another process is saving checkpoints in {self.path}. Stop it, or use another folder."
            ) from None
        except OSError:
            pass  # this file system has no locks
        for path in self.path.glob(f"step-*{_REPLACED}"):  # by a process that died in `write`
            if path.with_suffix("").exists():
                shutil.rmtree(path)
            else:
                path.rename(path.with_suffix(""))

    def release(self) -> None:
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def checkpoints(self) -> list[Path]:
        """The newest first."""
        found = [path for path in self.path.glob("step-*") if _NAME.fullmatch(path.name)]
        return sorted(found, key=lambda path: -int(path.name.removeprefix("step-")))

    def read_newest(self) -> tuple[Path, Any] | None:
        damaged: dict[Path, str] = {}
        for checkpoint in self.checkpoints():
            try:
                state = _read(checkpoint)
            except _DamageError as damage:
                damaged[checkpoint] = f"The checkpoint {checkpoint} is damaged: {damage}."
                continue
            for path, words in damaged.items():
                warnings.warn(f"{words} Going back to {checkpoint.name}.", RuntimeWarning, stacklevel=2)
                if self._lock is not None:
                    shutil.rmtree(aside := path.with_suffix(".damaged"), ignore_errors=True)
                    path.rename(aside)
            return checkpoint, state
        if damaged:
            raise ValueError(
                f"{' '.join(damaged.values())} No whole one is left. Restore the folder from a copy, or "
                "delete it to train from the start."
            )
        return None

    def write(self, step: int, state: Any, weights: bytes, keep: int) -> None:
        """A checkpoint gets its name only once it is whole on the disk, and loses it before it is deleted."""
        arrays: dict[str, Any] = {}
        stored = {"version": _VERSION, "state": _encode(state, arrays)}
        np.savez(packed := io.BytesIO(), **arrays)
        files = {_STATE: json.dumps(stored).encode(), _ARRAYS: packed.getvalue(), _WEIGHTS: weights}
        unfinished = self.path / _UNFINISHED
        shutil.rmtree(unfinished, ignore_errors=True)
        try:
            unfinished.mkdir()
            for name, content in {**files, _SUMS: _sums(files)}.items():
                with (unfinished / name).open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            _sync(unfinished)
            final = self.path / f"step-{step:010}"
            if final.exists():
                final.rename(final.with_suffix(_REPLACED))
            unfinished.rename(final)
            _sync(self.path)
            shutil.rmtree(final.with_suffix(_REPLACED), ignore_errors=True)
            for old in self.checkpoints()[keep:]:
                shutil.rmtree(old.rename(unfinished))
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
