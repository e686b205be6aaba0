import numpy as np
import pytest
from processes import run_python

import stoker as sk

LONG = 2**31 + 77


def test_sizes_past_two_to_the_31_work():
    @sk.compile
    def tail(one):
        ramp = (sk.arange(LONG, dtype="int64") >> 24).astype("uint8") + one
        return ramp[-3:], ramp[:: 2**30]

    assert [part.tolist() for part in tail(sk.array(1, "uint8"))] == [[129] * 3, [1, 65, 129]]


@pytest.mark.parametrize("action", [sk.argmax, sk.argsort, lambda x: sk.take(x, [5])])
def test_positions_that_int32_cannot_hold_are_refused(action):
    with pytest.raises(ValueError, match="int32"):
        sk.compile(lambda x: action(sk.broadcast_to(x, (LONG,))))(sk.array(1, "uint8"))


@pytest.mark.parametrize("shape", [(2**45,), (2**20, 2**20)])
def test_an_impossible_allocation_raises_at_once(shape):
    with pytest.raises(sk.OutOfMemoryError, match="asked for"):
        sk.ones(shape)
    with pytest.raises(ValueError, match="more elements than any machine"):
        sk.ones((2**40, *shape))


@pytest.mark.parametrize("index", [5, -6, 2**31 - 1, -(2**31), 2**40, -(2**62)])
def test_no_index_reaches_outside(index, run):
    x, i = np.ones((5, 3), "float32"), np.array([0, index])
    for action in (
        lambda x, i: sk.take(x, i, 0),
        lambda x, i: x[i],
        lambda x, i: sk.take_along_axis(x, i[:, None], 0),
        lambda x, i: sk.scatter_update(x, i[:, None], x[:2], "add"),
        lambda x, i: sk.grad(lambda x: sk.sum(sk.take(x, i, 0)))(x),
    ):
        with pytest.raises(sk.OutOfRangeError):
            run(action, x, sk.array(i, "int64"))


def test_ten_thousand_layers_overflow_no_stack():
    code = """
        import threading
        import keras, numpy as np
        import stoker as sk

        class Deep(keras.Model):
            def __init__(self):
                super().__init__()
                self.stack = [keras.layers.Dense(2, "tanh", kernel_initializer="identity") for _ in range(50)]

            def call(self, x):
                for _ in range(200):
                    for layer in self.stack:
                        x = layer(x)
                return x

        def chain(x):
            for _ in range(10_000):
                x = sk.tanh(x) * 1.0001
            return sk.sum(x)

        def run():
            x = np.full((4, 2), 0.01, "float32")
            model = Deep()
            model.compile("sgd", "mse")
            print(0 < model.fit(x, x, verbose=0).history["loss"][0] < 1e-4)
            eager, compiled = (f(sk.array(x)).numpy() for f in (sk.grad(chain), sk.compile(sk.grad(chain))))
            print(np.allclose(eager, compiled, rtol=1e-4) and eager.min() > 0)

        threading.stack_size(512 << 10)
        threading.Thread(target=run).start()
    """
    result = run_python(code)
    assert result.stdout.split() == ["True", "True"], result.stderr
