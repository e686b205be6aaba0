import gc

import numpy as np

import stoker as sk


def products(a, b, axis):
    return np.moveaxis(np.moveaxis(a, axis, 0) @ np.moveaxis(b, axis, 0), 0, axis)


def check_stacks_beyond_the_limit(folder, devices, sizes, limit):
    """Ten pairs along the last axis of C-ordered files, of which one matrix alone outgrows the limit."""
    rows, depth, columns = sizes
    random = np.random.default_rng(0)
    for name, shape in (("a", (rows, depth, 10)), ("b", (depth, columns, 10))):
        np.save(folder / name, random.integers(-3, 4, shape).astype("float32"))
    a, b = (np.load(folder / f"{name}.npy", "r") for name in "ab")
    assert min(a.nbytes, b.nbytes) >= 10 * limit
    out = np.lib.format.open_memmap(folder / "out.npy", "w+", "float32", (rows, columns, 10))
    gc.collect()
    for device in devices:
        sk.memory.set_limit(sk.memory.stats(device).in_use + limit, device)
    assert sk.matmul_batches(a, b, devices, out, axis=-1) is out
    np.testing.assert_array_equal(np.load(folder / "out.npy"), products(a, b, -1))
