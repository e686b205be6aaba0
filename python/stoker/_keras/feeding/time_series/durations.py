"""Lengths of time, as `max_gap` and the sizes of folds give them."""

import datetime
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

Scale = Literal["number", "elapsed", "days", "months", "business days"]


def _by_name(**units: str) -> dict[str, str]:
    return {name: unit for unit, names in units.items() for name in names.split()}


# NumPy's unit for each name that pandas or Polars has.
_FIXED = _by_name(
    ns="ns nanosecond",
    us="us microsecond",
    ms="ms millisecond",
    s="s S sec second",
    m="m T min minute",
    h="h H hr hour",
    D="d D day",
    W="w W week",
)
_MONTHS = {
    **dict.fromkeys(("M", "MS", "ME", "BMS", "BME", "mo", "month"), 1),
    **dict.fromkeys(("Q", "QS", "QE", "q", "quarter"), 3),
    **dict.fromkeys(("Y", "YS", "YE", "A", "y", "year"), 12),
}
# Each month counts as this long, so that the 15th of one is a month after the 15th of the one before.
MONTH = np.timedelta64(31, "D")
_TERM = re.compile(r"\s*(\d+(?:\.\d+)?)?\s*([A-Za-z]+)")


@dataclass(frozen=True)
class Duration:
    """On a `scale`. Days are those of the calendar, which may have 23 or 25 hours."""

    amount: Any
    scale: Scale


def _fixed(length: np.timedelta64, counts_days: bool = True) -> Duration:
    is_whole = length % np.timedelta64(1, "D") == np.timedelta64(0, "D")
    return Duration(length, "days" if counts_days and is_whole else "elapsed")


def _from_text(text: str) -> Duration | None:
    text = re.sub(r"-[A-Z]{3}$", "", text.strip())  # the anchor of "W-SUN" or "Q-DEC"
    if not text or _TERM.sub("", text):
        return None
    terms = [
        (float(count or 1), unit if unit in _FIXED else unit.removesuffix("s"))
        for count, unit in _TERM.findall(text)
    ]
    count, unit = terms[0]
    if len(terms) == 1 and count.is_integer() and (unit in _MONTHS or unit == "B"):
        if unit == "B":
            return Duration(int(count), "business days")
        return Duration(int(count) * _MONTHS[unit] * MONTH, "months")
    if not all(unit in _FIXED for _, unit in terms):
        return None
    # The coarsest unit that will do, since nanoseconds cannot span three centuries.
    tick = "ns" if any(_FIXED[unit] == "ns" for _, unit in terms) else "us"
    ticks = sum(
        round(n * int(np.array(1, f"m8[{_FIXED[u]}]") // np.array(1, f"m8[{tick}]"))) for n, u in terms
    )
    return _fixed(np.timedelta64(ticks, "ns" if tick == "ns" else "us"), _FIXED[unit] in "DW")


def _parse(given: Any) -> Duration | None:
    if hasattr(given, "to_timedelta64"):  # pandas' has nanoseconds
        given = given.to_timedelta64()
    if isinstance(given, datetime.timedelta | np.timedelta64):
        length = np.timedelta64(given)
        if np.datetime_data(length.dtype)[0] in "YM":
            return Duration(int(length.astype("m8[M]").astype(int)) * MONTH, "months")
        return _fixed(length)
    if isinstance(given, Real) and not isinstance(given, bool):
        return Duration(given, "number")
    text = getattr(given, "freqstr", given)  # of pandas' offsets
    if type(given).__name__ == "DateOffset" and all(unit.endswith("s") for unit in given.kwds):
        text = " ".join(f"{count * given.n} {unit}" for unit, count in (given.kwds or {"days": 1}).items())
    return _from_text(text) if isinstance(text, str) else None


def parse(given: Any, name: str, may_be_zero: bool = False) -> Duration:
    if (duration := _parse(given)) is None:
        raise ValueError(
            f"Windows: {name} is {given!r}, which is no length of time. Give a timedelta, a number, or text "
            "such as '30min', '1D', '1B' (a business day), '2W' or '1M'."
        )
    zero = duration.amount * 0
    if not (duration.amount > zero or (may_be_zero and duration.amount == zero)):
        raise ValueError(
            f"Windows: {name} is {given!r}, but must be {'0 or more' if may_be_zero else 'above 0'}."
        )
    return duration
