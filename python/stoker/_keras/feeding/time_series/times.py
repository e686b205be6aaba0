"""The time of each row, from datetimes, dates, periods, ISO text or numbers."""

import contextlib
import datetime
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from stoker._keras.feeding.frames import Field
from stoker._keras.feeding.time_series import durations
from stoker._keras.feeding.time_series.durations import Duration
from stoker._keras.feeding.time_series.keys import Keys, factorize, plain


def _instant(item: Any, name: str) -> tuple[Any, Any]:
    """Its value, in UTC if it has a zone, and in that case also what the local clock shows."""
    given = item = getattr(item, "start_time", item)  # of a period
    if isinstance(item, str):
        with contextlib.suppress(ValueError):
            is_short = re.fullmatch(r"\d{4}(-\d\d)?", item)
            item = np.datetime64(item) if is_short else datetime.datetime.fromisoformat(item)
    if isinstance(item, datetime.datetime):
        offset, naive = item.utcoffset(), item.replace(tzinfo=None)
        clock = naive.to_datetime64() if hasattr(naive, "to_datetime64") else np.datetime64(naive)
        return (clock, None) if offset is None else (clock - np.timedelta64(offset), clock)
    if isinstance(item, datetime.date | np.datetime64):
        return np.datetime64(item), None
    if isinstance(item, datetime.timedelta | np.timedelta64):
        return np.timedelta64(item), None
    if isinstance(item, Real):
        return item, None
    raise ValueError(
        f"Windows: {name} holds {given!r}, which is no time. Give datetimes, dates, periods, numbers, or ISO "
        "text such as '2025-01-31'."
    )


def _kind(values: Any) -> str:
    return {"M": "dates", "m": "durations"}.get(np.asarray(values).dtype.kind, "numbers")


def _in_even_units(values: np.ndarray) -> np.ndarray:
    is_uneven = values.dtype.kind == "M" and np.datetime_data(values.dtype)[0] in "YM"
    return values.astype("M8[D]") if is_uneven else values


def _in_even_months(clock: np.ndarray) -> np.ndarray:
    """Monthly data counts by its month alone, since it may fall on the last day, or the first Friday."""
    months, steps = clock.astype("M8[M]"), np.diff(clock)
    starts = months.view(np.int64) * durations.MONTH
    is_monthly = 2 * np.count_nonzero(abs(steps) >= np.timedelta64(25, "D")) >= len(steps)
    return np.asarray(starts if is_monthly else starts + (clock - months))


def rounding(ticks: np.ndarray) -> Any:
    """How far sums of them may be off. In floats, 0.3 - 0.2 and 0.4 - 0.3 lie on either side of 0.1."""
    if ticks.dtype.kind != "f" or len(ticks) < 2:
        return 0
    # Large floats are coarse, and a whole step must not pass for rounding.
    return min(8 * np.spacing(abs(ticks).max()), np.median(abs(np.diff(ticks))) / 2)


@dataclass(frozen=True, eq=False)
class Times:
    """In the order of the user's rows."""

    given: Keys
    values: np.ndarray  # a period is its start, and a time with a zone is in UTC
    has_zone: bool = False
    period: Any = None  # one of them, if they are periods

    def label(self, row: Any) -> Any:
        return self.given.series[int(row)] if isinstance(self.given, Field) else self.given[row]

    def clock(self, rows: Any = slice(None)) -> np.ndarray:
        """What the local clock shows."""
        if not self.has_zone:
            return np.asarray(self.values[rows])
        given = self.given if isinstance(rows, slice) else self.given[rows]
        if isinstance(given, Field) and plain(given) is not None:
            return given.series.dt.replace_time_zone(None).to_numpy()
        codes, distinct = factorize(given)
        return np.asarray(np.array([_instant(item, "times")[1] for item in distinct])[codes])

    def moment(self, at: Any) -> Any:
        """`at`, for comparing with the values. Without a zone, it is read on the times' own clock."""
        if self.period is not None and not isinstance(at, Real):
            at = type(self.period)(getattr(at, "start_time", at), self.period.freq)
        is_span = self.values.dtype.kind == "m" and isinstance(at, str)
        value, clock = (durations.parse(at, "at").amount, None) if is_span else _instant(at, "at")
        if _kind(value) != _kind(self.values) or np.isnan(value):
            raise ValueError(
                f"Windows: at is {at!r}, but the times are {_kind(self.values)}. Give one of those."
            )
        if clock is not None and not self.has_zone:
            raise ValueError(
                f"Windows: at is {at!r}, which has a time zone, but the times have none. Drop it."
            )
        if self.has_zone and clock is None:
            later = self.values[self.clock() >= value]
            return later.min() if len(later) else self.values.max() + np.timedelta64(1, "D")
        return value

    def duration(self, given: Any, name: str, may_count: bool = False) -> Duration:
        """With `may_count`, a whole number among dates counts the distinct times."""
        duration, kind = durations.parse(given, name, may_be_zero=name == "gap"), _kind(self.values)
        is_count = duration.scale == "number" and float(duration.amount).is_integer()
        if self.period is not None and is_count:
            one = durations.parse(self.period.freqstr, name)
            return Duration(one.amount * int(duration.amount), one.scale)
        if kind == "numbers" and duration.scale != "number":
            raise ValueError(
                f"Windows: {name} is {given!r}, but the times are numbers. Give it in their unit."
            )
        if kind != "numbers" and duration.scale == "number" and not (may_count and is_count):
            raise ValueError(
                f"Windows: {name} is {given!r}, but the times are {kind}. Add a unit, as in '1D'."
            )
        if kind == "durations" and duration.scale in ("months", "business days"):
            raise ValueError(
                f"Windows: {name} is {given!r}, but the times have no calendar. Give it in days."
            )
        return duration

    def ticks(self, rows: Any, duration: Duration) -> np.ndarray:
        """Those rows' times, on the scale of `duration`."""
        if duration.scale == "months":
            return _in_even_months(self.clock(rows))
        if duration.scale == "business days":
            return np.asarray(np.busday_count(np.datetime64(0, "D"), self.clock(rows).astype("M8[D]")))
        ticks = self.clock(rows) if duration.scale == "days" else np.asarray(self.values[rows])
        return ticks.astype(np.int64, copy=False) if ticks.dtype.kind in "biu" else ticks

    def steps_over(self, rows: Any, duration: Duration) -> np.ndarray:
        """For each of those rows but the last, whether the next comes more than `duration` later."""
        ticks = self.ticks(rows, duration)
        is_longer: np.ndarray = np.diff(ticks) > duration.amount + rounding(ticks)
        if duration.scale == "days" and self.has_zone:  # daily data may keep to either clock
            is_longer &= np.diff(self.values[rows]) > duration.amount
        return is_longer


def read(given: Keys) -> Times:
    if isinstance(given, Field) and hasattr(getattr(given.native, "dtype", None), "freq"):
        return Times(given, np.asarray(given.native.dt.start_time), period=given.series[0])
    if (values := plain(given)) is not None:
        has_zone = isinstance(given, Field) and getattr(given.series.dtype, "time_zone", None) is not None
        return Times(given, _in_even_units(values), has_zone)
    codes, distinct = factorize(given)
    instants = [_instant(item, "times") for item in distinct]
    if len({(_kind(value), clock is None) for value, clock in instants}) > 1:
        raise ValueError(
            "Windows: times mixes kinds, such as times with and without a zone. Convert them all to one."
        )
    values = _in_even_units(np.array([value for value, _ in instants]))[codes]
    period = distinct[0] if hasattr(distinct[0], "start_time") else None
    return Times(given, values, instants[0][1] is not None, period)
