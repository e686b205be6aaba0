import itertools
import pickle

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from processes import run_python
from support import assert_same_weights
from window_support import DAY, X, Y, check_fit_on_windows, check_stateful_lanes, recurrent

import stoker as sk

Windows = sk.data.Windows


def joined(windows):
    return [np.concatenate(parts) for parts in zip(*windows, strict=True)]


def by_hand(groups, length, stride, rate, horizon, target, steps=None):
    """The rows of each window, and of its target."""
    inputs, targets = [], []
    for key in dict.fromkeys(groups):
        rows = [i for i, other in enumerate(groups) if other == key]
        for start in range(0, len(rows), stride):
            own = [start + rate * i for i in range(length)]
            aimed = own if target == "sequence" else [own[-1] + rate * i for i in range(steps or 1)]
            if aimed[-1] + horizon < len(rows):
                inputs.append([rows[i] for i in own])
                targets.append([rows[i + horizon] for i in aimed])
    return np.array(inputs), np.array(targets)[:, 0] if (target, steps) == ("last", None) else np.array(
        targets
    )


@pytest.mark.parametrize("groups", [DAY, np.arange(len(X)) * 7 % 3], ids=["adjacent", "interleaved"])
@pytest.mark.parametrize(("target", "steps"), [("last", None), ("last", 3), ("sequence", None)])
@pytest.mark.parametrize(("stride", "rate", "horizon"), list(itertools.product([1, 3], [1, 2], [0, 2])))
def test_the_windows_are_those_of_a_plain_loop(groups, target, steps, stride, rate, horizon):
    options = {"stride": stride, "sampling_rate": rate, "horizon": horizon, "target_steps": steps}
    windows = Windows(X, Y, length=4, groups=groups, target=target, batch_size=7, **options)
    inputs, targets = by_hand(groups, 4, stride, rate, horizon, target, steps)
    x, y = joined(windows)
    np.testing.assert_array_equal(x, X[inputs], strict=True)
    np.testing.assert_array_equal(y, Y[targets], strict=True)
    np.testing.assert_array_equal(windows.rows, inputs[:, -1])


def test_predict_gives_each_window_in_order():
    identity = keras.Sequential([layers.Identity()])
    for shuffle in (False, True):
        windows = Windows(X, length=5, groups=DAY, sampling_rate=2, shuffle=shuffle, batch_size=8)
        rows = windows.rows[:, None] + np.arange(-8, 1, 2)
        np.testing.assert_array_equal(identity.predict(windows, verbose=0), X[rows])


@pytest.mark.parametrize(
    "options",
    [{"target": "sequence", "horizon": 1}, {"sampling_rate": 2, "stride": 3, "shuffle": True, "seed": 4}],
)
def test_fit_gathers_what_indexing_shows(options, monkeypatch):
    check_fit_on_windows(options, monkeypatch)


def test_each_epoch_has_every_window_in_a_new_order():
    windows = Windows(X, length=3, groups=DAY, shuffle=True, seed=1)
    first = windows.rows
    windows.on_epoch_end()
    assert sorted(first) == sorted(windows.rows) == Windows(X, length=3, groups=DAY).rows.tolist()
    assert (first != windows.rows).mean() > 0.9


def test_fits_own_shuffle_reorders_whole_batches():
    seen = []
    model = keras.Sequential([layers.Lambda(lambda x: seen.append(x) or x[:, 0]), layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    model.fit(Windows(np.arange(43.0)[:, None] / 64, np.zeros(43), length=1, batch_size=4), verbose=0)
    batches = [(64 * x).flatten().tolist() for x in seen if not x.is_traced]
    assert batches != sorted(batches) == [list(range(i, min(i + 4, 43))) for i in range(0, 43, 4)]


def test_class_weights():
    weighted, expected = recurrent(), recurrent()
    labels = np.eye(2)[Y[:, 0]]
    windows = Windows(X, labels, length=4, groups=DAY)
    weighted.fit(windows, class_weight={1: 3.0}, shuffle=False, verbose=0)
    expected.fit(*joined(windows), class_weight={1: 3.0}, shuffle=False, verbose=0)
    assert_same_weights(weighted, expected)


DATES = pd.Timestamp("2024-03-01") + pd.to_timedelta(DAY, "D")


@pytest.mark.parametrize(
    "groups",
    [
        DATES,
        pd.Series(DATES.tz_localize("UTC")),
        DATES.date,
        DAY.astype(str),
        pd.Series(DAY.astype(str)),
        pd.Series(DAY, dtype="category"),
        list(DAY / 2),
    ],
    ids=["index", "zoned", "dates", "text", "text series", "categories", "list"],
)
def test_group_keys(groups):
    np.testing.assert_array_equal(
        Windows(X, length=4, groups=groups).rows, Windows(X, length=4, groups=DAY).rows
    )


def test_frames_and_memory_maps_are_read_in_place_where_they_can_be(tmp_path):
    np.save(tmp_path / "x.npy", X.astype(">f8"))
    block = pd.DataFrame(X.astype("float64"))
    mixed = pd.DataFrame({"a": X[:, 0], "b": X[:, 1].astype("float64"), "c": pd.array(X[:, 2], "Float32")})
    expected = recurrent()
    expected.fit(Windows(X, Y, length=4), verbose=0)
    for x in (np.load(tmp_path / "x.npy", "r"), block, mixed):
        model, windows = recurrent(), Windows(x, pd.DataFrame(Y), length=4)
        model.fit(windows, verbose=0)
        assert_same_weights(model, expected)
        assert np.shares_memory(windows._series.arrays[0], x) == (x is not mixed)


def test_short_groups_are_counted_in_one_warning():
    with pytest.warns(UserWarning, match="2 of 4 groups are skipped, since a window needs 31 rows") as caught:
        windows = Windows(X, Y, length=30, horizon=1, groups=DAY)
    assert (len(caught), len(windows.rows)) == (1, 10 + 3)


@pytest.mark.parametrize("by", ["time", "groups"])
def test_a_split_shares_no_row(by):
    rows = np.arange(len(X))
    halves = Windows(rows, rows, length=3, horizon=2, groups=DAY, shuffle=True).split(0.3, by)
    training, validation = ({*x.flat, *y.flat} for x, y in map(joined, halves))
    assert not training & validation
    late = (
        (rows >= 95)
        if by == "groups"
        else np.concatenate([np.arange(n) >= n - round(0.3 * n) for n in np.bincount(DAY)])
    )
    assert validation <= set(rows[late])
    assert len(halves[0].rows) + len(halves[1].rows) == len(X) - 4 * (4 if by == "groups" else 8)


def with_nan(row, column):
    x = X.copy()
    x[row, column] = np.nan
    return x


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"length": 41}, "no window fits. One needs 41 rows with its target, and the longest group has 40"),
        ({"x": with_nan(17, 2)}, "column 2 of x has a NaN or a missing value in row 17"),
        ({"x": pd.DataFrame(with_nan(9, 1), columns=list("abc"))}, "column 'b' of x has a NaN .* in row 9"),
        ({"y": with_nan(5, 0)[:, 0]}, "y has a NaN .* in row 5"),
        ({"y": pd.Series([1, None] * 64, dtype="Int8", name="up")}, r"y\['up'\] has a NaN .* in row 3"),
        ({"groups": np.where(DAY == 1, np.nan, DAY)}, "groups has a NaN .* in row 40"),
        ({"groups": DAY[1:]}, "one key for each of 128 rows"),
        ({"y": Y[1:]}, "x has 128 rows and y has 127"),
        ({"x": pd.DataFrame({"when": DATES})}, r"x\['when'\] must have a row of numbers"),
        ({"length": 0}, "length is 0"),
        ({"horizon": -1}, "horizon is -1"),
        ({"target": "next"}, "'last' or 'sequence'"),
        ({"target": "sequence", "target_steps": 2}, "needs target='last'"),
        ({"stateful": True, "stride": 3}, "overlap"),
        ({"stateful": True, "shuffle": True}, "in order"),
    ],
)
def test_errors_name_their_cause(arguments, words):
    with pytest.raises((ValueError, TypeError), match=words):
        Windows(**{"x": X, "y": Y, "length": 4, "groups": DAY, **arguments})


def test_each_stateful_lane_sees_its_groups_as_whole_sequences():
    check_stateful_lanes()


def test_an_idle_lane_has_no_say_in_training():
    def trained(idle_rows):
        model = recurrent(lanes=3, return_sequences=True)
        windows = Windows(X, Y, length=5, groups=DAY, target="sequence", batch_size=3, stateful=True)
        assert windows[-1][2].tolist() == [[0] * 5, [0] * 5, [1] * 5]
        windows._starts[windows.rows < 0] = idle_rows
        model.fit(windows, epochs=2, verbose=0)
        return [weight.numpy() for weight in model.trainable_weights]

    np.testing.assert_equal(trained(0), trained(77))


def test_a_batch_size_that_is_not_the_models_is_an_error():
    with pytest.raises(ValueError, match=r"batch.size"):
        recurrent(lanes=3).fit(Windows(X, Y, length=5, batch_size=2, stateful=True), verbose=0)


def test_reset_states_reaches_nested_layers():
    inner = keras.Sequential([layers.Bidirectional(layers.GRU(2, stateful=True, return_sequences=True))])
    model = keras.Sequential([keras.Input((4, 3), 1), inner, layers.LSTM(2, stateful=True)])
    first, second = (model.predict_on_batch(X[None, :4]) for _ in range(2))
    sk.reset_states(model)
    assert (first != second).all()
    np.testing.assert_array_equal(model.predict_on_batch(X[None, :4]), first)


def test_it_pickles_and_trains_under_jax(tmp_path):
    windows = Windows(X, Y, length=4, groups=DAY, shuffle=True, batch_size=16)
    (tmp_path / "windows").write_bytes(pickle.dumps(windows))
    code = """
        import pickle, sys, keras
        windows = pickle.loads(open(sys.argv[1], "rb").read())
        print(windows[1][0].sum())
        model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2, "sigmoid")])
        model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
        print(keras.backend.backend(), model.fit(windows, epochs=10, verbose=0).history["loss"][-1] < 0.2)
    """
    printed = run_python(code, tmp_path / "windows", KERAS_BACKEND="jax").stdout.split()
    assert printed == [str(windows[1][0].sum()), "jax", "True"]


TIMES = pd.date_range("2025-01-01", periods=8)


@pytest.mark.parametrize(
    "times",
    [TIMES, TIMES.tz_localize("Europe/Rome"), TIMES.to_period("D"), TIMES.date, TIMES.strftime("%Y-%m-%d")],
)
def test_times_that_run_backwards_are_refused(times):
    frame = pd.DataFrame({"a": np.arange(8.0)}, times)
    with pytest.raises(ValueError, match=r"run backwards.*row 0.*row 1.*sort_index"):
        Windows(frame[::-1], length=2)
    twice = pd.concat([frame, frame])
    with pytest.raises(ValueError, match="pass groups"):
        Windows(twice, length=2)
    assert len(Windows(twice, length=2, groups=np.repeat([0, 1], 8)).rows) == 14


def test_targets_in_another_order_are_refused():
    frame = pd.DataFrame({"a": np.arange(8.0)})
    with pytest.raises(ValueError, match=r"y has its rows in another order.*y\.loc\[x\.index\]"):
        Windows(frame, frame["a"].sample(frac=1, random_state=0), length=2)
    x, y = joined(Windows(frame[:-1], frame["a"][1:], length=2))
    np.testing.assert_array_equal(y, x[:, -1] + 1)


def test_idle_lanes_are_left_out_of_losses_metrics_and_moments():
    def one_step(lanes):
        keras.utils.set_random_seed(1)
        model = keras.Sequential(
            [
                keras.Input((5, 3), lanes),
                layers.BatchNormalization(momentum=0.5, activity_regularizer="l2"),
                layers.GRU(2, stateful=True),
            ]
        )
        model.compile("sgd", "mse", metrics=["mae"])
        windows = Windows(X[:10], Y[:10], length=5, groups=[0] * 5 + [1] * 5, batch_size=lanes, stateful=True)
        return model.fit(windows, verbose=0).history, model.get_weights()

    (found, weights), (expected, expected_weights) = one_step(4), one_step(2)
    assert found == {name: pytest.approx(values, rel=1e-5) for name, values in expected.items()}
    for ours, theirs in zip(weights, expected_weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
