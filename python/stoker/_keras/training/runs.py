"""The epochs of fit, evaluate and predict, with their callbacks."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from keras.src import optimizers, tree
from keras.src.callbacks import CallbackList
from keras.src.utils.python_utils import pythonify_logs

from stoker._arrays import spans
from stoker._keras.feeding.source import NO_BATCHES, Source
from stoker._keras.ops.distribution_lib import is_follower
from stoker._keras.ops.states import carried_states
from stoker._keras.patches.ranks import followers_callbacks
from stoker._keras.training.building import build
from stoker._keras.training.epochs import FitData, native_callbacks, run_epoch
from stoker._keras.training.loop import Loop

# The data that this thread's call of fit is training on.
training_source: ContextVar[Source | None] = ContextVar("training_source", default=None)


def callback_list(model: Any, callbacks: Any, verbose: Any, source: Source, epochs: int | None = None) -> Any:
    """Only fit has `epochs`, and a History."""
    if isinstance(callbacks, CallbackList):
        return callbacks
    if is_follower():
        callbacks, verbose = followers_callbacks(tree.flatten(callbacks) if callbacks else []), 0
    return CallbackList(
        callbacks,
        add_history=epochs is not None,
        add_progbar=verbose != 0,
        verbose=verbose,
        epochs=1 if epochs is None else epochs,
        steps=source.steps_per_epoch,
        model=model,
    )


def train(
    loop: Loop, callbacks: Any, epochs: range, validate: Callable[[int], dict[str, Any]], data: FitData
) -> None:
    """`validate` gives an epoch's validation logs, if it has any."""
    if facts := spans.facts:
        facts.end_single_calls()
    token = training_source.set(loop.source)
    for callback in native_callbacks(callbacks):
        callback._peers = callbacks.callbacks
    try:
        with contextlib.closing(loop.source), spans.span(spans.KERAS):
            for callback in native_callbacks(callbacks):
                if (first := callback._begin_fit(loop, data)) is not None:
                    epochs = range(first, epochs.stop)
            _train(loop, callbacks, epochs, validate)
            for callback in native_callbacks(callbacks):
                callback._end_fit()
    finally:
        training_source.reset(token)
        for callback in native_callbacks(callbacks):
            callback._peers = ()
            callback._release()


def _start_averages(optimizer: Any) -> None:
    """With `use_ema`, they are zero until the first update, and loss scaling may have skipped every one."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    averages = getattr(optimizer, "_model_variables_moving_average", None)
    if averages and int(optimizer._iterations) == 0:
        for average, variable in zip(averages, optimizer._trainable_variables, strict=True):
            if average is not None:
                average.assign(variable)


def _train(loop: Loop, callbacks: Any, epochs: range, validate: Callable[[int], dict[str, Any]]) -> None:
    model = loop.model
    model.stop_training = False
    model._function("train")
    callbacks.on_train_begin()
    logs: dict[str, Any] = {}
    first, has_stepped = model._initial_epoch or epochs.start, False
    for epoch in range(first, epochs.stop):
        model.reset_metrics()
        callbacks.on_epoch_begin(epoch)
        # Counted over the model's life, so that repeated calls to fit do not repeat an order.
        model._epochs_begun = max(model._epochs_begun, epoch) + 1
        last = run_epoch(loop, callbacks, lambda: model.stop_training, model._epochs_begun)
        if loop.source.steps_taken == 0:
            if model.stop_training:  # there is nothing to log, and a loss of 0 would pass for the best
                break
            if epoch == first:
                raise ValueError(NO_BATCHES)
            warnings.warn(
                f"Your input ran out of data, so training ends after epoch {epoch} of {epochs.stop}. A "
                "generator is read only once: make it repeat and pass steps_per_epoch, or use a PyDataset.",
                stacklevel=2,
            )
            break
        has_stepped = True
        _start_averages(model.optimizer)
        logs = dict(model._get_metrics_result_or_logs(last))
        try:
            logs.update({f"val_{name}": value for name, value in validate(epoch).items()})
        except ValueError as error:
            error.add_note("This happened on the validation data.")
            raise
        callbacks.on_epoch_end(epoch, logs)
        if model.stop_training:
            break
    if isinstance(model.optimizer, optimizers.Optimizer) and has_stepped:
        model.optimizer.finalize_variable_values(model.trainable_weights)
    callbacks.on_train_end(logs=logs)


@contextlib.contextmanager
def keeping_training_states(model: Any, is_stateful: bool = False) -> Iterator[None]:
    """With stateful windows, what runs during fit leaves the training lanes' states as they were."""
    training = training_source.get()
    is_stateful = training is not None and (training.is_stateful or is_stateful)
    saved = [(state, state.value) for state in carried_states(model)] if is_stateful else []
    try:
        yield
    finally:
        for state, value in saved:
            state.assign(value)


def evaluate(loop: Loop, callbacks: Any = None, verbose: Any = 0) -> dict[str, Any]:
    model = loop.model
    loop.source.rewind()
    build(model, "test", loop.source.example)
    callbacks = callback_list(model, callbacks, verbose, loop.source)
    model.stop_evaluating = False
    callbacks.on_test_begin()
    model.reset_metrics()
    with keeping_training_states(model, loop.source.is_stateful), contextlib.closing(loop.source):
        last = run_epoch(loop, callbacks, lambda: model.stop_evaluating)
    if loop.source.steps_taken == 0:
        raise ValueError(NO_BATCHES)
    logs: dict[str, Any] = pythonify_logs(model._get_metrics_result_or_logs(last))
    callbacks.on_test_end(logs)
    return logs


def predict(loop: Loop, callbacks: Any, verbose: Any) -> Any:
    model = loop.model
    build(model, "predict", loop.source.example)
    callbacks = callback_list(model, callbacks, verbose, loop.source)
    model.stop_predicting = False
    callbacks.on_predict_begin()
    loop.keep_outputs()
    with keeping_training_states(model, loop.source.is_stateful), contextlib.closing(loop.source):
        run_epoch(loop, callbacks, lambda: model.stop_predicting)
    callbacks.on_predict_end()
    return loop.joined_outputs()
