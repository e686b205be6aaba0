"""Arrays as users have them, and input that is wrong."""

import tracemalloc

import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_same_weights, classifier, labelled_rows

import stoker as sk
from stoker._keras.feeding import columns

X, Y = labelled_rows()


def read_only(a, _):
    a = a.copy()
    a.flags.writeable = False
    return a


def memory_mapped(a, folder):
    np.save(folder / f"{a.ndim}.npy", a)
    return np.load(folder / f"{a.ndim}.npy", mmap_mode="r")


def unaligned(a, _):
    return np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape)


def mixed_frame(a, _):
    if a.ndim == 1:
        return pd.Series(a, index=np.arange(len(a))[::-1]).astype("category")
    return pd.DataFrame(a).astype(
        dict(enumerate(["float64", "int8", "Int64", "Float32", "uint16", "float32"]))
    )


FORMS = {
    **{
        name: lambda a, _, dtype=name: a.astype(dtype)
        for name in ("float64", "float16", "uint8", "int64", ">f4", ">f8", ">i2", "object", "longdouble")
    },
    "lists": lambda a, _: a.tolist(),
    "list of rows": lambda a, _: list(a),
    "pandas": lambda a, _: pd.DataFrame(a) if a.ndim == 2 else pd.Series(a),
    "mixed pandas": mixed_frame,
    "pandas on Arrow": lambda a, _: FORMS["pandas"](a, _).convert_dtypes(dtype_backend="pyarrow"),
    "repeated labels": lambda a, _: pd.DataFrame(a).rename(columns=lambda _: "same"),
    "Polars": lambda a, _: pl.DataFrame(a) if a.ndim == 2 else pl.Series(a),
    "Polars arrays": lambda a, _: pl.Series(a),
    "Arrow": lambda a, _: pa.concat_tables(pa.table(pd.DataFrame(half)) for half in np.array_split(a, 2)),
    "Arrow batch": lambda a, _: (
        pa.record_batch(pd.DataFrame(a)) if a.ndim == 2 else pa.array(a).dictionary_encode()
    ),
    "fortran": lambda a, _: np.asfortranarray(a),
    "strided": lambda a, _: (
        np.repeat(np.repeat(a, 2, 0), 3, -1)[::2][..., ::3] if a.ndim == 2 else np.repeat(a, 2)[::2]
    ),
    "reversed": lambda a, _: np.flip(np.flip(a).copy()),
    "read-only": read_only,
    "memory-mapped": memory_mapped,
    "unaligned": unaligned,
    "stoker": lambda a, _: sk.array(a),
}


def use_in_every_way(x, y):
    model = classifier()
    history = model.fit(x, y, epochs=2, validation_split=0.1, class_weight={1: 2}, verbose=0).history
    scores = [model.train_on_batch(x, y), model.test_on_batch(x, y), model.evaluate(x, y, verbose=0)]
    return model, (history, scores, model.predict(x, verbose=0).tolist(), model.predict_on_batch(x).tolist())


@pytest.fixture(scope="module")
def clean():
    return use_in_every_way(X, Y)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_result_of_clean_float32(form, clean, tmp_path):
    model, results = use_in_every_way(FORMS[form](X, tmp_path), FORMS[form](Y, tmp_path))
    assert results == clean[1]
    assert_same_weights(model, clean[0])


def test_booleans():
    flags, labels = X > 2, Y > 0
    assert (
        use_in_every_way(flags, labels)[1]
        == use_in_every_way(flags.astype("float32"), labels.astype("int32"))[1]
    )


@pytest.mark.parametrize("form", ["fortran", "mixed pandas"])
def test_large_scattered_data_is_read_in_place_with_a_warning(form, clean, monkeypatch):
    monkeypatch.setattr(columns, "_LARGEST_COPY_BYTES", 100)
    with pytest.warns(sk.PerformanceWarning, match="x is stored column by column"):
        assert use_in_every_way(FORMS[form](X, None), Y)[1] == clean[1]


@pytest.mark.parametrize("dtype", ["float64", "uint8", ">f4"])
def test_large_data_is_never_copied_whole(dtype):
    # Two terabytes if it were.
    x, y = np.broadcast_to(X[:1].astype(dtype), (10**11, 6)), np.broadcast_to(Y[:1], (10**11,))
    model = classifier()
    model.fit(x, y, batch_size=32, steps_per_epoch=10, validation_split=0.5, validation_steps=2, verbose=0)
    assert int(model.optimizer.iterations) == 10


def test_a_large_frame_is_not_copied_to_predict():
    frame = pd.DataFrame(np.ones((10**6, 6))).astype({0: "int16"})
    model = classifier()
    model.predict(frame[:32], verbose=0)
    tracemalloc.start()
    result = model.predict(frame, verbose=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + 10**6


def with_label(value):
    y = Y.astype("float64")
    y[77] = value
    return y


BAD_CALLS = {
    "too few features": (
        (X[:, :5], Y),
        {},
        ValueError,
        r"to have value 6, but received input with shape \(\d+, 5\)",
    ),
    "one-hot labels": ((X, np.eye(3)[Y]), {}, ValueError, "For one-hot labels, use categorical"),
    "lengths": ((X, Y[:99]), {}, ValueError, "x has 100, y has 99"),
    "one label": ((X, Y[:1]), {}, ValueError, "x has 100, y has 1"),
    "weights": ((X, Y), {"sample_weight": np.ones(3)}, ValueError, "sample_weight has 3"),
    "both weights": ((X, Y), {"sample_weight": np.ones(100), "class_weight": {0: 1}}, ValueError, "Both"),
    "class names": ((X, Y), {"class_weight": {"0": 1}}, TypeError, "keys must be class numbers"),
    "no rows": ((X[:0], Y[:0]), {}, ValueError, "no rows"),
    "empty lists": (([], []), {}, ValueError, "no rows"),
    "no x": ((None, Y), {}, ValueError, "x is None"),
    "no y": ((X, None), {}, ValueError, "y is None"),
    "scalar": ((np.float32(1), Y), {}, ValueError, "x is a single value"),
    "ragged": (([[1, 2], [3]], [0, 1]), {}, ValueError, "rows of different lengths"),
    "words": ((X, Y.astype(str)), {}, TypeError, "y must hold numbers"),
    "words in a frame": (
        (pd.DataFrame(X).assign(city="Oslo"), Y),
        {},
        TypeError,
        r"x\['city'\] must hold numbers",
    ),
    "gaps in a frame": (
        (X, pd.Series([*Y[1:], None], dtype="Int64")),
        {},
        ValueError,
        "y has missing values",
    ),
    "nulls in Polars": ((X, pl.Series([*Y[1:].tolist(), None])), {}, ValueError, "y has missing values"),
    "nulls in Arrow": (
        (X, pa.table({"up": [*Y[1:], None]})),
        {},
        ValueError,
        r"y\['up'\] has missing values",
    ),
    "masked": ((np.ma.masked_equal(X, 0), Y), {}, ValueError, "masked entries"),
}


@pytest.mark.parametrize("method", ["fit", "train_on_batch"])
@pytest.mark.parametrize("fault", BAD_CALLS)
def test_bad_input_names_its_cause_and_changes_nothing(fault, method):
    data, options, error, words = BAD_CALLS[fault]
    model, untouched = classifier(), classifier()
    with pytest.raises(error, match=words):
        getattr(model, method)(*data, **options)
    for each in (model, untouched):
        each.train_on_batch(X, Y)
    assert_same_weights(model, untouched)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 2.5}, "batch_size is 2.5"),
        ({"validation_split": 1.5}, "leaves no rows"),
        ({"steps_per_epoch": -1}, "steps is -1"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(ValueError, match=words):
        classifier().fit(X, Y, **options)


@pytest.mark.parametrize("label", [3, -1, np.nan, 2**32])
def test_a_bad_label_is_named_with_its_row_and_its_step_writes_nothing(label):
    model, expected = classifier(), classifier()
    words = f"label {label} in row 77 is out of range: it must be from 0 to 2"
    y = with_label(label).astype("float64" if np.isnan(label) else "int64")
    with pytest.raises(sk.OutOfRangeError, match=words):
        model.fit(X, y, batch_size=4, verbose=0)
    with pytest.raises(sk.OutOfRangeError, match=words):
        model.train_on_batch(X, y)
    assert int(model.optimizer.iterations) > 0
    expected.fit(X, Y, batch_size=4, steps_per_epoch=int(model.optimizer.iterations), verbose=0)
    assert_same_weights(model, expected)


def test_a_bad_label_in_the_held_out_rows_keeps_its_number():
    with pytest.raises(sk.OutOfRangeError, match=r"(?s)in row 77.*validation data"):
        classifier().fit(X, with_label(9), validation_split=0.5, verbose=0)


def test_sparse_tensors_are_refused():
    with pytest.raises(NotImplementedError, match="no sparse or ragged tensors"):
        keras.ops.one_hot([1], 3, sparse=True)


def test_targets_of_the_wrong_shape_are_named():
    model = keras.Sequential([keras.layers.Dense(3)])
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=r"of y \[\(32, 4\)\]. They must fit the model"):
        model.fit(X, np.ones((100, 4)))


@pytest.mark.parametrize("nest", [list, lambda pair: dict(zip("ab", pair, strict=True))])
def test_an_optional_input_may_be_none(nest):
    class Either(keras.Layer):
        def call(self, a, b=None):
            return a if b is None else a + b

    a, b = keras.Input((6,), name="a"), keras.Input((6,), name="b", optional=True)
    model = keras.Model(nest([a, b]), keras.layers.Dense(1)(Either()(a, b)))
    model.compile("sgd", "mse")
    losses = model.fit(nest([X, None]), X[:, :1], epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
    found, expected = (model.predict(nest([X, other]), verbose=0) for other in (None, 0 * X))
    np.testing.assert_allclose(found, expected, atol=1e-6)
