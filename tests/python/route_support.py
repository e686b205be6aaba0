"""The routes by which a drawn problem can be trained and run. Each must give what a plain `fit` does."""

import itertools
import os
import random
import tempfile

import keras
import numpy as np
import pytest
from keras import tree

import stoker as sk
from stoker.summary import Group

EPOCHS = 2
# For routes whose arithmetic differs. The others must give the same bits.
TOLERANCES = {"float32": 2e-4, "float64": 1e-6, "mixed_float16": 0.03, "mixed_bfloat16": 0.15}


# A range such as 20-319, for the long form.
LONG_FORM = os.environ.get("ROUTE_SEEDS")


def seeds(quick):
    first, _, last = (LONG_FORM or quick).partition("-")
    return range(int(first), int(last or first) + 1)


class Batches(keras.utils.PyDataset):
    def __init__(self, batches, **options):
        super().__init__(**options)
        self._batches = list(batches)

    def __len__(self):
        return len(self._batches)

    def __getitem__(self, index):
        return self._batches[index]


def outcome(model, logs=None):
    """Metrics have the numbered names of their layers, so they go by position."""
    state = [*model.weights, *model.optimizer.variables]
    return [*(v.numpy() for v in state), *map(np.array, (logs or {}).values())]


def assert_same(found, expected, what, tolerance=0):
    found, expected = tree.flatten(found), tree.flatten(expected)
    assert len(found) == len(expected), what
    for i, pair in enumerate(zip(found, expected, strict=True)):
        ours, theirs = (np.asarray(x).astype("float64") for x in pair)
        scale = max(1, np.abs(theirs).max())
        np.testing.assert_allclose(
            ours, theirs, 0, tolerance * scale, False, f"{what}, item {i}", strict=True
        )


def fit_options(problem, shuffle, form=None):
    x, y, *weights = problem.data(form=form, frames=True)
    return {
        "x": x,
        "y": y,
        "sample_weight": weights[0] if weights else None,
        "class_weight": problem.class_weight,
        "validation_data": problem.data(slice(5), form),
        "batch_size": problem.batch_size,
        "epochs": EPOCHS,
        "shuffle": shuffle,
        "verbose": 0,
    }


def fitted(problem, shuffle, form=None, callbacks=None, **compile_options):
    model = problem.model(**compile_options)
    return outcome(model, model.fit(**fit_options(problem, shuffle, form), callbacks=callbacks).history)


def held_out(problem):
    return [problem.data(slice(i, min(i + problem.batch_size, 5))) for i in range(0, 5, problem.batch_size)]


def fitted_on_stream(problem, source, **options):
    model = problem.model()
    validation = Batches(held_out(problem))
    history = model.fit(
        source, epochs=EPOCHS, shuffle=False, verbose=0, validation_data=validation, **options
    )
    return outcome(model, history.history)


def by_single_batches(problem, form):
    model = problem.model()
    for _ in range(EPOCHS):
        for batch in problem.batches(form):
            model.train_on_batch(*batch, class_weight=problem.class_weight)
        for batch in held_out(problem):  # Keras' recurrent layers draw their dropout masks here too
            model.test_on_batch(*batch)
    model.optimizer.finalize_variable_values(model.trainable_weights)
    return outcome(model)


def by_hand(problem):
    model = problem.model()
    model.optimizer.build(model.trainable_weights)
    for _ in range(EPOCHS):
        for x, y, *weights in problem.batches(with_class_weights=True):
            with sk.GradientTape() as tape:
                loss = model.compute_loss(x, y, model(x, training=True), *weights)
                loss = model.optimizer.scale_loss(loss)
            model.optimizer.apply(tape.gradient(loss, model.trainable_weights))
        for x, *_ in held_out(problem):
            model(x)
    model.optimizer.finalize_variable_values(model.trainable_weights)
    return outcome(model)


def among_many(problem):
    models = [problem.model() for _ in range(2)]
    histories = sk.fit_many(models, **fit_options(problem, shuffle=True))
    for history in histories:
        if isinstance(history, Exception):
            raise history
    return [outcome(model, history.history) for model, history in zip(models, histories, strict=True)]


class Crash(keras.callbacks.Callback):
    def __init__(self, steps):
        self._steps_left = steps

    def on_train_batch_end(self, batch, logs=None):
        self._steps_left -= 1
        if self._steps_left < 0:
            raise InterruptedError


def observers(problem, folder):
    return {
        "Checkpoint": lambda: sk.callbacks.Checkpoint(f"{folder}/checkpoints", every=2),
        "NaNGuard": sk.callbacks.NaNGuard,
        "Summaries": lambda: sk.callbacks.Summaries(
            f"{folder}/logs",
            Group(every=1, logs=True),
            Group(every=2, evaluate=problem.data(slice(4)), weights=True, gradients=True),
        ),
        "a hook": lambda: keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None),
    }


def check_observers(problem, expected, groups):
    for names in groups:
        with tempfile.TemporaryDirectory() as folder:
            callbacks = [observers(problem, folder)[name]() for name in names]
            assert_same(fitted(problem, True, callbacks=callbacks), expected, " with ".join(names))
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = observers(problem, folder)["Checkpoint"]
        with pytest.raises(InterruptedError):
            fitted(problem, True, callbacks=[checkpoint(), Crash(1)])
        assert_same(fitted(problem, True, callbacks=[checkpoint()]), expected, "a resumed run")


def check_training(problem):
    tolerance, form = TOLERANCES[problem.policy], problem.seed
    expected = fitted(problem, shuffle=False)
    assert all(np.isfinite(x.astype("float64")).all() for x in expected)
    assert_same(fitted(problem, False, form), expected, "arrays as people keep them")
    steps = -(-problem.rows // problem.batch_size)
    endless = (batch for turn in itertools.count() for batch in problem.batches(form + turn, True))
    assert_same(fitted_on_stream(problem, endless, steps_per_epoch=steps), expected, "a generator")
    dataset = Batches(problem.batches(form), workers=1 + form % 2)
    assert_same(
        fitted_on_stream(problem, dataset, class_weight=problem.class_weight), expected, "a PyDataset"
    )
    state = by_single_batches(problem, form)
    assert_same(state, expected[: len(state)], "train_on_batch")
    assert_same(by_hand(problem), state, "model(x) under a tape", tolerance)

    expected = fitted(problem, shuffle=True)
    assert_same(fitted(problem, True, form, run_eagerly=True), expected, "run_eagerly", tolerance)
    assert_same(among_many(problem), [expected] * 2, "fit_many")
    names = list(observers(problem, None))
    groups = [*itertools.combinations(names, 1), *itertools.permutations(names, 2)]
    check_observers(problem, expected, groups if LONG_FORM else random.Random(form).sample(groups, 3))


def check_inference(problem):
    model, tolerance, form = problem.model(), TOLERANCES[problem.policy], problem.seed
    clean = problem.data()
    expected = model.predict(clean[0], problem.rows, verbose=0)
    loss = model.evaluate(*clean[:2], problem.rows, 0, *clean[2:])
    for turn in range(4):
        x, y, *weights = problem.data(form=form + turn // 2)  # each twice, for the shortcuts
        assert_same(model.predict_on_batch(x), expected, "predict_on_batch")
        assert_same(model.test_on_batch(x, y, *weights), loss, "test_on_batch")
    assert_same(model(x), expected, "model(x)", tolerance)
    assert_same(sk.compile(model)(x), expected, "sk.compile", tolerance)
    in_batches = model.predict(x, problem.batch_size, verbose=0)
    assert_same(in_batches, expected, "predict in batches", tolerance)
    assert_same(model.predict(problem.batches(form), verbose=0), in_batches, "predict on a generator")
