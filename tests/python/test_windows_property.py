"""Windows over drawn frames, against a slow and obvious reference in pandas."""

import warnings

import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import stoker as sk

DAY = pd.Timedelta("1D")
LIBRARIES = [
    lambda frame: frame,
    lambda frame: frame.convert_dtypes().astype({"shop": "category"}),
    lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    pl.from_pandas,
    lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
]


def draw(random):
    """Each row's `sold` is a number of its own, so that a value tells where it came from."""
    shops = []
    for number in range(random.integers(1, 5)):
        steps = random.choice([1, 2, 3], random.integers(3, 70), p=[0.92, 0.05, 0.03])
        days = pd.Timestamp("2025-01-01") + DAY * (random.integers(8) + steps.cumsum())
        shops.append(pd.DataFrame({"shop": f"shop {number}", "day": days, "id": 2**40 + number}))
    frame = pd.concat([shops[i] for i in random.permutation(len(shops))], ignore_index=True)
    frame["sold"] = np.arange(len(frame)) + 0.5
    frame[["price", "offer", "weight"]] = random.uniform(size=(len(frame), 3))
    for name in ("sold", "price", "offer", "weight"):
        frame.loc[random.uniform(size=len(frame)) < 0.01, name] = np.nan
    frame = [frame, frame.sort_values("day"), frame.sample(frac=1, random_state=random), frame[::-1]][
        random.integers(4)
    ]
    is_sequence = random.uniform() < 0.2
    options = {
        "length": int(random.integers(1, 5)),
        "horizon": int(random.integers(1, 4)),
        "stride": int(random.integers(1, 4)),
        "sampling_rate": int(random.integers(1, 3)),
        "target": "sequence" if is_sequence else "last",
        "target_steps": None if is_sequence else [None, 1, 3][random.integers(3)],
        "max_gap": [None, "1D", "2D"][random.integers(3)],
    }
    return frame, options


def reference(frame, length, horizon, stride, sampling_rate, target, target_steps, max_gap):
    """Each window's own rows and its targets' rows, and how many windows touch a NaN."""
    windows, skipped = [], 0
    for _, shop in frame.assign(row=range(len(frame))).sort_values("day").groupby("shop"):
        rows = list(shop.itertuples())
        for start in range(0, len(rows), stride):
            own = [start + sampling_rate * i for i in range(length)]
            ahead = [own[-1] + sampling_rate * i for i in range(target_steps or 1)]
            aimed = [i + horizon for i in (own if target == "sequence" else ahead)]
            if aimed[-1] >= len(rows):
                continue
            longest = max(rows[i + 1].day - rows[i].day for i in range(start, aimed[-1]))
            if max_gap and longest > pd.Timedelta(max_gap):
                continue
            past, targets = [rows[i] for i in own], [rows[i] for i in aimed]
            used = [(r.sold, r.price, 0) for r in past] + [(r.sold, r.offer, r.weight) for r in targets]
            if np.isnan(used).any():
                skipped += 1
            else:
                windows.append((past, targets))
    return windows, skipped


def build(frame, **options):
    past = frame.select(["sold", "price"]) if isinstance(frame, pa.Table) else frame[["sold", "price"]]
    x = {"past": past, "ahead": sk.data.Future(frame["offer"]), "id": sk.data.Static(frame["id"])}
    keys = {"groups": frame["shop"], "times": frame["day"], "sample_weight": frame["weight"]}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Windows: .* are skipped")
        return sk.data.Windows(x, frame["sold"], batch_size=1000, **keys, **options)


def assert_holds(windows, expected):
    x, y, weights = windows[0]
    assert windows.rows.tolist() == [past[-1].row for past, _ in expected]
    assert x["past"].tolist() == [[[r.sold, r.price] for r in past] for past, _ in expected]
    assert x["id"].tolist() == [[past[0].id] for past, _ in expected]
    assert x["id"].dtype == np.int64
    for found, name in ((x["ahead"], "offer"), (y, "sold"), (weights, "weight")):
        assert found.reshape(len(y), -1).tolist() == [[getattr(r, name) for r in aim] for _, aim in expected]


def within(expected, since, before):
    return [window for window in expected if all(since <= row.day < before for row in window[1])]


def assert_apart(training, validation):
    (x, y, _), held_out = training[0], validation[0][1]
    assert not {*held_out.flat} & {*x["past"][..., 0].flat, *y.flat}


@pytest.mark.parametrize("seed", range(100))
def test_windows_are_those_of_the_reference(seed):
    random = np.random.default_rng(seed)
    frame, options = draw(random)
    given = LIBRARIES[seed % len(LIBRARIES)](frame)
    expected, skipped = reference(frame, **options)
    if skipped or not expected:
        with pytest.raises(ValueError, match="has a NaN" if skipped else "no window fits"):
            build(given, **options)
    if not expected:
        return
    windows = build(given, missing="skip" if skipped else "error", **options)
    assert_holds(windows, expected)
    assert windows.skipped == skipped

    # No target reaches its own inputs. A sequence's target comes after the step that predicts it.
    x, y, _ = windows[0]
    for sold, targets in zip(x["past"][..., 0], y.reshape(len(y), -1), strict=True):
        for step, target in enumerate(targets):
            assert target not in (sold[: step + 1] if options["target"] == "sequence" else sold)

    tidy = windows.to_frame(y + 1000)
    rows = [(r.shop, past[-1].day, r.day, r.sold + 1000, r.sold) for past, aim in expected for r in aim]
    assert type(tidy) is type(given)
    tidy = tidy if isinstance(tidy, pd.DataFrame) else tidy.to_pandas()
    assert list(tidy.itertuples(index=False, name=None)) == rows

    first, end = frame["day"].min(), frame["day"].max() + DAY
    at = first + DAY * int(random.integers(8, 30))
    halves = within(expected, first, at), within(expected, at, end)
    if all(halves):
        split = windows.split(at=str(at.date()))
        for half, own in zip(split, halves, strict=True):
            assert_holds(half, own)
        assert_apart(*split)
    else:
        with pytest.raises(ValueError, match=r"[Nn]o window"):
            windows.split(at=at)


@pytest.mark.parametrize("seed", range(20))
def test_folds_are_those_of_the_reference(seed):
    random = np.random.default_rng(seed)
    frame, options = draw(random)
    days = pd.date_range("2025-01-01", periods=110)
    steady = pd.DataFrame({"shop": "steady", "day": days, "id": 1, "sold": -1.0 - np.arange(len(days))})
    frame = pd.concat([frame, steady.assign(price=1.0, offer=1.0, weight=1.0)], ignore_index=True)
    expected, _ = reference(frame, **options)
    size, gap, longest = DAY * int(random.integers(12, 20)), DAY * (seed % 3), [None, 25 * DAY][seed % 2]
    folds = build(frame, missing="skip", **options).folds(3, test_size=size, gap=gap, max_train_size=longest)
    end = max(targets[-1].day for _, targets in expected) + DAY
    assert len(folds) == 3
    for left, (training, validation) in zip((3, 2, 1), folds, strict=True):
        start = end - left * size
        assert_holds(training, within(expected, start - gap - (longest or 999 * DAY), start - gap))
        assert_holds(validation, within(expected, start, start + size))
        assert_apart(training, validation)


class Echo(keras.Model):
    def call(self, x):
        return x

    def predict_step(self, data):
        return tuple(data)


@pytest.mark.parametrize("seed", range(11))
def test_the_native_loop_gathers_the_same(seed):
    frame, options = draw(np.random.default_rng(seed))
    if seed % 2:  # so that a block of pandas is read where it lies
        frame = frame.sort_values(["shop", "day"]).copy()
    options |= {"length": 4 + seed % 4, "max_gap": None, "sampling_rate": 1 + seed % 3 // 2}
    windows = build(frame, missing="skip", shuffle=True, **options)
    found = Echo(dtype=["float32", "float64"][seed % 4 // 2]).predict(windows, verbose=0)
    for ours, theirs in zip(keras.tree.flatten(found), keras.tree.flatten(windows[0]), strict=True):
        assert ours.dtype.kind == theirs.dtype.kind
        np.testing.assert_array_equal(ours, theirs.astype(ours.dtype), strict=True)
