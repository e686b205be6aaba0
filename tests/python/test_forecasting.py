"""Windows with several parts, times, gaps and backtests, alone and with the rest of Stoker."""

import datetime
import pickle
import tracemalloc

import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import window_support
from keras import layers
from resume_support import check_resumes
from support import assert_same_weights
from window_support import forecaster, sales_windows, shops

import stoker as sk
from stoker._keras.feeding.dispatch import to_source
from stoker._keras.feeding.source import Options

Windows, Future, Static = sk.data.Windows, sk.data.Future, sk.data.Static
ROWS = np.arange(12.0)
# Summer time ends in Rome on the 26th, and the 29th is left out.
DAYS = pd.date_range("2025-10-22", periods=13).delete(7)
ZONED = DAYS.tz_localize("Europe/Rome")
MONTHS = pd.period_range("2024-01", periods=13, freq="M").delete(7)
STEPS = np.delete(np.arange(13), 7)
WEEKDAYS = pd.bdate_range("2025-10-22", periods=13).delete(7)

# The times, their usual step, and the ninth of them.
TIMES = {
    "datetimes": (pd.Series(DAYS), "1D", "2025-10-31"),
    "an index": (DAYS, pd.Timedelta("1D"), pd.Timestamp("2025-10-31")),
    "zoned": (pd.Series(ZONED), "1D", "2025-10-31"),
    "zoned, at in UTC": (ZONED, datetime.timedelta(1), "2025-10-30T23:00Z"),
    "zoned objects": (list(ZONED.to_pydatetime()), "1 day", datetime.date(2025, 10, 31)),
    "zoned text": ([day.isoformat() for day in ZONED], "1D", "2025-10-31"),
    "UTC days in a zone": (DAYS.tz_localize("UTC").tz_convert("America/Santiago"), "1D", "2025-10-30 21:00"),
    "dates": (pd.Series(DAYS.date), pd.offsets.Day(), np.datetime64("2025-10-31")),
    "NumPy days": (DAYS.to_numpy("M8[D]"), np.timedelta64(24, "h"), "2025-10-30 12:00"),
    "text": (pd.Series(DAYS.strftime("%Y-%m-%d")), "23h 60min", "2025-10-31"),
    "categories": (pd.Series(DAYS, dtype="category"), "1D", "2025-10-31"),
    "Arrow dates in pandas": (pd.Series(DAYS.date, dtype="date32[pyarrow]"), "1D", "2025-10-31"),
    "Polars dates": (pl.Series(list(DAYS.date)), "1d", "2025-10-31"),
    "Polars zoned": (pl.from_pandas(pd.Series(ZONED)), "1d", "2025-10-31"),
    "Arrow zoned": (pa.array(ZONED), "1D", "2025-10-31"),
    "days as periods": (DAYS.to_period("D"), "1D", pd.Period("2025-10-31")),
    "months as periods": (pd.Series(MONTHS), 1, "2024-10-15"),
    "a list of periods": (list(MONTHS), "1mo", pd.Period("2024Q4")),
    "month ends": (MONTHS.to_timestamp(how="end").normalize(), "1M", "2024-10"),
    "business month ends": (
        pd.date_range("2024", periods=13, freq="BME").delete(7),
        pd.DateOffset(months=1),
        "2024-10",
    ),
    "NumPy months": (np.datetime64("2024-01") + STEPS, "1MS", "2024-10"),
    "business days": (WEEKDAYS, "1B", WEEKDAYS[8]),
    "durations": (pd.to_timedelta(STEPS, "min"), "1min", "9min"),
    "small integers": ((STEPS * 20 - 120).astype("int8"), 20, 60),
    "floats": (STEPS * 0.1, 0.1, 0.85),
}


@pytest.mark.parametrize("kind", TIMES)
def test_each_kind_of_time(kind):
    times, step, at = TIMES[kind]
    times = times[::-1].reset_index(drop=True) if isinstance(times, pd.Series) else times[::-1]
    windows = Windows(ROWS[::-1], ROWS[::-1], length=1, horizon=1, times=times, max_gap=step)
    assert windows[0][1].tolist() == [1, 2, 3, 4, 5, 6, 8, 9, 10, 11]
    assert [half[0][1].tolist() for half in windows.split(at=at)] == [[1, 2, 3, 4, 5, 6], [8, 9, 10, 11]]
    assert [held[0][1].tolist() for _, held in windows.folds(2, test_size=step)] == [[10], [11]]
    tidy = pickle.loads(pickle.dumps(windows)).to_frame(np.zeros(10))
    assert list(tidy["target_time"])[-1] == next(iter(times))


def test_an_index_of_times_stands_in_for_them():
    sold = pd.Series(ROWS, ZONED)
    held_out = Windows(sold, sold, length=1, horizon=1, max_gap="1D").split(at="2025-10-31")[1]
    assert held_out.to_frame(np.zeros(4))["target_time"].tolist() == ZONED[8:].tolist()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            {"times": DAYS[[0, 1, 2, 3, 4, 5, 6, 7, 8, 2, 10, 11]]},
            "rows 2 and 9 have the same time, 2025-10-24",
        ),
        ({"times": ROWS // 4, "groups": list("ab") * 6}, "rows 0 and 2 have the same time, 0.0, in group a"),
        ({"times": DAYS.where(ROWS != 5)}, "times has a NaN or a missing value in row 5"),
        ({"times": ["soon"] * 12}, "'soon', which is no time"),
        ({"times": [*DAYS[:6], *ZONED[6:]]}, "with and without a zone"),
        ({"times": "day"}, r"such as frame\['day'\]"),
        ({"max_gap": "1D"}, "max_gap needs the time of each row"),
        ({"times": DAYS, "max_gap": 1}, "Add a unit"),
        ({"times": DAYS, "max_gap": "1 fortnight"}, "no length of time"),
        ({"times": DAYS, "max_gap": "0D"}, "above 0"),
        ({"times": DAYS, "max_gap": "1h"}, "no window fits between the gaps"),
        ({"times": ROWS, "max_gap": "1D"}, "the times are numbers"),
        ({"x": {"area": Static(ROWS // 5)}, "groups": ROWS // 6}, r"x\['area'\] is Static.*row 4.*row 5"),
        ({"x": {"a": ROWS, "b": ROWS[1:]}}, r"x\['a'\] has 12 rows and x\['b'\] has 11"),
        ({"x": {}}, "x has no parts"),
        ({"x": Future({"a": ROWS})}, "Wrap each"),
        ({"x": pl.LazyFrame({"a": ROWS})}, "not lazy"),
        ({"x": pl.Series("city", ["Oslo"] * 12, pl.Categorical)}, r"x\['city'\] must have .* codes"),
        ({"x": ROWS * np.nan, "missing": "skip"}, "No window is without one"),
        ({"missing": "drop"}, "'error' or 'skip'"),
        ({"y": None, "sample_weight": ROWS}, "without y"),
        ({"sample_weight": np.ones((12, 2))}, "one weight for each row"),
        ({"y": {"a": ROWS}, "sample_weight": {"b": ROWS}}, "one for each part of y"),
    ],
)
def test_errors_name_their_cause(arguments, words):
    with pytest.raises((ValueError, TypeError), match=words):
        Windows(**{"x": ROWS, "y": ROWS, "length": 2, **arguments})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda w: w.split("2025-10-30"), "pass at="),
        (lambda w: w.split(0.5, at="2025-10-30"), "leave `fraction`"),
        (lambda w: w.split(at=3), "the times are dates"),
        (lambda w: w.split(at=ZONED[5]), "the times have none"),
        (lambda w: w.split(at="2026"), "no window is left for validation at 2026.*from 2025-10-22"),
        (lambda w: w.folds(20), "fold 0 has no time"),
        (lambda w: w.folds(at=DAYS[[8, 5]]), "fold 0 has no time to validate on"),
        (lambda w: w.folds(2, gap="30D"), "no window is left for training in fold 0"),
        (lambda w: w.to_frame(np.zeros(3)), "there are 11 windows"),
        (lambda w: w.to_frame([np.zeros(11)] * 2), "Nest them as y"),
        (lambda w: sk.fit_many([forecaster()], w.folds(2)), "1 models, but 2 folds"),
        (lambda w: sk.fit_many([forecaster(), forecaster()], w.split(0.5)), "as validation_data"),
    ],
)
def test_so_do_those_of_the_methods(call, words):
    with pytest.raises(ValueError, match=words):
        call(Windows(ROWS, ROWS, length=2, times=DAYS))


def test_a_list_is_several_parts_or_the_rows_of_one():
    wide = np.arange(12.0 * 20).reshape(12, 20)
    for y in (None, ROWS):
        assert Windows(list(wide), y, length=2)[0][0].shape == (11, 2, 20)
        assert Windows(wide.tolist(), y, length=2)[0][0].shape == (11, 2, 20)
        assert [part.shape for part in Windows([ROWS, ROWS], y, length=2)[0][0]] == [(11, 2)] * 2
    x, y = Windows((wide, Future(ROWS)), [ROWS, ROWS > 3], length=2, horizon=1)[0]
    assert (type(x), x[1].tolist(), y[1].dtype) == (tuple, y[0].tolist(), bool)


@pytest.mark.parametrize(
    "ids",
    [
        pd.Series([None, *range(2**60 + 1, 2**60 + 12)], dtype="Int64"),
        pd.Series([None, *range(2**60 + 1, 2**60 + 12)], dtype="Int64").astype("category"),
        pd.Series([None, *range(2**60 + 1, 2**60 + 12)], dtype=object),
        pl.Series([None, *range(2**60 + 1, 2**60 + 12)]),
        pa.array([None, *range(2**60 + 1, 2**60 + 12)]).dictionary_encode(),
        np.ma.masked_equal(2**60 + np.arange(12), 2**60),
        [None, *range(2**60 + 1, 2**60 + 12)],
    ],
    ids=lambda ids: str(getattr(ids, "dtype", type(ids).__name__)),
)
def test_ids_with_a_null_stay_whole(ids):
    with pytest.warns(UserWarning, match="1 of 12 windows are skipped"):
        windows = Windows(ids, length=1, missing="skip")
    assert (windows[0][0].ravel() - 2**60).tolist() == list(range(1, 12))
    assert Windows(ROWS, ids, length=2).skipped == 0


def test_groups_of_several_columns():
    keys = pd.DataFrame({"city": list("ab") * 6, "item": ROWS % 4 < 2})
    tidy = Windows(ROWS, ROWS, length=2, horizon=1, groups=keys, times=ROWS).to_frame(np.zeros(4))
    assert tidy[["city", "item", "truth"]].to_numpy().tolist() == [
        ["a", False, 10],
        ["a", True, 8],
        ["b", False, 11],
        ["b", True, 9],
    ]


def test_groups_as_a_list_of_columns():
    city, item = pd.Series(list("ab") * 6, name="city"), pd.Series(ROWS % 4 < 2, name="item")
    for groups, names in (
        ([city, item], ["city", "item"]),
        ((city, item.to_numpy()), ["group_0", "group_1"]),
        ([city, item.rename("truth")], ["group_0", "group_1"]),
    ):
        tidy = Windows(ROWS, ROWS, length=2, horizon=1, groups=groups, times=ROWS).to_frame(np.zeros(4))
        assert tidy[[*names, "truth"]].to_numpy().tolist()[:2] == [["a", False, 10], ["a", True, 8]]
    with pytest.raises(ValueError, match=r"groups\[1\] has its rows in another order"):
        Windows(ROWS, length=2, groups=[city, item[::-1]])


def test_a_month_of_daily_data_runs_from_day_to_day():
    days = pd.date_range("2024-11-01", "2025-04-20")

    def spans(times, **options):
        windows = Windows(times.day, times.day, length=1, horizon=1, times=times)
        frames = [half.to_frame(np.zeros(len(half.rows))) for half in windows.folds(**options)[0]]
        return [f"{time:%b %d}" for frame in frames for time in frame["target_time"].iloc[[0, -1]]]

    sizes = {"test_size": "1M", "gap": "1M", "max_train_size": "1M"}
    assert spans(days, at=["2025-02-15"], **sizes) == ["Dec 15", "Jan 14", "Feb 15", "Mar 14"]
    assert spans(days, n_splits=1, **sizes) == ["Jan 21", "Feb 20", "Mar 21", "Apr 20"]
    for resumed, gaps in (("2025-02-10", 0), ("2025-02-11", 1)):
        times = days[(days <= "2025-01-10") | (days >= resumed)]
        assert len(Windows(times.day, length=2, times=times, max_gap="1M").rows) == len(times) - 1 - gaps


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_moves_no_time_to_another_span(dtype):
    rows = np.arange(60)
    whole, tenths = (Windows(rows, rows, length=1, times=t) for t in (rows, (rows * 0.1).astype(dtype)))
    for size in range(1, 8):
        pairs = zip(
            whole.folds(5, test_size=size, gap=size, max_train_size=size),
            tenths.folds(5, test_size=size / 10, gap=size / 10, max_train_size=size / 10),
            strict=True,
        )
        for expected, found in pairs:
            assert [half.rows.tolist() for half in found] == [half.rows.tolist() for half in expected]
    coarse = (2**22 + STEPS).astype(dtype)
    assert len(Windows(ROWS, length=2, times=coarse, max_gap=1).rows) == 10


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_a_target_among_its_own_inputs_is_warned_of(library):
    frame = library({"price": -ROWS, "sold": ROWS})
    with pytest.warns(UserWarning, match=r"own target, as column 'sold' of x\['ahead'\]"):
        Windows({"ahead": Future(frame)}, frame["sold"], length=2, horizon=1)
    with pytest.warns(UserWarning, match="own target, as column 'sold' of x.*horizon=1"):
        Windows(frame, frame["sold"], length=2, target_steps=3)
    # These are forecasts, and an autoencoder.
    Windows(frame, frame["sold"], length=2, horizon=1)
    Windows(frame, frame["sold"] + 1, length=2)
    Windows(frame, frame, length=2, target="sequence")


def test_the_frame_names_several_targets_and_outputs():
    y = {"both": pd.DataFrame({"a": ROWS, "b": -ROWS}), "one": ROWS}
    windows = Windows(ROWS, y, length=10, horizon=1, target_steps=2)
    tidy = windows.to_frame({"one": np.array([[[1, 2], [3, 4]]]), "both": np.array([[[5, 6], [7, 8]]])})
    assert tidy["target"].tolist() == ["both.a", "both.b", "one"] * 2
    expected = [[5, None, 10], [6, None, -10], [None, 2, 10], [7, None, 11], [8, None, -11], [None, 4, 11]]
    np.testing.assert_array_equal(tidy[["prediction", "prediction_1", "truth"]], np.array(expected, float))


@pytest.mark.parametrize("library", [pd.Series, pl.Series, pa.array])
def test_a_forecast_beyond_the_data_has_no_target_time(library):
    windows = Windows(ROWS, length=11, horizon=1, times=library(list(DAYS.to_pydatetime())))
    tidy = windows.to_frame(np.zeros((2, 1)))
    tidy = tidy if library is pd.Series else tidy.to_pandas()
    assert (tidy["target_time"].tolist(), "truth" in tidy) == ([DAYS[-1], pd.NaT], False)


def test_folds_at_given_times_and_by_default():
    windows = Windows(ROWS, ROWS, length=2, horizon=1, times=DAYS)

    def targets(folds):
        return [[half[0][1].tolist() for half in fold] for fold in folds]

    assert targets(windows.folds(at=DAYS[[5, 9]], max_train_size=2)) == [
        [[3, 4], [5, 6, 7, 8]],
        [[7, 8], [9, 10, 11]],
    ]
    assert targets(windows.folds(at=["2025-10-28"], test_size="3D")) == [[[2, 3, 4, 5], [6, 7]]]
    assert [held for _, held in targets(windows.folds(4))] == [[4, 5], [6, 7], [8, 9], [10, 11]]


def test_a_gap_or_a_skipped_window_resets_its_lane():
    times, x = np.r_[0:4, 9:17], np.where(ROWS == 8, np.nan, ROWS)
    with pytest.warns(UserWarning, match="1 of 6"):
        windows = Windows(x, length=2, times=times, max_gap=1, missing="skip", batch_size=1, stateful=True)
    assert windows.rows.tolist() == [1, 3, 5, 7, 11]
    assert windows.resets.ravel().tolist() == [True, False, True, False, True]


def test_a_frame_that_changes_is_checked_again():
    frame = pd.DataFrame({"a": ROWS, "b": ROWS.astype("int8")})
    windows, model = Windows(frame, length=2), keras.Sequential([layers.Identity()])
    frame.loc[4, "a"] = np.nan
    with pytest.raises(ValueError, match=r"column 'a' of x has a NaN .* row 4"):
        model.predict(windows, verbose=0)
    frame.index = frame.index[::-1]
    with pytest.raises(ValueError, match="now in another order"):
        model.predict(windows, verbose=0)


def test_memory_stays_near_the_size_of_the_series():
    rows = 200_000
    frame = pd.DataFrame(np.ones((rows, 6), "float32")).assign(shop=np.arange(rows) % 100, day=range(rows))
    x = frame[list(range(6))]
    tracemalloc.start()
    folds = Windows(x, frame[0].rename("y"), length=100, groups=frame["shop"], times=frame["day"]).split(
        at=rows // 2
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(folds[0].rows) == rows // 2 - 100 * 99
    assert peak < 2 * frame.memory_usage().sum()


def test_fit_gathers_what_indexing_shows(monkeypatch):
    window_support.check_forecasting(monkeypatch)


def test_stateful_windows_with_weights():
    window_support.check_stateful_forecasting()


def test_idle_lanes_count_for_no_output():
    x = keras.Input((2, 1), 3)
    state = layers.SimpleRNN(2, stateful=True)(x)
    model = keras.Model(x, {"a": layers.Dense(1)(state), "b": layers.Dense(1)(state)})
    model.compile("sgd", {"a": "mse", "b": "mae"}, metrics={"a": "mae", "b": "mse"})
    y = {"b": -ROWS, "a": ROWS}
    windows = Windows(ROWS[:, None], y, length=2, groups=ROWS > 3, batch_size=3, stateful=True)
    errors = windows.to_frame(model.predict(windows, verbose=0)).eval("error = prediction - truth")
    a, b = (errors.query(f"target == '{name}'")["error"] for name in "ab")
    logs = model.evaluate(windows, verbose=0, return_dict=True)
    expected = {"loss": (a**2).mean() + b.abs().mean(), "a_mae": a.abs().mean(), "b_mse": (b**2).mean()}
    assert {name: logs[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_fit_many_trains_the_folds_as_fit_does():
    folds = sales_windows(shops(), shuffle=True, seed=0).folds(2, test_size="8D", gap="1D")
    models = [forecaster() for _ in folds]
    histories = sk.fit_many(models, folds, epochs=2, verbose=0)
    for model, history, (training, validation) in zip(models, histories, folds, strict=True):
        alone = forecaster()
        assert alone.fit(training, validation_data=validation, epochs=2, verbose=0).history == history.history
        assert_same_weights(model, alone)


def test_the_frame_follows_shuffled_predictions():
    windows = Windows(ROWS, ROWS, length=1, shuffle=True)
    found = keras.Sequential([layers.Identity()]).predict(windows, verbose=0)
    windows.on_epoch_end()
    assert windows.to_frame(found)[["prediction", "truth"]].to_numpy().tolist() == np.c_[ROWS, ROWS].tolist()


def test_a_run_resumes_exactly(tmp_path):
    def make():
        table = shops()
        return forecaster(), (sales_windows(table, sample_weight=table["weight"], shuffle=True, seed=3),)

    check_resumes(tmp_path, make, (5, 20), validation_data=sales_windows(shops()).split(at="2025-02")[1])


@pytest.mark.parametrize(
    ("options", "digests"),
    [
        ({}, "d8c81642 4771f699"),
        ({"stateful": True, "target": "sequence"}, "ad9ee03c bd26ad68 987d0f59 15ab1182 394d3eb3"),
    ],
)
def test_checkpoints_know_windows_as_they_always_have(options, digests):
    x = np.arange(120.0).reshape(40, 3)
    windows = Windows(x, x[:, :2] % 2, length=3, groups=np.arange(40) * 2 % 3, batch_size=2, **options)
    identity = to_source(window_support.recurrent(), (windows, None, None), Options()).identity()
    assert " ".join(digest[1:9] for digest in identity["arrays"]) == digests


def test_nan_guard_names_the_rows_of_the_users_frame():
    x, guard = ROWS[::-1, None].copy(), sk.callbacks.NaNGuard()
    x[3] = np.inf
    windows = Windows({"past": x}, ROWS, length=2, times=-ROWS, sample_weight=ROWS)
    past = keras.Input((2, 1), name="past")
    model = keras.Model({"past": past}, layers.Dense(1)(layers.Flatten()(past)))
    model.compile("sgd", "mse")
    with pytest.warns(RuntimeWarning):
        model.fit(windows, callbacks=[guard], verbose=0)
    assert sorted(guard.failure.bad_rows) == [2, 3]
