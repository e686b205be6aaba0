"""The gradient of while_loop, and Ctrl-C in one that never ends."""

import keras
import numpy as np
import pytest
from keras import ops
from loop_support import W, check_ctrl_c, check_decoding, decay, endless_model, interrupted_once, unrolled
from parallel_support import data_parallel

import stoker as sk


@pytest.mark.parametrize(("bound", "turns"), [(20, 8), (3, 3), (0, 0), (2**40, 8), (ops.array(5), 5)])
def test_first_and_second_derivatives(run, bound, turns):
    def second(f):
        return sk.grad(lambda w: ops.sum(ops.square(sk.grad(f)(w))))

    for derive in (sk.grad, second) if turns else (sk.grad,):
        wanted = derive(lambda w: unrolled(w, turns))(sk.array(W))
        np.testing.assert_allclose(run(derive(lambda w: decay(w, bound)), W), wanted, rtol=1e-4)


@pytest.mark.parametrize(
    "total",
    [
        lambda rows: ops.sum(ops.vectorized_map(decay, rows)),
        lambda rows: ops.sum(ops.map(decay, rows)),
        lambda rows: ops.cond(rows[0, 0] > 0, lambda: decay(rows[0]) + decay(rows[1]), lambda: rows[0, 0]),
        keras.remat(lambda rows: decay(rows[0]) + decay(rows[1])),
    ],
)
def test_inside_other_control_flow(total):
    rows = sk.array([W, W / 2])
    wanted = sk.grad(lambda r: unrolled(r[0], 8) + unrolled(r[1], 5))(rows)
    np.testing.assert_allclose(sk.compile(sk.grad(total))(rows), wanted, rtol=1e-4)
    np.testing.assert_allclose(ops.vectorized_map(sk.grad(decay), rows), wanted, rtol=1e-4)


def test_what_does_not_run_or_only_steers_gives_no_nan(run):
    def logarithms(w):  # a third would be NaN
        return ops.while_loop(lambda v: v > 0, ops.log, w, maximum_iterations=10)

    assert run(sk.grad(logarithms), 2.0).item() == pytest.approx(1 / (2 * np.log(2)))

    def settle(w):  # the last change is the square root of 0
        def body(v, _):
            return ops.minimum(v, 1) + w * 0, ops.sqrt(ops.square(ops.minimum(v, 1) - v))

        return w * ops.while_loop(lambda _, change: change > 0, body, (w, 1.0), maximum_iterations=10)[0]

    assert run(sk.grad(settle), 3.0).item() == 1


def test_a_loop_whose_states_are_not_all_kept():
    def power(w):  # of a state so large that 128 are kept at a time
        start = (0, ops.ones(200_000) * w)
        return ops.while_loop(lambda i, _: i < 260, lambda i, v: (i + 1, v * w), start, 10**9)[1][0]

    w = np.float32(1.001)
    assert sk.compile(power)(sk.array(w)).item() == pytest.approx(w**261, rel=1e-4)
    slope, curvature = sk.compile(sk.value_and_grad(sk.grad(power)))(sk.array(w))
    assert slope.item() == pytest.approx(261 * w**260, rel=1e-4)
    assert curvature.item() == pytest.approx(261 * 260 * w**259, rel=1e-4)


@pytest.mark.parametrize("bound", [lambda _: None, lambda w: ops.cast(w[0], "int32")])
def test_without_a_known_bound_the_error_gives_the_remedy(bound):
    assert sk.compile(lambda w: decay(w, bound(w)))(sk.array(W)).item() > 0
    with pytest.raises(NotImplementedError, match="maximum_iterations"):
        sk.compile(sk.grad(lambda w: decay(w, bound(w))))(sk.array(W))


@pytest.mark.parametrize("route", ["fit", "predict", "train_on_batch", "compile", "generator"])
def test_ctrl_c_ends_an_endless_loop_between_two_steps(route, monkeypatch):
    check_ctrl_c(route, monkeypatch)


def test_ctrl_c_ends_fit_many():
    models, x = [endless_model(), endless_model()], np.full((2, 2), np.nan, "float32")
    sk.fit_many(models, np.ones_like(x), x[:, :1] > 0, verbose=0)
    with interrupted_once(lambda: True):
        sk.fit_many(models, x, x[:, :1] > 0, verbose=0)
    assert [model.layers[0].calls.numpy() for model in models] == [1, 1]


@pytest.mark.filterwarnings("ignore::stoker.PerformanceWarning")
@pytest.mark.parametrize("route", ["fit", "train_on_batch"])
def test_ctrl_c_ends_the_loops_of_all_replicas(route, monkeypatch):
    with data_parallel(["cpu:0"] * 2):
        check_ctrl_c(route, monkeypatch)


@pytest.mark.parametrize("start", [1, 2, 6])
@pytest.mark.parametrize("loop", ["while", "scan"])
def test_a_cache_that_is_updated_in_place(loop, start):
    check_decoding(loop, start)


def test_a_loop_keeps_no_second_copy_of_its_cache():
    def body(i, cache):
        halves = [ops.slice_update(cache[half], [i, 0], ops.full((1, 256), i, "float32")) for half in (0, 1)]
        return i + 1, ops.stack(halves)

    def total(arrays):
        return [ops.while_loop(lambda i, _: i < 9, body, (0, ops.stack(arrays)))[1][1]]

    half = sk._core.Spec((256, 256), "float32")
    program = sk._core.Program(total, [half, half])
    assert program([ops.zeros(half.shape)] * 2)[0].sum() == 36 * 256
    assert program.summarize().workspace_bytes < 1.5 * 4 * 256 * 256  # the half that is not returned
