"""model.export(format="stoker") and sk.load."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from export_support import MODELS, chain, data_for, two_towers, unet, unsettled
from keras import layers, ops
from processes import run_python

import stoker as sk
from stoker._tools.cli import main

STORED = Path(__file__).parent / "fixtures/model-v1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.stoker"


def shipped(model, path, **options):
    model.export(path, format="stoker", verbose=False, **options)
    return sk.load(path)


def assert_same_bits(model, loaded, x):
    np.testing.assert_equal(loaded.predict(x), model.predict(x, verbose=0))


def small():
    return unsettled(chain((3,), layers.Dense(4, "relu"), layers.Dense(2, name="y")))


@pytest.mark.parametrize("name", MODELS)
def test_a_file_gives_the_bits_of_predict(name, path):
    make, sizes = MODELS[name]
    model = unsettled(make())
    loaded = shipped(model, path)
    for size in sizes:
        assert_same_bits(model, loaded, data_for(model, *size))


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16", "float64"])
def test_every_precision(policy, path):
    stack = [
        layers.Conv1D(8, 3, dtype=policy),
        layers.LayerNormalization(dtype=policy),
        layers.GRU(4, dtype=policy),
    ]
    model = unsettled(chain((None, 3), *stack, dtype="float64" if policy == "float64" else "float32"))
    assert_same_bits(model, shipped(model, path), data_for(model, 5, 9))


def test_what_follows_from_the_weights_alone_is_computed_once(path):
    sources, targets = np.random.default_rng(0).integers(0, 500, (2, 9000))

    class Network(layers.Layer):
        def build(self, shape):
            self.nodes = self.add_weight((500, 16))

        def call(self, chosen):
            return ops.take(ops.segment_sum(ops.take(self.nodes, sources, 0), targets, 500), chosen, 0)

    model, x = chain((), Network(), dtype="int32"), np.int32([3, 499])
    loaded = shipped(model, path)
    assert_same_bits(model, loaded, x)
    with sk.profile() as profile:
        loaded.predict(x)
    assert 0 < sum(layer.bytes for layer in profile.layers) < 500 * 16 * 4


def test_a_quantised_model(path):
    model = unsettled(chain((7,), layers.Embedding(9, 32), layers.Dense(48), dtype="int32"))
    model.quantize("int8")
    assert_same_bits(model, shipped(model, path), data_for(model, 5))


def test_a_file_does_not_depend_on_the_processor(path):
    model = unsettled(MODELS["strided"][0]())
    model.export(path)
    first = path.read_bytes()
    sk.configure(simd=sk.simd_targets()[-1], threads=1)
    assert_same_bits(model, shipped(model, path), data_for(model, 2, 20, 20))
    assert path.read_bytes() == first


def test_inputs_come_by_name_or_in_order_and_in_any_dtype_that_holds_them(path):
    model = unsettled(two_towers())
    loaded, x = shipped(model, path), data_for(model, 40, 4)
    expected = model.predict(x, verbose=0)
    assert (loaded.input_names, loaded.output_names) == (["age", "ids"], ["kind", "score"])
    kept_otherwise = {
        "ids": pd.DataFrame(x["ids"].astype("float64")),
        "age": x["age"][:, 0].tolist(),
        "more": 1,
    }
    for given in ([x["age"], x["ids"]], kept_otherwise, {**x, "ids": np.asfortranarray(x["ids"], ">i2")}):
        np.testing.assert_equal(loaded.predict(given), expected)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x["age"], r"must hold \['age', 'ids'\]"),
        (lambda x: {"age": x["age"]}, r"the keys \['age'\]"),
        (lambda x: {**x, "age": x["age"][:3]}, "Elsewhere, batch is 3"),
        (lambda x: {**x, "ids": x["ids"] + 0.5}, "'ids' takes int64, which cannot hold"),
        (
            lambda x: {**x, "age": np.ones((5, 2))},
            r"'age' must be float32\(batch, 1\), but is float32\(5, 2\)",
        ),
        (lambda x: {**x, "age": np.ma.masked_less(x["age"], 9)}, "masked entries"),
    ],
)
def test_wrong_inputs_are_named(change, words, path):
    model = two_towers()
    with pytest.raises(ValueError, match=words):
        shipped(model, path).predict(change(data_for(model, 5, 2)))


def test_sizes_that_the_model_cannot_take_are_told(path, capsys):
    model = unet()
    model.export(path)
    assert "'image_1' must be a multiple of 4" in capsys.readouterr().out
    with pytest.raises(ValueError, match="image_2 is 10, but the model needs a multiple of 4"):
        sk.load(path).predict(np.ones((1, 8, 10, 2)))


def test_an_axis_that_cannot_stay_free_is_named_and_may_be_fixed(path):
    looped = layers.Lambda(lambda x: sum(x[:, i] * i for i in range(x.shape[1])), (2,), name="looped")
    model = chain((None, 2), looped)
    with pytest.raises(ValueError, match=r"axis 1 of the input 'x' free: the layer '.*looped'"):
        model.export(path)
    loaded = shipped(model, path, input_signature=[keras.InputSpec("float32", (None, 7, 2))])
    assert_same_bits(model, loaded, data_for(model, 3, 7))


@pytest.mark.parametrize(
    "part",
    [np.s_[2:4], np.s_[20:25], np.s_[600:601], np.s_[-5:-2], np.s_[:1000], np.s_[20:30:2], np.s_[::-3]],
    ids=str,
)
def test_a_slice_is_right_at_every_size_near_its_bounds_or_is_refused(part, path):
    model = chain((None,), layers.Lambda(lambda x: x[:, part], (None,)))
    try:
        loaded = shipped(model, path)
    except ValueError:
        assert part.step is not None
        return
    for length in (*range(1, 33), *range(598, 604), *range(998, 1003)):
        x = np.arange(length, dtype="float32")[None]
        np.testing.assert_array_equal(loaded.predict(x), x[:, part])


def branching(condition):
    layer = layers.Lambda(lambda x: x * 2 if condition(*ops.shape(x)[:3]) else x, lambda shape: shape)
    return keras.Sequential([keras.Input((None, None, 1), name="x"), layer])


@pytest.mark.parametrize(
    ("condition", "taken"),
    [
        (lambda n, h, w: min(h, w) > 600, (1, 601, 700)),
        (lambda n, h, w: max(h, w) < 20, (1, 19, 19)),
        (lambda n, h, w: (h, w) == (224, 224), (1, 224, 224)),
        (lambda n, h, w: h // 16 == 19, (1, 319, 3)),
        (lambda n, h, w: n == 77 and 3 * w + 1 in (301, 604), (77, 2, 201)),
    ],
)
def test_a_python_branch_on_sizes_is_followed(condition, taken, path):
    model = branching(condition)
    loaded = shipped(model, path)
    assert condition(*taken)
    for size in (taken, *(taken + sign * np.eye(3, dtype=int)[axis] for sign in (1, -1) for axis in (1, 2))):
        np.testing.assert_array_equal(loaded.predict(np.ones((*size, 1)), 99), 1 + condition(*size))


@pytest.mark.parametrize(
    "condition",
    [
        lambda n, h, w: h % 500 == 0,
        lambda n, h, w: not w % 7,
        lambda n, h, w: h == w,
        lambda n, h, w: h > 3 * w,
    ],
)
def test_a_branch_that_no_ranges_describe_is_refused(condition, path):
    with pytest.raises(ValueError, match=r"cannot keep axis [12] of the input 'x' free"):
        branching(condition).export(path)


def test_an_optional_input_is_there_or_not(path):
    class Plus(layers.Layer):
        def call(self, a, b=None):
            return a if b is None else a + b

    inputs = [keras.Input((2,), name="a"), keras.Input((2,), name="b", optional=True)]
    model, a = keras.Model(inputs, Plus()(*inputs)), np.ones((3, 2))
    with pytest.raises(ValueError, match="None in its place"):
        shipped(model, path).predict([a, None])
    loaded = shipped(model, path, input_signature=[[keras.InputSpec("float32", (None, 2)), None]])
    np.testing.assert_array_equal(loaded.predict(a), a)


def test_a_subclassed_model(path):
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.table, self.head = layers.Embedding(9, 4), layers.Dense(2)

        def call(self, x):
            return self.head(ops.mean(self.table(x[0]), 1) * x[1]), x[1] + 1

    model, x = Own(), (np.arange(15).reshape(5, 3) % 9, np.ones((5, 1), "float32"))
    with pytest.raises(ValueError, match="never been called"):
        model.export(path)
    model.predict(x, verbose=0)
    assert_same_bits(model, shipped(model, path), x)


def test_a_model_that_calls_itself_built(path):
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner, self.built = small(), True

        def call(self, x):
            return self.inner(x)

    model, x = Own(), np.ones((5, 3))
    model.predict(x, verbose=0)
    assert_same_bits(model, shipped(model, path), x[:2])


def test_a_stateful_model_goes_on_from_its_state(path):
    model = keras.Sequential([keras.Input((None, 2), 3), layers.LSTM(4, stateful=True)])
    x = data_for(model, 3, 5)
    model.predict(x, verbose=0)
    loaded = shipped(model, path)
    for _ in range(2):
        assert_same_bits(model, loaded, x)


def test_an_export_leaves_the_model_as_it_was_and_the_file_does_not_follow_it(path):
    model, x = small(), np.ones((2, 3))
    before = model.predict(x, verbose=0)
    loaded = shipped(model, path)
    np.testing.assert_array_equal(model.predict(x, verbose=0), before)
    model.set_weights([2 * weight for weight in model.get_weights()])
    np.testing.assert_array_equal(loaded.predict(x), before)


def test_many_threads(path):
    model = unsettled(MODELS["transformer"][0]())
    loaded, batches = shipped(model, path), [data_for(model, rows, 6) for rows in (1, 2, 9)]
    expected = [model.predict(x, verbose=0) for x in batches]
    with ThreadPoolExecutor(6) as threads:
        np.testing.assert_equal(list(threads.map(loaded.predict, batches * 40)), expected * 40)


def test_what_no_file_can_hold_is_refused_by_its_layer_and_the_old_file_stays(path):
    small().export(path)
    before = path.read_bytes()
    peeking = layers.Lambda(lambda x: x * float(ops.convert_to_numpy(x).sum()), (3,), name="peeking")
    on_host = layers.Lambda(lambda x: ops.linalg.eigh(x)[0], (3,), name="on_host")
    for model in (chain((3,), peeking), chain((3, 3), on_host)):
        with pytest.raises(NotImplementedError, match=model.layers[0].name):
            model.export(path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_a_full_disk_leaves_the_old_file(path):
    small().export(path)
    before = path.read_bytes()
    code = """
        import resource, signal, sys, stoker as sk
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        model = sk.load(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        model.save(sys.argv[2])
    """
    assert "File too large" in run_python(code, STORED / "model.stoker", path, check=False).stderr
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("options", [{}, {"format": "tf_saved_model"}, {"format": "litert"}])
def test_other_formats_are_pointed_to_these_two(options, tmp_path):
    with pytest.raises((NotImplementedError, ValueError), match=r'"onnx".*"stoker"'):
        small().export(tmp_path / "saved", **options)


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "not a Stoker model file"),
        (lambda data: data[:100], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data + b"more", "4 bytes after its end"),
        (lambda data: flipped(data, 50), "description does not match its checksum"),
        (lambda data: flipped(data, len(data) - 1), "weights do not match their checksum"),
        (lambda data: data[:8] + b"\x02" + data[9:], "format version 2"),
        (lambda data: data[:12] + b"\xff" * 4 + data[16:], "too large"),
    ],
)
def test_a_damaged_file_is_refused(damage, words, path):
    path.write_bytes(damage((STORED / "model.stoker").read_bytes()))
    with pytest.raises(ValueError, match=words):
        sk.load(path)


def test_the_stored_file_of_version_1_predicts_and_trains_with_no_keras():
    code = """
        import sys, numpy as np, stoker as sk
        model, known = sk.load(sys.argv[1]), np.load(sys.argv[2])
        np.testing.assert_allclose(model.predict(known), known["before"], atol=1e-6)
        losses = [model.train_on_batch(known, known["y"])["loss"] for _ in known["losses"]]
        np.testing.assert_allclose(losses, known["losses"], rtol=1e-5)
        np.testing.assert_allclose(model.predict(known), known["after"], atol=1e-5)
        print("keras" in sys.modules)
    """
    assert run_python(code, STORED / "model.stoker", STORED / "expected.npz").stdout == "False\n"


def test_the_commands(path, monkeypatch, capsys):
    monkeypatch.chdir(path.parent)
    model = small()
    model.export(path, verbose=False)
    np.save("x.npy", x := data_for(model, 70))
    assert main(["predict", "m.stoker", "x.npy", "-o", "y.npy"]) == 0
    np.testing.assert_array_equal(np.load("y.npy"), model.predict(x, verbose=0))

    model = unsettled(two_towers())
    model.export(path, verbose=False)
    np.savez("x.npz", **(x := data_for(model, 5, 3)))
    assert main(["predict", "m.stoker", "x.npz", "-o", "y.npz"]) == 0
    np.testing.assert_equal(dict(np.load("y.npz")), model.predict(x, verbose=0))

    assert main(["inspect", "m.stoker"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "ids int64 (batch, ids_1)" in printed
    assert "kind float32 (batch, 3)" in printed
    assert f"Weights {model.count_params()} numbers" in printed

    for arguments, words in [
        (["m.stoker", "x.npz", "-o", "y.npy"], "must end in .npz"),
        (["m.stoker", "m.stoker", "-o", "y.npz"], "no whole .npy or .npz"),
        (["x.npy", "x.npz", "-o", "y.npz"], "not a Stoker model file"),
        (["none.stoker", "x.npz", "-o", "y.npz"], "none.stoker"),
    ]:
        assert main(["predict", *arguments]) == 1
        assert words in capsys.readouterr().err
