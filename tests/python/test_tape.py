"""sk.GradientTape. Each test runs op by op, and compiled."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from support import assert_same_weights, classifier, labelled_rows

import stoker as sk


def plain(tree):
    return keras.tree.map_structure(lambda x: None if x is None else x.tolist(), tree)


def test_variables_are_watched_and_tensors_when_asked(run):
    w, frozen, unused = keras.Variable([1.0, 2.0]), keras.Variable(5.0, trainable=False), keras.Variable(0.0)

    def gradients(x, other):
        with sk.GradientTape() as tape:
            tape.watch(x)
            y = w * x * frozen + other
        return tape.gradient(y, {"w": w, "x": x, "none": [frozen, unused, other]})

    assert plain(run(gradients, 3.0, 1.0)) == {"w": [15, 15], "x": 15, "none": [None, None, None]}


def test_watching_variables_by_hand(run):
    a, b, frozen = keras.Variable(2.0), keras.Variable(3.0), keras.Variable(5.0, trainable=False)

    def gradients():
        with sk.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([a, frozen])
            y = a * b * frozen
        return tape.gradient(y, [a, b, frozen], unconnected_gradients="zero")

    assert plain(run(gradients)) == [15, 0, 6]


def test_a_constant_can_be_watched(run):
    def slope():
        x = ops.convert_to_tensor(3.0)
        with sk.GradientTape() as tape:
            tape.watch(x)
            y = x * x + ops.cond(x > 0, lambda: x * 2, lambda: x)
        return tape.gradient(y, x)

    assert run(slope).item() == 8


def test_what_happens_outside_the_block_is_constant(run):
    w = keras.Variable(3.0)

    def gradients():
        before = w * 2
        with sk.GradientTape(persistent=True) as tape:
            inside = before * w
            with tape.stop_recording():
                paused = inside * w
            total = paused + ops.stop_gradient(w * w) + inside
        return [tape.gradient(y, w) for y in (inside, total, total * w)] + [tape.gradient(total, inside)]

    assert plain(run(gradients)) == [6, 6, None, 1]


def test_each_read_counts_and_no_gradient_passes_an_assignment(run):
    w = keras.Variable(3.0)

    def slope():
        with sk.GradientTape() as tape:
            first = w * w
            w.assign(w * 10)
            total = first + 2 * w
        return tape.gradient(total, w)

    assert (run(slope).item(), w.numpy()) == (8, 30)


def test_nested_tapes_give_a_second_derivative(run):
    w = keras.Variable(2.0)

    def derivatives(x):
        with sk.GradientTape() as outer:
            outer.watch(x)
            with sk.GradientTape() as inner:
                inner.watch(x)
                y = w * x**3
            slope = inner.gradient(y, x)
        return slope, outer.gradient(slope, [x, w])

    assert plain(run(derivatives, 4.0)) == (96, [48, 48])


def test_several_targets_with_gradients_of_their_own(run):
    def slope(x):
        with sk.GradientTape() as tape:
            tape.watch(x)
            targets = [x * x, ops.scan(lambda c, v: (c + v, c), 0.0, x)[0]]
        return tape.gradient(targets, x, [np.array([1, 10]), None])

    assert run(slope, [2.0, 3.0]).tolist() == [5, 61]


def test_misuse_is_explained():
    x = sk.array(1.0)
    with sk.GradientTape() as tape:
        tape.watch(x)
        with pytest.raises(TypeError, match="Cast it to a float"):
            tape.watch(sk.array(1))
        with pytest.raises(TypeError, match="given a ndarray"):
            tape.watch(np.ones(2))
    with pytest.raises(ValueError, match="outside the compiled function"):
        sk.compile(lambda y: tape.gradient(y, y))(x)
    assert tape.gradient(x, x).item() == 1
    with pytest.raises(RuntimeError, match="persistent=True"):
        tape.gradient(x, x)


class Handwritten(keras.Sequential):
    def train_step(self, data):
        x, y = data
        with sk.GradientTape() as tape:
            prediction = self(x, training=True)
            loss = self.compute_loss(y=y, y_pred=prediction)
        self.optimizer.apply_gradients(
            zip(tape.gradient(loss, self.trainable_weights), self.trainable_weights, strict=True)
        )
        self.traces = getattr(self, "traces", 0) + 1
        return self.compute_metrics(x, y, prediction)


def test_a_handwritten_step_is_traced_once_and_equals_the_built_in_one():
    x, y = labelled_rows(320)
    expected = classifier()
    keras.utils.set_random_seed(1)
    model = Handwritten(
        [keras.Input((6,)), layers.Flatten(), layers.Dense(16, "relu"), layers.Dense(3, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    ours, theirs = (
        m.fit(x, y, epochs=3, shuffle=False, verbose=0).history["accuracy"] for m in (model, expected)
    )
    assert (ours, model.traces) == (theirs, 1)
    assert_same_weights(model, expected)


def test_a_step_may_build_its_model_through_the_built_in_one():
    class Halving(keras.Sequential):
        def train_step(self, data):
            return super().train_step((data[0] / 2, data[1]))

    model = Halving([layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    losses = [model.train_on_batch(np.ones((4, 2)), np.full(4, 9.0)) for _ in range(40)]
    assert losses[-1] < 1e-6 < losses[0]


def test_optimizers_act_in_program_order_on_a_shared_weight():
    class Two(keras.Model):
        def __init__(self):
            super().__init__()
            self.shared, self.own = self.add_weight((), "ones"), self.add_weight((), "ones")
            self.first, self.second = keras.optimizers.SGD(0.25), keras.optimizers.SGD(0.125)

        def train_step(self, data):
            for optimizer, weights in ((self.first, [self.shared]), (self.second, [self.shared, self.own])):
                with sk.GradientTape() as tape:
                    loss = self.shared**2 * self.own
                optimizer.apply(tape.gradient(loss, weights), weights)
            return {"loss": loss}

    model = Two()
    model.compile()
    model.fit(np.zeros(1), verbose=0)
    assert (model.shared.numpy(), model.own.numpy()) == (0.5 - 0.125, 1 - 0.25 * 0.125)


def test_a_step_in_the_style_of_jax_is_explained():
    class Stateless(keras.Sequential):
        def train_step(self, state, data):
            return {}, state

    model = Stateless([layers.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(TypeError, match=r"sk\.GradientTape"):
        model.fit(np.ones((2, 1)), np.ones(2))


def test_a_compiled_loop_of_ones_own_updates_and_draws_anew():
    layer, optimizer, seed = layers.Dense(1), keras.optimizers.Adam(0.1), keras.random.SeedGenerator(0)

    @sk.compile
    def step():
        x = keras.random.normal((16, 2), seed=seed)
        with sk.GradientTape() as tape:
            loss = ops.mean(ops.square(layer(x) - (3 * x[:, :1] - 1)))
        optimizer.apply(tape.gradient(loss, layer.trainable_weights), layer.trainable_weights)
        return x[0, 0]

    assert len({step().item() for _ in range(300)}) == 300
    np.testing.assert_allclose([*layer.kernel.numpy()[:, 0], *layer.bias.numpy()], [3, 0, -1], atol=1e-3)
