"""Keras' methods for training. Each joins the user's data, as a source of batches, to the model's step."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend import config
from keras.src.random.seed_generator import make_default_seed
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight
from keras.src.utils.traceback_utils import filter_traceback

from stoker import _core
from stoker._arrays import devices
from stoker._arrays.assumptions import warn_of_many_traces
from stoker._arrays.tape import GradientTape
from stoker._arrays.trees import arranged_like, flatten
from stoker._keras.compat.trainer import BaseTrainer
from stoker._keras.feeding.array_data import held_out_rows
from stoker._keras.feeding.dispatch import split_sources, to_source
from stoker._keras.feeding.source import Options, Source
from stoker._keras.feeding.target_weights import with_steps_apart
from stoker._keras.ops import distribution_lib
from stoker._keras.patches import lanes, seeding
from stoker._keras.training import runs, shipping, signatures, single_batches
from stoker._keras.training.building import build
from stoker._keras.training.epochs import FitData
from stoker._keras.training.generation import GenerateFunction
from stoker._keras.training.loop import Loop
from stoker._keras.training.steps import Mode, StepFunction


def _own_function(function: Any, mode: Mode) -> StepFunction:
    if type(function) is not StepFunction:
        raise NotImplementedError(
            f"Stoker runs the whole loop natively, so it cannot call a {mode}_function of your own. Override "
            f"{mode}_step instead, or use a callback."
        )
    return function


class StokerTrainer(BaseTrainer):
    generate_function = GenerateFunction()
    _export = shipping.export
    _load_exported_weights = shipping.load_weights

    def __init__(self) -> None:
        super().__init__()
        self.train_function: StepFunction | None = None
        self.test_function: StepFunction | None = None
        self.predict_function: StepFunction | None = None
        # Keras comes here twice for a functional subclass's first model.
        if "_shuffle_seed" not in vars(self):
            self._shuffle_seed = make_default_seed()
        self._epochs_begun = 0
        self._has_warned_of_eager_steps = False
        self._seed_call_heeded = seeding.latest
        self._times_changed = 0
        self._evaluating = threading.RLock()  # threads share the metrics' variables
        self._own_distribution = distribution_lib.for_new_models.get()
        object.__setattr__(self, "_written_by_traces", {})  # not tracked, since it may hold layers

    def _maybe_build(self, call_spec: Any) -> None:
        signatures.note_call(self, call_spec.tensor_arguments_dict)
        super()._maybe_build(call_spec)

    # The steps, which a subclass may override.

    def train_step(self, data: Any) -> Any:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        with GradientTape() as tape:
            y, prediction = with_steps_apart(data, y, self._forward(x, training=True))
            loss = self._tracked_loss(x, y, prediction, sample_weight, training=True)
            loss = self.optimizer.scale_loss(loss)
        if weights := self.trainable_weights:
            self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        else:
            warnings.warn("The model has no trainable weights, so fit changes none.", stacklevel=2)
        return self.compute_metrics(x, y, prediction, sample_weight=sample_weight)

    def test_step(self, data: Any) -> Any:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y, prediction = with_steps_apart(data, y, self._forward(x, training=False))
        self._tracked_loss(x, y, prediction, sample_weight, training=False)
        return self.compute_metrics(x, y, prediction, sample_weight=sample_weight)

    def predict_step(self, data: Any) -> Any:
        return self._forward(unpack_x_y_sample_weight(data)[0], training=False)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        y, sample_weight = arranged_like(y_pred, y), arranged_like(y_pred, sample_weight)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().compute_metrics(
            x, arranged_like(y_pred, y), y_pred, arranged_like(y_pred, sample_weight)
        )

    def _forward(self, x: Any, training: bool) -> Any:
        return self(x, training=training) if self._call_has_training_arg else self(x)

    def _tracked_loss(self, x: Any, y: Any, prediction: Any, sample_weight: Any, training: bool) -> Any:
        loss = self._compute_loss(x=x, y=y, y_pred=prediction, sample_weight=sample_weight, training=training)
        self._loss_tracker.update_state(loss, sample_weight=lanes.real_rows(flatten(x)[0][0].shape[0]))
        return loss

    def make_train_function(self, force: bool = False) -> StepFunction:
        return self._make_function("train", force)

    def make_test_function(self, force: bool = False) -> StepFunction:
        return self._make_function("test", force)

    def make_predict_function(self, force: bool = False) -> StepFunction:
        return self._make_function("predict", force)

    def _make_function(self, mode: Mode, force: bool) -> StepFunction:
        current = None if force else getattr(self, f"{mode}_function")
        if current is not None:
            if not (changes := _own_function(current, mode).changes()):
                return _own_function(current, mode)
            self._times_changed += 1
            warn_of_many_traces(self._times_changed, changes[0])
        setattr(self, f"{mode}_function", function := StepFunction(self, mode, current))
        return function

    def _function(self, mode: Mode) -> StepFunction:
        """Through the method that a subclass may override."""
        getattr(self, f"make_{mode}_function")()
        function = _own_function(getattr(self, f"{mode}_function"), mode)
        devices.note_use(function.devices)
        return function

    # Loops

    @filter_traceback
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: Any = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
    ) -> Any:
        self._assert_compile_called("fit")
        if (most := config.max_epochs()) and most < epochs:
            warnings.warn(f"KERAS_MAX_EPOCHS limits fit to {most} epochs.", stacklevel=2)
            epochs = most

        seeding.apply_latest(self)
        data = x, y, sample_weight
        for_training = Options(
            batch_size, steps_per_epoch, shuffle, class_weight, self._shuffle_seed, "train"
        )
        for_validation = Options(validation_batch_size or batch_size, validation_steps)
        validation: Source | None = None
        if validation_split and validation_data is None:
            training, validation = split_sources(self, data, validation_split, for_training, for_validation)
            if self._overrides("evaluate"):
                validation_data = held_out_rows(self, data, validation_split)
        else:
            training = to_source(self, data, for_training)
        build(self, "train", training.example)
        callbacks = runs.callback_list(self, callbacks, verbose, training, epochs)
        if validation is None and validation_data is not None and not self._overrides("evaluate"):
            validation = to_source(self, unpack_x_y_sample_weight(validation_data), for_validation)
        evaluate = self._validation(validation_data, validation, for_validation, callbacks)
        runs.train(
            Loop(self, "train", training),
            callbacks,
            range(initial_epoch, epochs),
            lambda epoch: evaluate() if evaluate and self._should_eval(epoch, validation_freq) else {},
            FitData(validation or validation_data, class_weight),
        )
        return self.history

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(StokerTrainer, method)

    def _validation(
        self, data: Any, held_out: Source | None, options: Options, callbacks: Any
    ) -> Callable[[], Any] | None:
        if data is not None and self._overrides("evaluate"):
            x, y, sample_weight = unpack_x_y_sample_weight(data)
            arguments = {"batch_size": options.batch_size, "steps": options.steps, "callbacks": callbacks}
            return lambda: self.evaluate(x=x, y=y, sample_weight=sample_weight, return_dict=True, **arguments)
        if held_out is None:
            return None
        # One loop for all epochs, so that a GPU gets the data once.
        loop = Loop(self, "test", held_out)
        return lambda: runs.evaluate(loop, callbacks)

    @filter_traceback
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> Any:
        self._assert_compile_called("evaluate")
        source = to_source(self, (x, y, sample_weight), Options(batch_size, steps))
        with self._evaluating:
            logs = runs.evaluate(Loop(self, "test", source), callbacks, verbose)
        return logs if return_dict else self._flatten_metrics_in_order(logs)

    @filter_traceback
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        is_quiet = verbose == 0 and not callbacks and runs.training_source.get() is None
        if is_quiet and steps is None and single_batches.is_one_batch(x, batch_size):
            outputs, structure = flatten(
                single_batches.run(self, "predict", "predict", (x, None, None, None))
            )
            return structure.unflatten([output if output.ndim else output[np.newaxis] for output in outputs])
        source = to_source(self, (x, None, None), Options(batch_size, steps, mode="predict"))
        return runs.predict(Loop(self, "predict", source), callbacks, verbose)

    def _prepare_to_fit(self, x: Any, options: Options) -> Source:
        """For sk.fit_many."""
        self._assert_compile_called("fit")
        seeding.apply_latest(self)
        source = to_source(self, (x, None, None), options)
        build(self, "train", source.example)
        return source

    def _training_program(self, x: Any, y: Any, batch_size: int | None) -> _core.Program:
        """For sk.inspect."""
        self._assert_compile_called("inspect")
        step = self.train_function.in_loop if self.train_function else None
        if x is not None:
            source = to_source(self, (x, y, None), Options(batch_size, mode="train"))
            build(self, "train", source.example)
            step = self._function("train").in_loop
            if compiled := step.compiled(*source.typical_specs()):
                step.latest = compiled.program
        if step is not None and step.is_eager:
            raise ValueError("inspect: this model runs eagerly, op by op, so it has no compiled step.")
        if step is None or step.latest is None:
            raise ValueError("inspect: the model has not been fitted. Pass data: sk.inspect(model, x, y).")
        return step.latest

    # Single batches

    @filter_traceback
    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        self._assert_compile_called("train_on_batch")
        seeding.apply_latest(self)
        return single_batches.run(
            self, "train_on_batch", "train", (x, y, sample_weight, class_weight), return_dict
        )

    @filter_traceback
    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        self._assert_compile_called("test_on_batch")
        with self._evaluating:
            return single_batches.run(self, "test_on_batch", "test", (x, y, sample_weight, None), return_dict)

    @filter_traceback
    def predict_on_batch(self, x: Any) -> Any:
        return single_batches.run(self, "predict_on_batch", "predict", (x, None, None, None))
