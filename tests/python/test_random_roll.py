import keras
import numpy as np
import pytest
from processes import run_python

import stoker as sk

X = np.broadcast_to(np.arange(7.0)[:, None], (400, 7, 2)).astype("float32")


def shifts_of(y):
    shifts = (-y[:, 0, 0] % 7).astype(int)
    np.testing.assert_array_equal(y, [np.roll(X[0], shift, 0) for shift in shifts])
    return shifts


@pytest.mark.parametrize(("max_shift", "seen"), [(None, {0, 1, 2, 3, 4, 5, 6}), (1, {6, 0, 1}), (0, {0})])
def test_each_sample_gets_its_own_shift_in_training_only(max_shift, seen, run):
    layer = sk.layers.RandomRoll(-2, max_shift)
    assert set(shifts_of(run(lambda x: layer(x, training=True), X).numpy())) == seen
    np.testing.assert_array_equal(run(layer, X), X)


def test_one_shift_for_the_batch_is_new_at_each_call():
    layer = sk.layers.RandomRoll(1, per_sample=False, seed=1)
    roll = sk.compile(lambda x: layer(x, training=True))
    calls = [set(shifts_of(roll(X).numpy())) for _ in range(9)]
    assert {len(shifts) for shifts in calls} == {1}
    assert len(set.union(*calls)) > 3


def test_the_gradient_rolls_back(run):
    layer = sk.layers.RandomRoll(1)
    np.testing.assert_array_equal(run(sk.grad(lambda x: (layer(x, training=True) ** 2).sum()), X), 2 * X)
    weights = np.float32([1, 2, 3])
    assert run(sk.grad(lambda x, n: (sk.roll(x, n) * weights).sum()), [0.0, 0, 0], 1).tolist() == [2, 3, 1]


def test_it_loads_in_a_process_that_never_names_it(tmp_path):
    keras.Sequential([keras.Input((7, 2)), sk.layers.RandomRoll(1, 2, False, 5)]).save(
        tmp_path / "roll.keras"
    )
    code = """
        import keras, sys
        print(*map(keras.saving.load_model(sys.argv[1]).layers[0].get_config().get, sys.argv[2:]))
    """
    assert (
        run_python(code, tmp_path / "roll.keras", "axis", "max_shift", "per_sample", "seed").stdout
        == "1 2 False 5\n"
    )


def test_the_batch_axis_is_refused():
    with pytest.raises(ValueError, match="axis 0 is not one of a sample's"):
        sk.layers.RandomRoll(0)(X)
