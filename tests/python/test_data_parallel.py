"""The sharing of a step by rows. The CPU serves as several replicas; tests/gpu has real devices."""

import keras
import numpy as np
import pytest
import window_support
from example_support import example
from keras import layers, ops
from parallel_support import BODIES, assert_agree, check_against_one_device, data_parallel, make_case
from processes import run_python
from support import assert_same_weights, classifier, labelled_rows

import stoker as sk

THREE = ["cpu:0"] * 3

pytestmark = pytest.mark.filterwarnings("ignore:the extra devices make")


def both_ways(train):
    keras.utils.set_random_seed(0)
    expected = train()
    keras.utils.set_random_seed(0)
    with data_parallel(THREE):
        assert_agree(train(), expected)


# The last batch leaves the replicas uneven, one of them empty, or all but one.
@pytest.mark.parametrize("rows", [21, 18, 17])
@pytest.mark.parametrize("name", BODIES)
def test_the_results_are_those_of_one_device(name, rows):
    check_against_one_device(name, rows, THREE)


@pytest.mark.parametrize("name", [name for name in BODIES if name != "rows meet"])
def test_a_replica_does_its_share_of_the_work(name):
    def flops():
        model, x, y, _ = make_case(name, 300)
        return sk.inspect(model, x, y, batch_size=300).flops

    whole = flops()
    with data_parallel(THREE):
        assert flops() < 0.5 * whole


def test_the_gradients_of_a_step_travel_together():
    x, y = labelled_rows()
    with data_parallel(THREE):
        shown = str(sk.inspect(classifier(), x, y))
    assert shown.count("start_sum") == 1


@pytest.mark.parametrize("name", ["adversarial", "wgan_gp"])
def test_custom_steps(name):
    module, images = example(name), example("images").training_images()[:14]

    def train():
        if name == "adversarial":
            model = module.Adversarial(module.make_autoencoder(), module.make_classifier())
        else:
            model = module.WganGp(module.make_generator(), module.make_critic())
        model.compile(keras.optimizers.SGD(1e-4), keras.optimizers.SGD(1e-4))
        return [*model.fit(images, batch_size=6, verbose=0).history.values(), *model.get_weights()]

    both_ways(train)


@pytest.mark.parametrize("shuffle", [False, "batch"])
def test_other_orders_and_an_optimizer_with_branches(shuffle):
    def train():
        model = classifier(keras.optimizers.SGD(0.05, gradient_accumulation_steps=2, use_ema=True))
        model.fit(*labelled_rows(), epochs=2, shuffle=shuffle, class_weight={0: 3}, verbose=0)
        return model.get_weights()

    both_ways(train)


def test_generators_and_stateful_windows():
    x, y = labelled_rows(120)

    def train():
        model = classifier("sgd")
        model.fit(
            ((x[i : i + 7], y[i : i + 7]) for i in range(0, 120, 7)),
            steps_per_epoch=18,
            shuffle=False,
            verbose=0,
        )
        carrying = keras.Sequential([keras.Input((5, 6), 4), layers.LSTM(3, stateful=True), layers.Dense(1)])
        carrying.compile("sgd", "mse")
        windows = sk.data.Windows(
            x, x[:, 0], length=5, groups=np.arange(120) // 20, batch_size=4, stateful=True
        )
        carrying.fit(windows, verbose=0)
        return model.get_weights() + carrying.get_weights()

    both_ways(train)


def test_windows_with_several_parts_and_weights():
    def train():
        model, table = window_support.forecaster(shape=(3,)), window_support.shops()
        model.compile("sgd", "mse")
        model.fit(window_support.sales_windows(table, sample_weight=table["weight"]), verbose=0)
        return model.get_weights()

    both_ways(train)


def test_what_a_callback_assigns_reaches_every_replica():
    class Meddler(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.optimizer.learning_rate = 0.1 / (batch + 1)
            self.model.weights[0].assign(self.model.weights[0] * 0.9)

    def train():
        model = classifier("sgd")
        model.fit(*labelled_rows(), epochs=2, callbacks=[Meddler()], verbose=0)
        return model.get_weights()

    both_ways(train)


def test_a_bad_label_in_one_share_stops_all_before_they_write():
    x, y = labelled_rows(96)
    bad = y.copy()
    bad[63] = 3
    model, expected = classifier(), classifier()
    with data_parallel(THREE):
        with pytest.raises(sk.OutOfRangeError, match="label 3 in row 63"):
            model.fit(x, bad, shuffle=False, verbose=0)
        expected.fit(x[:32], y[:32], shuffle=False, verbose=0)
        for each in (model, expected):
            each.fit(x, y, shuffle=False, verbose=0)
    assert_same_weights(model, expected)


def test_work_that_cannot_be_shared_is_right_and_is_named():
    def train():
        square = layers.Lambda(
            lambda x: ops.linalg.inv(ops.reshape(x, (-1, 2, 2)) + 9 * ops.eye(2))[:, 0],
            output_shape=(2,),
            name="inverse",
        )
        model = keras.Sequential([keras.Input((6,)), layers.Dense(4), square], name="net")
        model.compile("sgd", "mse")
        model.fit(labelled_rows(32)[0], np.ones((32, 2)), verbose=0)
        return model.get_weights()

    with pytest.warns(sk.PerformanceWarning, match="solve in net/inverse cannot be shared out by rows"):
        both_ways(train)


def test_it_says_when_the_extra_devices_slow_a_run_and_the_comparison_changes_nothing():
    # Sixteen threads that meet in every step cannot keep up with a step of microseconds.
    result = run_python(
        """
        import keras
        from support import classifier, labelled_rows
        keras.distribution.set_distribution(keras.distribution.DataParallel(devices=["cpu"] * 16))
        model = classifier()
        model.fit(*labelled_rows(640), epochs=2, verbose=0)
        print(int(model.optimizer.iterations))
        """,
        PYTHONPATH=__file__.rpartition("/")[0],
    )
    assert result.stderr.count("the extra devices make this run slower") == 1
    assert result.stdout.split() == ["40"]


def test_what_is_refused():
    x, y = labelled_rows()
    with data_parallel(["cpu", "tpu:0"]), pytest.raises(ValueError, match="no device 'tpu:0'"):
        classifier().fit(x, y, verbose=0)
    with data_parallel(THREE), pytest.raises(NotImplementedError, match="runs eagerly"):
        classifier(run_eagerly=True).fit(x, y, verbose=0)
    mesh = keras.distribution.DeviceMesh((1, 1), ["batch", "model"], ["cpu:0"])
    sharded = keras.distribution.ModelParallel(layout_map=keras.distribution.LayoutMap(mesh))
    with sharded.scope(), pytest.raises(NotImplementedError, match=r"Use keras\.distribution\.DataParallel"):
        classifier().fit(x, y, verbose=0)
    with pytest.raises(ValueError, match="mpirun -n 4"):
        keras.distribution.initialize(num_processes=4)


def test_the_one_line_works_on_a_machine_with_one_device():
    model, expected = classifier(), classifier()
    assert keras.distribution.list_devices() == ["cpu:0"]
    with keras.distribution.DataParallel().scope():
        model.fit(*labelled_rows(), verbose=0)
    expected.fit(*labelled_rows(), verbose=0)
    assert_same_weights(model, expected)
