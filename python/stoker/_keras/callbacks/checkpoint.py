"""sk.callbacks.Checkpoint."""

import contextlib
import io
import os
import signal
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from keras.src.backend.common.stateless_scope import StatelessScope
from keras.src.callbacks import BackupAndRestore
from keras.src.saving import saving_lib
from keras.src.utils import io_utils

from stoker import _core
from stoker._keras.callbacks import callback_state, training_state
from stoker._keras.callbacks.checkpoint_folder import CheckpointFolder
from stoker._keras.callbacks.fingerprint import RATE, Fingerprint, difference, fingerprint
from stoker._keras.feeding.random_state import random_state, set_random_state
from stoker._keras.feeding.source import Source
from stoker._keras.ops.distribution_lib import is_follower, spans_ranks
from stoker._keras.training.epochs import Advance, FitData, NativeCallback
from stoker._keras.training.loop import Loop
from stoker._keras.training.steps import Mode

# By folder, the settings that training itself has changed in this process, as it left them. A notebook
# resumes with the same objects.
_changed_by_training: dict[Path, Fingerprint] = {}


class Checkpoint(NativeCallback):
    """Saves the whole state of `fit`, and goes on from there when the script is run again.

    A resumed run ends with the same weights as one that was never stopped. Besides its regular saves, it
    saves at the run's last step and on SIGTERM.

    Args:
        folder: A local folder for the checkpoints. Give each run its own.
        every: How many steps lie between two saves. By default it saves once in each epoch, at its last step.
        keep: How many of the newest checkpoints stay on the disk.
        verify: Whether to refuse a checkpoint that was made with another model, other data or other arguments
            to `compile`.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        >>> model.compile("adam", "mse")
        >>> x, y = np.ones((64, 2)), np.ones((64, 1))
        >>> first = model.fit(x, y, epochs=2, verbose=0, callbacks=[sk.callbacks.Checkpoint("run")])
        >>> later = model.fit(x, y, epochs=3, verbose=0, callbacks=[sk.callbacks.Checkpoint("run")])
        Resuming from .../run/step-0000000004: epoch 2, step 2.
        >>> int(model.optimizer.iterations)  # three epochs of two steps, since two were done already
        6
    """

    def __init__(
        self, folder: str | os.PathLike[str], every: int | None = None, *, keep: int = 2, verify: bool = True
    ) -> None:
        super().__init__()
        for name, value in (("every", 1 if every is None else every), ("keep", keep)):
            if not hasattr(value, "__index__") or value < 1:
                raise ValueError(f"{name} is {value!r}, but must be a whole number of at least 1.")
        self.folder = os.fspath(folder)
        if "://" in self.folder:
            raise ValueError(f"folder is {self.folder!r}, but must be local. Copy it there afterwards.")
        self._every, self._keep, self._verifies = every, keep, verify
        self._folder: CheckpointFolder | None = None
        self._usual_handler: Any = None
        self._latest: dict[str, Any] | None = None  # the state as it was last captured
        self._at_start: Fingerprint | None = None
        self._is_terminated = False

    def _begin_fit(self, loop: Loop, data: FitData) -> int | None:
        if sum(isinstance(peer, Checkpoint | BackupAndRestore) for peer in self._peers) > 1:
            raise ValueError(
                "Only one callback can resume a run. Give one Checkpoint, and no BackupAndRestore."
            )
        self._folder = CheckpointFolder(Path(self.folder).expanduser().absolute())
        if not is_follower():
            self._folder.acquire()
        self._step = self._saved_step = 0
        self._loop, self._data, self._has_failed = loop, data, False
        self._found = found = self._folder.read_newest()
        self._run = now = self._fingerprint()
        if found:
            path, state = found
            if self._verifies and not is_follower():  # a follower may have data of its own
                self._require_same_run(path, state.get("run", {}), now)
                self._run = {**now, **state.get("run", {})}
            if state["epoch"] >= self.params["epochs"]:
                raise ValueError(
                    f"{path} is from epoch {state['epoch'] + 1}, but epochs is {self.params['epochs']}. "
                    "Raise epochs, or give each call of fit a folder of its own."
                )
        else:
            _changed_by_training.pop(self._folder.path, None)
        self._at_start = now
        return found[1]["epoch"] if found else None

    def _fingerprint(self) -> Fingerprint:
        validation, class_weight = self._data
        data = {
            "training data": self._loop.source.identity(),
            "validation data": validation.identity() if isinstance(validation, Source) else validation,
            "class_weight": class_weight,
        }
        return fingerprint(self.model, data)

    def _require_same_run(self, path: Path, saved: Fingerprint, now: Fingerprint) -> None:
        changed = _changed_by_training.get(path.parent, {})
        has_trained = any(int(o.iterations) for o in training_state.optimizers_of(self.model))

        def is_trainings_doing(name: str) -> bool:
            return name in changed and (
                not name.endswith(RATE) or (has_trained and changed[name] == now[name])
            )

        if words := difference(saved, {name: now[name] for name in now if not is_trainings_doing(name)}):
            raise ValueError(
                f"Cannot resume from {path}, which is of another run: {words}. Give each run (each fold, "
                "setting or stage) a folder of its own. If this is meant to be the same run, seed whatever "
                "picks its data, or pass verify=False to go on from the saved weights and optimizer anyway."
            )

    def on_train_begin(self, logs: Any = None) -> None:
        if threading.current_thread() is threading.main_thread():
            self._catch_sigterm()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def _resume(self, loop: Loop) -> tuple[int, Any] | None:
        found, self._found = self._found, None
        if found is None:
            return None
        path, state = found
        try:
            loop.source.resume(state["place"])
            loop.compile()
            training_state.restore_variables(self.model, loop.step, state["variables"])
        except ValueError as error:
            raise ValueError(
                f"Cannot resume from {path}: {error}. Run the script as it was, or use another folder."
            ) from error
        training_state.restore_layers(self.model, state.get("layers", []))
        loop.step = self.model._function("train").in_loop  # traced anew if a layer has changed
        epochs_left = range(state["epoch"], state.get("epochs", self.params["epochs"]))
        callback_state.restore_callbacks(self._peers, state["callbacks"], epochs_left)
        set_random_state(state["random"])
        self.model._shuffle_seed, self.model._epochs_begun = state["shuffle_seed"], state["epochs_begun"]
        self._step = self._saved_step = state["step"]
        self._latest = {**state, "run": self._run}
        self._variables = training_state.variables_of(self.model, loop.step)
        if not is_follower():
            io_utils.print_msg(f"Resuming from {path}: epoch {self._epoch + 1}, step {state['position']}.")
        return state["position"], state["logs"]

    def _advance(self, loop: Loop, steps: int, advance: Advance) -> int:
        done = advance(min(steps, self._every - self._step % self._every) if self._every else steps)
        self._step += done
        return done

    def _after_round(self, mode: Mode, position: int, logs: Any) -> None:
        if self._folder is None:
            return
        is_terminated = self._is_terminated  # a signal that comes while this saves waits for the next turn
        if spans_ranks():  # the others hear of it as the next round starts, and all stop after that
            _core.wish_ranks_to_stop(is_terminated)
            is_terminated = _core.ranks_must_stop()
        if mode == "train":
            ends_epoch = not self._loop.source.has_more()
            is_due = (
                self._step // self._every > self._saved_step // self._every if self._every else ends_epoch
            ) or (ends_epoch and self._epoch + 1 == self.params["epochs"])
            if is_due or ends_epoch or is_terminated:
                # Kept for a SIGTERM during validation, which changes the metrics, and for the end of fit.
                self._latest = self._capture(position, logs)
            if is_due:
                self._save()
        if is_terminated:
            self._save()
            if spans_ranks():  # a rank that ended sooner would have the launcher kill rank 0
                _core.pass_on_save()
            self._pass_on_sigterm()

    def _after_stop(self, position: int, logs: Any) -> None:
        if self._loop.source.steps_taken > 0:
            self._latest = self._capture(position, logs)

    def _end_fit(self) -> None:
        """Averaging and callbacks may have changed the weights since the last step."""
        if self._latest is None or is_follower():
            return
        pairs = zip(self._variables["model"], self._latest["variables"]["model"], strict=True)
        if self._latest["step"] == self._saved_step and all(
            variable.numpy().tobytes() == np.asarray(value).tobytes() for variable, value in pairs
        ):
            return
        # A run that was stopped because it diverged must not push out its last good checkpoint.
        if all(np.isfinite(variable.numpy()).all() for variable in self.model.trainable_weights):
            self._write(self._latest, [variable.value for variable in self._variables["model"]])

    def _capture(self, position: int, logs: Any) -> dict[str, Any]:
        self._variables = training_state.variables_of(self.model, self._loop.step)
        return {
            "step": self._step,
            "run": self._run,
            "epoch": self._epoch,
            "epochs": self.params["epochs"],
            "position": position,
            "logs": logs,
            "place": self._loop.source.place(),
            "shuffle_seed": self.model._shuffle_seed,
            "epochs_begun": self.model._epochs_begun,
            "random": random_state(),
            "variables": {name: [v.value for v in group] for name, group in self._variables.items()},
            "layers": training_state.layer_states(self.model),
            "callbacks": callback_state.callback_states(self._peers),
        }

    def _weights_file(self, values: list[Any]) -> bytes:
        """Made in memory, since HDF5 does not recover from a full disk."""
        store = saving_lib.H5IOStore(file := io.BytesIO(), mode="w")
        left_out = set(map(id, training_state.optimizers_of(self.model)))
        with StatelessScope(list(zip(self._variables["model"], values, strict=True))):
            saving_lib._save_state(self.model, store, None, "", left_out)
        store.close()
        return file.getvalue()

    def _save(self) -> None:
        if (state := self._latest) is not None and state["step"] != self._saved_step:
            self._saved_step = state["step"]
            if not is_follower():
                self._write(state, state["variables"]["model"])

    def _write(self, state: dict[str, Any], weights: list[Any]) -> None:
        assert self._folder is not None
        try:
            self._folder.write(state["step"], state, self._weights_file(weights), self._keep)
            self._has_failed = False
        except OSError as error:
            if not self._has_failed:
                earlier = [path.name for path in self._folder.checkpoints()]
                warnings.warn(
                    f"The checkpoint of step {state['step']} could not be saved in {self.folder}: {error}. "
                    f"Training goes on, and would resume from {earlier[0] if earlier else 'the start'}. "
                    "Free some space, and the next one will be saved.",
                    RuntimeWarning,
                    stacklevel=2,
                )
            self._has_failed = True

    def _catch_sigterm(self) -> None:
        self._process, usual = os.getpid(), signal.getsignal(signal.SIGTERM)

        def note(number: int, frame: Any) -> None:
            self._is_terminated = True
            if os.getpid() != self._process:  # a forked worker has nothing to save
                self._pass_on_sigterm()

        if usual not in (None, signal.SIG_IGN):
            self._usual_handler = usual
            signal.signal(signal.SIGTERM, note)

    def _pass_on_sigterm(self) -> None:
        self._is_terminated = False
        if spans_ranks() and os.getpid() == self._process:
            _core.wish_ranks_to_stop(False)  # the usual handler may let the script go on
        own = signal.signal(signal.SIGTERM, self._usual_handler)
        signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, own)

    def _release(self) -> None:
        if self._folder is None:
            return
        if self._is_terminated:
            self._save()
        self._folder.release()
        if self._at_start is not None:
            changed = _changed_by_training.setdefault(self._folder.path, {})
            with contextlib.suppress(Exception):  # fit may be ending with an error that says more
                now = self._fingerprint().items()
                changed.update({name: text for name, text in now if self._at_start.get(name, text) != text})
        self._folder = self._found = self._latest = self._at_start = None
        for name in ("_loop", "_data", "_variables"):
            self.__dict__.pop(name, None)
        if self._usual_handler is not None:
            if self._is_terminated:
                self._pass_on_sigterm()
            signal.signal(signal.SIGTERM, self._usual_handler)
            self._usual_handler = None
