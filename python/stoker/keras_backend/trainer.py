"""fit, evaluate and predict. Keras' own layers, losses, metrics and optimizers are traced into a step."""

import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Any

from keras.src import backend, optimizers, tree
from keras.src.backend import config
from keras.src.callbacks import CallbackList
from keras.src.random.seed_generator import make_default_seed
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight
from keras.src.trainers.trainer import Trainer
from keras.src.utils.python_utils import pythonify_logs
from keras.src.utils.traceback_utils import filter_traceback

from stoker import _core, _spans
from stoker._tape import GradientTape
from stoker._trees import flatten
from stoker.keras_backend.array_batches import ArrayBatches
from stoker.keras_backend.array_data import ArrayData, is_array_data, to_array_data
from stoker.keras_backend.batches import Batches
from stoker.keras_backend.distribution_lib import is_follower
from stoker.keras_backend.epochs import native_callbacks, run_epoch
from stoker.keras_backend.ranks import followers_callbacks
from stoker.keras_backend.single_batches import is_one_batch, run_batch
from stoker.keras_backend.steps import Step, StepFunction
from stoker.keras_backend.streamed_batches import StreamedBatches


class StokerTrainer(Trainer):
    def __init__(self) -> None:
        super().__init__()
        self.train_function: StepFunction | None = None
        self.test_function: StepFunction | None = None
        self.predict_function: StepFunction | None = None
        self._shuffle_seed = make_default_seed()
        self._epochs_begun = 0
        self._has_warned_of_eager_steps = False

    # The steps, which a subclass may override.

    def train_step(self, data: Any) -> Any:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        with GradientTape() as tape:
            prediction = self._forward(x, training=True)
            loss = self._tracked_loss(x, y, prediction, sample_weight, training=True)
            loss = self.optimizer.scale_loss(loss)
        if weights := self.trainable_weights:
            self.optimizer.apply(tape.gradient(loss, weights), weights)
        else:
            warnings.warn("The model has no trainable weights, so fit changes none.", stacklevel=2)
        return self.compute_metrics(x, y, prediction, sample_weight=sample_weight)

    def test_step(self, data: Any) -> Any:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        prediction = self._forward(x, training=False)
        self._tracked_loss(x, y, prediction, sample_weight, training=False)
        return self.compute_metrics(x, y, prediction, sample_weight=sample_weight)

    def predict_step(self, data: Any) -> Any:
        return self._forward(unpack_x_y_sample_weight(data)[0], training=False)

    def _forward(self, x: Any, training: bool) -> Any:
        return self(x, training=training) if self._call_has_training_arg else self(x)

    def _tracked_loss(self, x: Any, y: Any, prediction: Any, sample_weight: Any, training: bool) -> Any:
        loss = self._compute_loss(x=x, y=y, y_pred=prediction, sample_weight=sample_weight, training=training)
        self._loss_tracker.update_state(loss, sample_weight=flatten(x)[0][0].shape[0])
        return loss

    def _make_step(
        self, current: StepFunction | None, function: Callable[[Any], Any], force: bool
    ) -> StepFunction:
        return current if current and not force and current.is_current() else StepFunction(self, function)

    def make_train_function(self, force: bool = False) -> StepFunction:
        self.train_function = self._make_step(self.train_function, self.train_step, force)
        return self.train_function

    def make_test_function(self, force: bool = False) -> StepFunction:
        self.test_function = self._make_step(self.test_function, self.test_step, force)
        return self.test_function

    def make_predict_function(self, force: bool = False) -> StepFunction:
        self.predict_function = self._make_step(self.predict_function, self.predict_step, force)
        return self.predict_function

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

        validation: Batches | None = None
        validation_batch_size = validation_batch_size or batch_size
        if validation_data is not None:
            val_x, val_y, val_weight = unpack_x_y_sample_weight(validation_data)
            validation = self._batches(val_x, val_y, val_weight, validation_batch_size, validation_steps)
        training: Batches
        if is_array_data(x):
            data = to_array_data(self, x, y, sample_weight, class_weight)
            if validation_split and validation is None:
                data = data.split(validation_split)[0]
                # Class weights are for training only.
                held_out = to_array_data(self, x, y, sample_weight).split(validation_split)[1]
                validation = ArrayBatches(held_out, validation_batch_size, validation_steps)
            training = ArrayBatches(data, batch_size, steps_per_epoch, shuffle, self._shuffle_seed)
        elif validation_split and validation is None:
            raise ValueError(
                f"validation_split needs arrays, but x is a {type(x).__name__}. Pass validation_data."
            )
        else:
            training = self._batches(
                x, y, sample_weight, batch_size, steps_per_epoch, shuffle=shuffle, class_weight=class_weight
            )
        self._build_for(training.example, "train_step")

        callbacks = self._callback_list(callbacks, verbose, epochs, training, add_history=True)
        if facts := _spans.facts:
            facts.end_single_calls()
        try:
            with _spans.span(_spans.KERAS):
                self._run_epochs(training, validation, callbacks, initial_epoch, epochs, validation_freq)
        finally:
            for callback in native_callbacks(callbacks):
                callback._peers = ()
                callback._release()
        return self.history

    def _run_epochs(
        self,
        training: Batches,
        validation: Batches | None,
        callbacks: Any,
        initial_epoch: int,
        epochs: int,
        validation_freq: Any,
    ) -> None:
        self.stop_training = False
        logs: dict[str, Any] = {}
        self.make_train_function()
        for callback in native_callbacks(callbacks):
            callback._peers = callbacks.callbacks
        callbacks.on_train_begin()
        for epoch in range(self._initial_epoch or initial_epoch, epochs):
            self.reset_metrics()
            callbacks.on_epoch_begin(epoch)
            # Counted over the model's life, so that repeated calls to fit do not repeat an order.
            self._epochs_begun = max(self._epochs_begun, epoch) + 1
            training.start_epoch(
                (self.train_function or self.make_train_function()).in_loop, self._epochs_begun
            )
            last = run_epoch(
                training, callbacks, "train", self.steps_per_execution, lambda: self.stop_training
            )
            training.end_training_epoch()
            logs = dict(self._get_metrics_result_or_logs(last))
            if validation is not None and self._should_eval(epoch, validation_freq):
                logs.update(
                    {f"val_{name}": value for name, value in self._validate(validation, callbacks).items()}
                )
            callbacks.on_epoch_end(epoch, logs)
            if self.stop_training:
                break
        if isinstance(self.optimizer, optimizers.Optimizer) and epochs > 0:
            self.optimizer.finalize_variable_values(self.trainable_weights)
        callbacks.on_train_end(logs=logs)

    def _validate(self, batches: Batches, callbacks: Any) -> Any:
        try:
            # Through evaluate, which a subclass may override.
            return self.evaluate(batches, callbacks=callbacks, return_dict=True)
        except ValueError as error:
            error.add_note("This happened on the validation data.")
            raise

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
        batches = x if isinstance(x, Batches) else self._batches(x, y, sample_weight, batch_size, steps)
        batches.rewind()
        self._build_for(batches.example, "test_step")
        callbacks = self._callback_list(callbacks, verbose, 1, batches)
        self.stop_evaluating = False
        callbacks.on_test_begin()
        self.reset_metrics()
        batches.start_epoch(self.make_test_function().in_loop)
        last = run_epoch(batches, callbacks, "test", self.steps_per_execution, lambda: self.stop_evaluating)
        logs = pythonify_logs(self._get_metrics_result_or_logs(last))
        callbacks.on_test_end(logs)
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
        if verbose == 0 and not callbacks and steps is None and is_one_batch(x, batch_size):
            return self._predict_batch("predict", x)
        batches = self._batches(x, None, None, batch_size, steps)
        if not self.built:
            self._build_for_prediction(batches.example())
        callbacks = self._callback_list(callbacks, verbose, 1, batches)
        self.stop_predicting = False
        callbacks.on_predict_begin()
        batches.start_epoch(self.make_predict_function().in_loop)
        batches.keep_outputs()
        run_epoch(batches, callbacks, "predict", self.steps_per_execution, lambda: self.stop_predicting)
        callbacks.on_predict_end()
        return batches.joined_outputs()

    def _build_for(self, example: Callable[[], Any], step: str) -> None:
        if getattr(type(self), step) is not getattr(StokerTrainer, step):
            # Only a step of the user's own knows what its data is for, so its trace builds what it calls.
            if "state" in inspect.signature(getattr(self, step)).parameters:
                raise TypeError(
                    f"{step}(self, state, data) is the form for JAX. Under Stoker it is {step}(self, data), "
                    "and takes gradients with sk.GradientTape."
                )
            return
        compiled = (self._compile_metrics, self._compile_loss)
        if all(part.built for part in (*self._flatten_layers(), *compiled) if part is not None):
            self._symbolic_build()  # the optimizer, at most, so the data is left alone
            return
        batch = example()
        try:
            self._symbolic_build(data_batch=batch)
        except (AttributeError, TypeError) as error:
            if unpack_x_y_sample_weight(batch)[1] is None and self.loss is not None and "None" in str(error):
                raise ValueError(
                    "y is None, but the compiled loss and metrics need targets. Pass y."
                ) from error
            raise
        except ValueError as error:
            x, y, _ = unpack_x_y_sample_weight(batch)
            given = [[tuple(leaf.shape) for leaf in flatten(nest)[0]] for nest in (x, y)]
            error.add_note(
                f"A batch of x has shapes {given[0]}, and of y {given[1]}. They must fit the model."
            )
            raise
        except RuntimeError as error:
            # Keras reports these as a failure to build, which hides the remedy.
            if isinstance(error.__context__, NotImplementedError | _core.TraceError):
                raise error.__context__ from None
            raise

    def _build_for_prediction(self, batch: Any) -> None:
        leaves, structure = flatten(batch)
        symbolic = structure.unflatten([backend.KerasTensor(leaf.shape, leaf.dtype) for leaf in leaves])
        backend.compute_output_spec(self.predict_step, symbolic)

    def _batches(
        self, x: Any, y: Any, sample_weight: Any, batch_size: Any, steps: Any, **for_training: Any
    ) -> Batches:
        if x is None or is_array_data(x):
            return ArrayBatches(to_array_data(self, x, y, sample_weight), batch_size, steps)
        if "stoker.data" in sys.modules:
            from stoker.keras_backend.window_batches import WindowBatches, is_native

            if is_native(x):
                if y is not None or sample_weight is not None:
                    raise ValueError(
                        "Windows bring their own targets. Pass y to Windows, and no sample_weight."
                    )
                shuffle, class_weight = for_training.get("shuffle"), for_training.get("class_weight")
                return WindowBatches(x, steps, bool(shuffle), class_weight, self._shuffle_seed)
        return StreamedBatches(
            x=x,
            y=y,
            sample_weight=sample_weight,
            batch_size=batch_size,
            steps_per_epoch=steps,
            **for_training,
        )

    def _callback_list(
        self, callbacks: Any, verbose: Any, epochs: int, batches: Batches, **options: Any
    ) -> Any:
        if isinstance(callbacks, CallbackList):
            return callbacks
        if is_follower():
            callbacks, verbose = followers_callbacks(tree.flatten(callbacks) if callbacks else []), 0
        return CallbackList(
            callbacks,
            add_progbar=verbose != 0,
            verbose=verbose,
            epochs=epochs,
            steps=batches.steps_per_epoch,
            model=self,
            **options,
        )

    def _prepare_to_fit(self, x: Any, batch_size: int | None) -> None:
        """For sk.fit_many."""
        self._assert_compile_called("fit")
        self._build_for(self._batches(x, None, None, batch_size, None).example, "train_step")

    def _training_program(self, x: Any, y: Any, batch_size: int | None) -> _core.Program:
        """For sk.inspect."""
        self._assert_compile_called("inspect")
        step = self.train_function.in_loop if self.train_function else None
        if x is not None:
            batches = self._batches(x, y, None, batch_size, None)
            self._build_for(batches.example, "train_step")
            step = self.make_train_function().in_loop
            batches.compile(step)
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
        return self._logs_on_batch("train", (x, y, sample_weight), class_weight, return_dict)

    @filter_traceback
    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        self._assert_compile_called("test_on_batch")
        return self._logs_on_batch("test", (x, y, sample_weight), None, return_dict)

    @filter_traceback
    def predict_on_batch(self, x: Any) -> Any:
        return self._predict_batch("predict_on_batch", x)

    def _predict_batch(self, method: str, x: Any) -> Any:
        def prepare() -> tuple[ArrayData, Step]:
            data = to_array_data(self, x)
            if not self.built:
                self._build_for_prediction(data.structure.unflatten(data.columns))
            return data, self.make_predict_function().in_loop

        return run_batch(method, self.make_predict_function, (x, None), prepare, None)

    def _logs_on_batch(
        self,
        kind: str,
        batch: tuple[Any, Any, Any],
        class_weight: Any,
        return_dict: bool,
    ) -> Any:
        make_step = self.make_train_function if kind == "train" else self.make_test_function

        def prepare() -> tuple[ArrayData, Step]:
            data = to_array_data(self, *batch, class_weight)
            self._build_for(lambda: data.structure.unflatten(data.columns), f"{kind}_step")
            return data, make_step().alone

        present = (
            pythonify_logs
            if return_dict
            else lambda logs: self._flatten_metrics_in_order(pythonify_logs(logs))
        )
        return run_batch(
            f"{kind}_on_batch", make_step, ((*batch, class_weight), return_dict), prepare, present
        )
