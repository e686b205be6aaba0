"""The files are read back with TensorBoard's own reader."""

import io
import random
import threading
import wave

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image
from processes import run_python
from support import KERAS, Noise, assert_same_weights, classifier, classifier_after, labelled_rows
from tensorboard.backend.event_processing.event_accumulator import (
    STORE_EVERYTHING_SIZE_GUIDANCE,
    EventAccumulator,
)

import stoker as sk
from stoker._keras.training.loop import Loop

Group = sk.summary.Group
X, Y = labelled_rows(200)


def read(folder):
    return EventAccumulator(str(folder), STORE_EVERYTHING_SIZE_GUIDANCE).Reload()


def scalars(folder, tag):
    return {event.step: event.value for event in read(folder).Scalars(tag)}


def pixels(event):
    return np.asarray(Image.open(io.BytesIO(event.encoded_image_string)))


def test_each_kind_comes_back(tmp_path):
    values = np.array([1.0, 2, 2, 9, np.nan, np.inf])
    picture = np.arange(24, dtype="uint8").reshape(2, 4, 3)
    with sk.summary.Writer(tmp_path / "new") as writer:
        writer.scalar("a/b", sk.array(0.5), 2**40)
        writer.histogram("spread", values, 1)
        values[:] = 0  # it was copied
        writer.histogram("flat", keras.Variable(np.ones(3, "float32")), 1)
        writer.image("colour", picture, 2)
        writer.image("grey", np.array([[[-1, 0.5, 2, 0, 0]]] * 2), 2)
        writer.audio("tone", [0.0, 1, -2], 3, sample_rate=8000)
        writer.text("note", "naïve *text*", step=np.int64(4))
    found = read(tmp_path / "new")
    assert scalars(tmp_path / "new", "a/b") == {2**40: 0.5}
    spread, flat = (found.Histograms(tag)[0].histogram_value for tag in ("spread", "flat"))
    assert (spread.min, spread.max, spread.num, spread.sum, sum(spread.bucket)) == (1, 9, 4, 14, 4)
    assert (flat.bucket_limit, flat.bucket) == ([1], [3])
    assert found.Scalars("spread/not_finite")[0].value == 2
    np.testing.assert_array_equal(pixels(found.Images("colour")[0]), picture)
    np.testing.assert_array_equal(pixels(found.Images("grey/1")[0]), [[0, 128, 255, 0, 0]])
    with wave.open(io.BytesIO(found.Audio("tone")[0].encoded_audio_string)) as sound:
        assert (sound.getframerate(), np.frombuffer(sound.readframes(9), "<i2").tolist()) == (
            8000,
            [0, 32767, -32767],
        )
    (note,) = found.Tensors("note")
    assert (note.step, note.tensor_proto.string_val[0].decode()) == (4, "naïve *text*")


def test_it_writes_off_the_callers_thread_and_refuses_bad_values_at_once(tmp_path, monkeypatch):
    from tensorboard.summary.writer.record_writer import RecordWriter

    threads, write = set(), RecordWriter.write
    monkeypatch.setattr(
        RecordWriter, "write", lambda *given: (threads.add(threading.current_thread()), write(*given))
    )
    writer = sk.summary.Writer(tmp_path)
    for kind, value in [
        ("scalar", [1, 2]),
        ("image", np.ones(3)),
        ("image", np.ones((1, 2, 2, 9))),
        ("audio", np.ones((2, 99))),
    ]:
        with pytest.raises(ValueError, match=f"{kind}: 'tag' has shape"):
            getattr(writer, kind)("tag", value, 0)
    writer.scalar("tag", 1, 0)
    writer.flush()
    assert scalars(tmp_path, "tag") == {0: 1}
    assert len(threads) == 1
    assert threading.current_thread() not in threads
    writer.close()
    with pytest.raises(ValueError, match="closed"):
        writer.scalar("tag", 1, 0)


def batches():
    while True:
        yield from ((X[i : i + 32], Y[i : i + 32]) for i in range(0, 200, 32))


@pytest.mark.parametrize("source", ["arrays", "generator", "eager", "replicas"])
@pytest.mark.filterwarnings("ignore:the extra devices make")
def test_steps_and_values_are_those_that_a_batch_hook_sees(source, tmp_path):
    def fit(model, callback):
        data = (
            {"x": batches(), "steps_per_epoch": 7, "shuffle": False}
            if source == "generator"
            else {"x": X, "y": Y}
        )
        with keras.distribution.DataParallel(devices=["cpu"] * (2 if source == "replicas" else 1)).scope():
            return [
                model.fit(**data, epochs=epochs, callbacks=[callback], verbose=0).history for epochs in (2, 1)
            ]

    model, expected = (classifier("sgd", run_eagerly=source == "eager") for _ in range(2))
    seen, kernels = [], [expected.get_weights()[0]]
    hook = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: (seen.append(logs), kernels.append(expected.get_weights()[0]))
    )
    groups = [
        Group(logs=["loss"]),
        Group(3, logs=["accuracy"]),
        Group(5, evaluate=(X[:9], Y[:9]), weights=True),
        Group(7, gradients=True),
    ]
    assert fit(model, sk.callbacks.Summaries(tmp_path, *groups)) == fit(expected, hook)
    assert_same_weights(model, expected)

    assert scalars(tmp_path, "loss") == {step: found["loss"] for step, found in enumerate(seen, 1)}
    assert scalars(tmp_path, "accuracy") == {step: seen[step - 1]["accuracy"] for step in range(3, 22, 3)}
    assert list(scalars(tmp_path, "test/accuracy")) == [5, 10, 15, 20]
    path = model.weights[0].path
    weights, gradients = (read(tmp_path).Histograms(f"{kind}/{path}") for kind in ("weights", "gradients"))
    assert [(e.step, e.histogram_value.max) for e in weights] == [
        (s, kernels[s].max()) for s in (5, 10, 15, 20)
    ]
    assert [event.step for event in gradients] == [7, 14, 21]
    for event in gradients:
        gradient = (kernels[event.step - 1] - kernels[event.step]) / 0.01
        assert event.histogram_value.max == pytest.approx(gradient.max(), abs=1e-4)


def test_a_group_that_is_not_due_is_not_computed_and_the_loop_stays_native(tmp_path, monkeypatch):
    due, returns, run = [], [], Loop.run
    monkeypatch.setattr(
        Loop, "run", lambda self, steps, seconds: returns.append(run(self, steps, 1e9)) or returns[-1]
    )
    rare = Group(
        100,
        images={"kernel": lambda model: due.append(int(model.optimizer.iterations)) or model.weights[0]},
        audio={"bias": lambda model: model.weights[1]},
        text={"name": lambda model: model.name},
    )
    model = classifier()
    model.fit(
        *labelled_rows(250),
        batch_size=1,
        callbacks=[sk.callbacks.Summaries(tmp_path, Group(logs=True), rare)],
        verbose=0,
    )
    assert (due, returns) == ([100, 200], [1, 99, 100, 50])
    found = read(tmp_path)
    assert [event.step for event in found.Images("kernel") + found.Audio("bias")] == [100, 200] * 2
    assert list(scalars(tmp_path, "accuracy")) == list(range(1, 251))


def test_test_metrics_are_right_and_leave_states_and_dropout_alone(tmp_path):
    def trained(callbacks):
        keras.utils.set_random_seed(0)
        model = keras.Sequential(
            [keras.Input((2, 3), 32), layers.Dropout(0.5), layers.GRU(4, stateful=True), layers.Dense(1)]
        )
        model.compile("adam", "mse")
        model.fit(X[:192].reshape(-1, 2, 3), Y[:192], callbacks=callbacks, verbose=0)
        return model

    test = X[:32].reshape(-1, 2, 3), Y[:32]
    group = Group(2, evaluate=test, histograms={"noisy": lambda model: model(test[0], training=True)})
    model, expected = trained([sk.callbacks.Summaries(tmp_path, group)]), trained([])
    assert_same_weights(model, expected)
    assert list(scalars(tmp_path, "test/loss")) == [2, 4, 6]


class Augmented(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.order, self.random = np.arange(200), np.random.default_rng(0)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        rows = self.order[50 * index :][:50]
        return X[rows] + self.random.normal(size=(50, 6)) + np.random.normal(size=(50, 6)), Y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.order)


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize("evaluated", ["own", "training", "validation"])
@pytest.mark.parametrize(
    "layer", [Noise, lambda: Noise(keras.random.SeedGenerator(3))], ids=["global", "loose"]
)
def test_no_random_number_or_order_of_the_run_changes(layer, evaluated, run_eagerly, tmp_path):
    def fit(is_observed):
        model = classifier_after(layer, run_eagerly=run_eagerly)
        data = {name: Augmented() for name in ("own", "training", "validation")}
        group = Group(
            3, evaluate=data[evaluated], scalars={"draw": lambda _: np.random.rand() + random.random()}
        )
        callbacks = [sk.callbacks.Summaries(tmp_path, group)] * is_observed
        history = model.fit(
            data["training"], validation_data=data["validation"], epochs=2, callbacks=callbacks, verbose=0
        )
        return history.history, model.get_weights(), keras.random.normal((2,)).numpy(), random.random()

    np.testing.assert_equal(fit(True), fit(False))
    assert list(scalars(tmp_path, "test/loss")) == [3, 6]


def test_a_function_keeps_its_own_variables(tmp_path):
    calls = keras.Variable(0.0, trainable=False)
    group = Group(2, scalars={"calls": lambda _: calls.assign_add(1)})
    classifier().fit(X, Y, callbacks=[sk.callbacks.Summaries(tmp_path, group)], verbose=0)
    assert scalars(tmp_path, "calls") == {2: 1, 4: 2, 6: 3}


def test_bad_groups(tmp_path):
    for make, error, words in [
        (lambda: Group(0, logs=True), ValueError, "at least 1"),
        (lambda: sk.callbacks.Summaries(tmp_path, Group(evaluate=batches())), TypeError, "only once"),
        (lambda: Group(5), ValueError, "nothing to write"),
        (lambda: Group(images={"tag": X}), TypeError, "tags to functions"),
        (lambda: sk.callbacks.Summaries(tmp_path, ["loss"]), TypeError, "then groups"),
        (
            lambda: classifier().fit(
                X, Y, callbacks=[sk.callbacks.Summaries(tmp_path, Group(logs=["acc"]))], verbose=0
            ),
            ValueError,
            "no number 'acc'. They have",
        ),
    ]:
        with pytest.raises(error, match=words):
            make()


@pytest.mark.parametrize("make", [sk.callbacks.Summaries, keras.callbacks.TensorBoard])
def test_an_unwritable_folder_gives_one_warning(make, tmp_path):
    (tmp_path / "file").touch()
    model = classifier()
    with pytest.warns(RuntimeWarning, match="cannot be written to") as caught:
        model.fit(
            X, Y, epochs=3, validation_split=0.2, callbacks=[make(tmp_path / "file" / "logs")], verbose=0
        )
    assert (len(caught), int(model.optimizer.iterations)) == (1, 15)


def test_a_disk_that_fills_gives_one_warning_and_keeps_what_was_written(tmp_path):
    result = run_python(
        """
        import resource, signal, sys, warnings
        import stoker as sk
        sys.path.insert(0, sys.argv[2])
        from support import classifier, labelled_rows
        warnings.simplefilter("always")
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        model = classifier()
        model.fit(*labelled_rows(3200), epochs=9, callbacks=[sk.callbacks.Summaries(sys.argv[1])], verbose=0)
        print(int(model.optimizer.iterations))
        """,
        tmp_path,
        __file__.rpartition("/")[0],
    )
    assert (result.stderr.count("RuntimeWarning"), "Traceback" in result.stderr, result.stdout) == (
        1,
        False,
        "900\n",
    )
    assert len(scalars(tmp_path, "loss")) > 50


def test_keras_own_callback_needs_no_tensorflow(tmp_path, monkeypatch):
    returns, run = [], Loop.run
    monkeypatch.setattr(
        Loop, "run", lambda self, steps, seconds: returns.append(run(self, steps, 1e9)) or returns[-1]
    )
    model = classifier()
    callback = keras.callbacks.TensorBoard(
        tmp_path, histogram_freq=1, write_images=True, write_steps_per_second=True
    )
    history = model.fit(X, Y, epochs=2, validation_data=(X, Y), callbacks=[callback], verbose=0).history
    assert returns == [1, 6] * 4
    assert scalars(tmp_path / "train", "epoch_loss") == dict(enumerate(history["loss"]))
    assert scalars(tmp_path / "validation", "epoch_accuracy") == dict(enumerate(history["val_accuracy"]))
    found = read(tmp_path / "train")
    # Keras 3.13 gives both layers' kernels one tag.
    tag, count = (model.weights[0].path, 2) if KERAS >= (3, 14) else ("kernel", 4)
    assert len(found.Histograms(f"{tag}/histogram")) == len(found.Images(f"{tag}/image")) == count
    assert found.Tensors("keras")[0].tensor_proto.string_val[0].decode() == model.to_json()

    model.fit(X, Y, callbacks=[keras.callbacks.TensorBoard(tmp_path / "often", update_freq=3)], verbose=0)
    steps = [3, 6] if KERAS >= (3, 15) else [1, 2, 3, 4, 5, 6, 7]  # older ones never advance their counter
    assert list(scalars(tmp_path / "often" / "train", "batch_loss")) == steps
