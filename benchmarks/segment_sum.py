"""The time of one segment sum on a device, as the same updates go into more and more rows."""

import sys
from collections.abc import Callable

import numpy as np
from keras import ops
from timing import fastest

import stoker as sk

UPDATES, WIDTH = 65_536, 16
ROWS = (256, 32 * 256, 32 * 32 * 256)


def summing_into(rows: int) -> Callable[[], object]:
    random = np.random.default_rng(0)
    values = sk.array(random.normal(size=(UPDATES, WIDTH)), "float32")
    ids = sk.array(random.integers(0, rows, UPDATES), "int32")
    segment_sum = sk.compile(lambda values, ids: ops.segment_sum(values, ids, rows))
    return lambda: (segment_sum(values, ids), sk.synchronize())


if __name__ == "__main__":
    sk.configure(device=sys.argv[1] if len(sys.argv) > 1 else "opencl:0")
    print("| Rows | Time, ms |\n| --- | --- |")
    for rows, seconds in zip(ROWS, fastest(*map(summing_into, ROWS), turns=5), strict=True):
        print(f"| {rows:,} | {seconds * 1e3:.3g} |")
