import keras
import numpy as np
import pytest
import stand_in
from support import labelled_rows

import stoker as sk

MIB = 1 << 20


def test_memory_grows_on_demand_and_can_be_given_back(device):
    sk.memory.release()
    start, on_cards = sk.memory.stats(), stand_in.count("bytes")
    assert start.reserved == start.in_use < 16 * MIB
    assert start.limit == int(0.9 * next(d.memory for d in sk.devices() if d == device))
    x = sk.array(np.zeros(2 * MIB, "float32"))
    assert sk.memory.stats(device).in_use == start.in_use + 8 * MIB <= sk.memory.stats().peak
    assert stand_in.count("bytes") - on_cards == (8 * MIB if device == "cuda:0" else 0)
    del x
    assert (sk.memory.stats().in_use, sk.memory.stats().reserved) == (start.in_use, start.in_use + 8 * MIB)
    sk.memory.release()
    assert (sk.memory.stats().reserved, stand_in.count("bytes")) == (start.in_use, on_cards)


def test_memory_that_queued_work_still_uses_is_not_freed_under_it(device):
    x = sk.array(np.ones(5000, "float32"))
    y = x + 1
    del x
    sk.memory.release()
    assert y.numpy().sum() == 10000


def test_a_deleted_model_gives_all_its_memory_back(device):
    x, y = labelled_rows()
    sk.memory.release()
    before = sk.memory.stats().in_use
    model = keras.Sequential([keras.layers.Dense(50), keras.layers.Dense(3)])
    model.compile("adam", "mse")
    model.fit(x, np.eye(3)[y], verbose=0)
    assert sk.memory.stats().in_use > before
    del model
    sk.memory.release()
    assert sk.memory.stats().reserved == before


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("2GiB", 2 << 30),
        ("1.5 mb", 1500000),
        (300000, 300000),
        ("25%", 1 << 28),
        (0.5, 1 << 29),
        ("64M", 64 * MIB),
    ],
)
def test_ways_to_write_a_limit(limit, expected):
    sk.memory.set_limit(limit, "cuda:1")
    assert (sk.memory.stats("cuda:1").limit, sk.memory.stats("cuda:0").limit) == (expected, int(0.9 * 2**30))
    sk.configure(memory_limit=limit)
    assert sk.memory.stats("cuda:0").limit == expected


@pytest.mark.parametrize("limit", ["lots", "0", "-1GiB", "140%", "2 parsecs", "4", "nan", ""])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(ValueError, match="give a size such as 2GiB"):
        sk.configure(memory_limit=limit)


def test_out_of_memory_gives_the_figures_and_a_smaller_batch_trains(device):
    x, y = labelled_rows(4096)
    model = keras.Sequential([keras.layers.Dense(256, "tanh"), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    sk.memory.release()
    sk.memory.set_limit("4MiB")
    words = (
        rf"{device} is out of memory: asked for 8\.\d MiB with .* in use, "
        r"limit 4.0 MiB \(STOKER_MEMORY_LIMIT=4MiB\)\. Lower the batch"
    )
    with pytest.raises(sk.OutOfMemoryError, match=words):
        model.fit(x, y, batch_size=4096, verbose=0)
    model.fit(x, y, batch_size=256, steps_per_epoch=3, verbose=0)
    assert int(model.optimizer.iterations) == 3
    assert sk.memory.stats().reserved <= 4 * MIB


def test_when_the_card_refuses_kept_blocks_go_first():
    sk.array(np.zeros(MIB, "float32"))
    stand_in.fail("cuMemAlloc", 2)
    kept = sk.array(np.zeros(777777, "float32"))
    assert sk.memory.stats().reserved == sk.memory.stats().in_use >= 4 * kept.size
    sk.memory.set_limit("5GiB")
    with pytest.raises(sk.OutOfMemoryError, match="other processes may hold its memory"):
        sk.zeros((2, 1 << 28))


def test_the_limit_comes_from_the_environment():
    code = """
    import stoker as sk
    print(sk.memory.stats().limit, sk.memory.stats("cpu").limit == int(0.4 * sk.devices()[0].memory))
    """
    assert stand_in.run_with(code, STOKER_MEMORY_LIMIT="40%").stdout.split() == [
        str(int(0.4 * 2**30)),
        "True",
    ]
