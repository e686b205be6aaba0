"""A bounded choice of rows, to know data by."""

import numpy as np

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 1 << 16, 16, 1 << 19
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def sampled_rows(rows: int, values_per_row: int) -> np.ndarray:
    """All of them if they are few. Else the first, the last, and one from each equal part in between."""
    count = min(_MOST_ROWS, max(_MOST_VALUES // max(values_per_row, 1), _FEWEST_ROWS))
    if rows <= count:
        return np.arange(rows)
    # Even spacing would miss what repeats with the same period, as the rows of a fold do.
    parts = np.arange(count)
    chosen = ((parts + parts * _GOLDEN_RATIO % 1) * (rows / count)).astype(np.int64)
    chosen[-1] = rows - 1
    return chosen
