"""TensorFlow's devices, settings and strategies. The cards are the CUDA stand-in's, or PoCL's devices."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from processes import run_python

import stoker as sk

STAND_IN = Path(__file__).resolve().parents[2] / "build/stand_in"
X = np.random.default_rng(0).normal(size=(16, 3)).astype("float32")
Y = X[:, :1] * 2

# This TensorFlow has no GPU code, so it is made to believe that it has found a card.
START = """
import tensorflow as tf, keras, numpy as np, pytest, stoker as sk
from tensorflow.python.client import device_lib
from tensorflow.python.eager import context
context.pywrap_tfe.TF_ListPhysicalDevices = lambda: [b"/physical_device:CPU:0", b"/physical_device:GPU:0"]
x = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")

def network():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model

def fitted(model):
    model.fit(x, x[:, :1], verbose=0)
    return model

def device_of(model):
    return model.weights[0].value.device
"""
END = """
assert [d.device_type for d in context.context().list_physical_devices()] == ["CPU", "GPU"]
assert context.context().config.device_count["GPU"] == 0
"""


def on_cards(code, **environment):
    (STAND_IN / "kernels").mkdir(exist_ok=True)
    settings = {
        "LD_LIBRARY_PATH": ":".join(
            str(STAND_IN / name) for name in ("cuda", "nvrtc", "cublasLt", "cudnn", "nccl")
        ),
        "STAND_IN_FOLDER": str(STAND_IN / "kernels"),
        "STOKER_CACHE_DIR": str(STAND_IN / "cache"),
        "STOKER_DEVICE": None,
        "CUDA_VISIBLE_DEVICES": None,
    }
    result = run_python(START + code + END, **settings | environment)
    assert "breach" not in result.stderr
    return result


def test_a_script_chooses_its_cards():
    on_cards("""
gpus = tf.config.list_physical_devices("GPU")
assert [d.name for d in gpus] == [f"/physical_device:GPU:{i}" for i in range(3)]
assert len(tf.config.experimental.list_physical_devices()) == 4
assert tf.config.experimental.get_device_details(gpus[0])["compute_capability"] == (9, 0)
assert tf.test.is_gpu_available(True, (9, 0)) and not tf.test.is_gpu_available(True, (9, 1))
tf.config.set_visible_devices(gpus[1:], "GPU")
tf.config.experimental.set_memory_growth(gpus[1], True)
tf.config.set_logical_device_configuration(gpus[2], [tf.config.LogicalDeviceConfiguration(memory_limit=64)])
assert tf.config.get_visible_devices("GPU") == gpus[1:] and tf.config.experimental.get_memory_growth(gpus[1])
assert keras.distribution.list_devices() == ["cuda:1", "cuda:2"]
assert tf.test.gpu_device_name() == "/device:GPU:0" and sk.memory.stats("cuda:2").limit == 64 * 2**20
local = device_lib.list_local_devices()
assert [d.name for d in local] == [d.name for d in tf.config.list_logical_devices()]
assert local[2].memory_limit == 64 * 2**20
with pytest.raises(ValueError, match="There is no"):
    tf.config.set_visible_devices(tf.config.PhysicalDevice("/physical_device:GPU:3", "GPU"), "GPU")

expected = fitted(network())
assert device_of(expected) == "cuda:1" and tf.config.experimental.get_memory_info("GPU:0")["current"] > 0
with tf.device("/gpu:1"):
    model = fitted(network())
    assert "CPU" in tf.ones(2).device
assert device_of(model) == "cuda:2"

# As in TensorFlow, tensors go where they are needed, and gradients follow.
with tf.GradientTape() as tape:
    with tf.device("/cpu:0"):
        on_cpu = model(x)
    loss = tf.reduce_sum(on_cpu + model(x))
assert on_cpu.device == "cpu"
np.testing.assert_allclose(on_cpu, expected(x), rtol=1e-5)
np.testing.assert_allclose(tape.gradient(loss, model.weights)[0][:, 0], 2 * x.sum(0), rtol=1e-5)

strategy = tf.distribute.MirroredStrategy()
assert strategy.num_replicas_in_sync == 2
with strategy.scope():
    shared = network()
import ctypes
count = ctypes.CDLL("libcuda.so.1").stand_in_count
np.testing.assert_allclose(fitted(shared).get_weights()[0], expected.get_weights()[0], rtol=1e-5)
assert count(b"ncclAllReduce") > 0
with tf.distribute.MirroredStrategy(["GPU:1"]).scope():
    alone = network()
assert device_of(fitted(alone)) == "cuda:2" and sk.memory.stats("cuda:0").peak == 0
""")


def test_a_config_proto_and_threads():
    on_cards(
        """
assert sk.settings().inter_op_threads == 5
tf.config.threading.set_inter_op_parallelism_threads(2)
tf.config.threading.set_intra_op_parallelism_threads(num_threads=3)
tf.config.experimental.enable_tensor_float_32_execution(True)
assert (sk.settings().inter_op_threads, sk.settings().intra_op_threads, sk.settings().tf32) == (2, 3, True)
config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1)
config.gpu_options.allow_growth = True
config.gpu_options.per_process_gpu_memory_fraction = 0.25
config.gpu_options.visible_device_list = "2"
session = tf.compat.v1.InteractiveSession(config=config)
assert session._config.device_count["GPU"] == 0 == tf.compat.v1.Session()._config.device_count["GPU"]
assert (sk.settings().intra_op_threads, sk.settings().device, sk.memory.stats().limit) == (1, "cuda:2", 2**28)
tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}))
assert device_of(fitted(network())) == "cpu" and not tf.test.is_gpu_available()
""",
        TF_NUM_INTEROP_THREADS="5",
    )


def test_opencl_and_a_card_in_two_parts():
    on_cards(
        """
gpus = tf.config.list_physical_devices("GPU")
tf.config.set_logical_device_configuration(gpus[0], [tf.config.LogicalDeviceConfiguration(32)] * 2)
assert (len(gpus), len(tf.config.list_logical_devices("GPU")), sk.memory.stats().limit) == (2, 3, 2**26)
with tf.device(tf.config.list_logical_devices("GPU")[2]):
    expected = fitted(network())
assert device_of(expected) == "opencl:1"
with tf.distribute.MirroredStrategy().scope():
    model = network()
np.testing.assert_allclose(fitted(model).get_weights()[0], expected.get_weights()[0], rtol=1e-5)
""",
        STOKER_DEVICE="opencl:0",
        POCL_DEVICES="pthread pthread",
    )


def test_a_missing_device():
    with (
        pytest.warns(sk.PerformanceWarning, match="no such device, so this runs on cpu"),
        tf.device("/gpu:9"),
    ):
        assert tf.reduce_sum(keras.ops.ones(2)) == tf.reduce_sum(tf.ones(2)) == 2
    tf.config.set_soft_device_placement(False)
    try:
        with pytest.raises(RuntimeError, match="no such device"), tf.device("/gpu:9"):
            pass
    finally:
        tf.config.set_soft_device_placement(True)
    with pytest.raises(ValueError, match="there is no 'GPU:9'"):
        tf.distribute.MirroredStrategy(["GPU:9"])


class Scaling(keras.Sequential):
    def train_step(self, data):
        with tf.GradientTape() as tape, tf.device("/gpu:9"):
            loss = tf.reduce_mean(tf.square(self(data[0]) - data[1])) / self.strategy.num_replicas_in_sync
        self.optimizer.apply(tape.gradient(loss, self.weights), self.weights)
        return {"loss": loss}


def network(kind=keras.Sequential, **options):
    keras.utils.set_random_seed(0)
    model = kind([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", **options)
    return model


def trained(model, data=None):
    model.fit(data or tf.data.Dataset.from_tensor_slices((X, Y)).batch(8), shuffle=False, verbose=0)
    return model.get_weights()[0]


@pytest.mark.parametrize("kind", [keras.Sequential, Scaling])
def test_models_made_in_the_scope_train_on_its_replicas(kind):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        assert tf.distribute.get_strategy() is strategy
        model = network(kind)
    assert not tf.distribute.has_strategy()
    model.strategy, other = strategy, network()
    data = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices((X, Y)).batch(8))
    np.testing.assert_allclose(trained(model, data), trained(other), rtol=1e-5)
    assert model.train_function.replicas is not None
    assert other.train_function.replicas is None


def test_an_eager_step_says_that_it_uses_one_replica():
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        model = network(run_eagerly=True)
    with pytest.warns(sk.PerformanceWarning, match="uses cpu alone"):
        np.testing.assert_allclose(trained(model), trained(network()), rtol=1e-5)


def test_a_loop_of_ones_own_runs_on_one_replica_and_is_refused_on_more():
    def loop(strategy):
        with strategy.scope():
            model = network()

        def step(x, y):
            with tf.GradientTape() as tape:
                losses = keras.losses.mean_squared_error(y, model(x))
                loss = tf.reduce_sum(losses) / 8
            model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)
            return losses

        shared = tf.function(lambda batch: strategy.reduce("mean", strategy.run(step, args=batch), axis=0))
        data = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices((X, Y)).batch(8))
        losses = [shared(batch) for batch in data]
        return losses[0], model.get_weights()[0]

    for loss, weights in map(loop, [tf.distribute.MirroredStrategy(["CPU:0"]), tf.distribute.get_strategy()]):
        np.testing.assert_allclose(loss, network().test_on_batch(X[:8], Y[:8]), rtol=1e-5)
        np.testing.assert_allclose(weights, trained(network()), rtol=1e-5)
    with pytest.raises(NotImplementedError, match=r"MirroredStrategy\.run .* 2 replicas"):
        loop(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))


def test_every_other_strategy_is_refused_by_name():
    found = {
        name: kind
        for module in (tf.distribute, tf.distribute.experimental)
        for name, kind in vars(module).items()
        if name.endswith("Strategy") and name not in ("Strategy", "MirroredStrategy")
    }
    assert len(found) >= 5
    for name, kind in found.items():
        with pytest.raises(NotImplementedError, match=f"Stoker has no tf.distribute.*{name}"):
            kind()
