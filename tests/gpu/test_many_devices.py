import gc
import re

import keras
import numpy as np
import pytest
import stand_in
from keras import layers
from parallel_support import assert_agree, check_against_one_device, data_parallel
from support import assert_same_weights, classifier, labelled_rows
from tiled_support import check_stacks_beyond_the_limit

import stoker as sk
from stoker._keras.training import epochs

CUDA = ["cuda:0", "cuda:1", "cuda:2"]
OPENCL = ["opencl:0", "opencl:1", "opencl:2"]
SUPPORT = __file__.rpartition("/")[0] + "/../python"

pytestmark = pytest.mark.filterwarnings("ignore:the extra devices make")


@pytest.mark.parametrize(
    ("name", "rows", "devices"),
    [
        ("normalised", 18, CUDA),
        pytest.param("normalised", 18, OPENCL, marks=pytest.mark.slow),
        ("large embedding", 16, CUDA[1:]),
        ("large embedding", 16, OPENCL[:2]),
        ("large embedding", 16, ["cuda:1", "cpu", "opencl:0"]),
    ],
    ids=str,
)
def test_data_parallel_training_gives_the_results_of_one_device(name, rows, devices):
    sums = stand_in.count("ncclAllReduce")
    check_against_one_device(name, rows, devices)
    assert (stand_in.count("ncclAllReduce") > sums) == set(devices).issubset(CUDA)


@pytest.mark.parametrize("devices", [CUDA[:2], ["cuda:0", "cpu"]], ids=["NCCL", "through the host"])
def test_a_replicas_step_is_replayed_from_sum_to_sum(devices, monkeypatch):
    monkeypatch.setattr(epochs, "_SLICE_SECONDS", 1e9)
    x, y = labelled_rows(8 * 41, 300)
    model, expected = classifier("sgd", (300,)), classifier("sgd", (300,))
    with sk.device("cpu"):
        expected.fit(x / 9, y, batch_size=8, verbose=0)
    watched = "cuGraphLaunch", "cuLaunchKernel", "kernels run"
    before = np.array([stand_in.count(name) for name in watched])
    with data_parallel(devices):
        model.fit(x / 9, y, batch_size=8, verbose=0)
    graphs, launches, kernels = [stand_in.count(name) for name in watched] - before
    assert graphs >= 39 * sum(name in CUDA for name in devices)
    assert launches < kernels / 2
    assert_agree(model.get_weights(), expected.get_weights())


def test_the_one_line_takes_every_card():
    assert keras.distribution.list_devices() == keras.distribution.list_devices("GPU") == CUDA
    with sk.device("opencl:0"):
        assert keras.distribution.DataParallel().device_mesh.devices.tolist() == OPENCL


@pytest.mark.parametrize("shuffle", [True, "batch"])
def test_each_replica_streams_its_share_of_data_that_does_not_fit(shuffle):
    x, y = labelled_rows(205, 400)
    model, expected = classifier("sgd", (400,)), classifier("sgd", (400,))
    with sk.device("cpu"):
        expected.fit(x / 9, y, batch_size=10, shuffle=shuffle, verbose=0)
    gc.collect()
    sk.memory.set_limit(sk.memory.stats("cuda:1").in_use + x.nbytes, "cuda:1")
    with data_parallel(CUDA[:2]):
        model.fit(x / 9, y, batch_size=10, shuffle=shuffle, verbose=0)
    assert_agree(model.get_weights(), expected.get_weights())


def test_gradients_are_on_their_way_while_the_backward_pass_goes_on():
    x = np.ones((4, 256), "float32")
    for _ in range(2):  # the first loads the kernels, which may wait for the card
        model = keras.Sequential([keras.Input((256,)), *(layers.Dense(256, "tanh") for _ in range(4))])
        model.compile("sgd", "mse")
        with data_parallel(CUDA[:2]):
            stand_in.history()
            model.train_on_batch(x, x)
    history = stand_in.history()
    queued = "".join({"queued 0": "k", "queued sum": "S"}.get(line, "") for line in history)
    assert re.search("k+S(k+S){2,}k+$", queued), queued
    # Nothing ran until all was queued, so the host did not wait for a sum.
    assert history.index("sum") > max(i for i, line in enumerate(history) if line == "queued sum")


@pytest.mark.parametrize("devices", [CUDA[:2], OPENCL[:2]], ids=str)
def test_a_failure_on_one_device_leaves_the_weights_whole(devices):
    x, y = labelled_rows(64)
    model, expected = classifier(), classifier()
    with data_parallel(devices):
        with pytest.raises(sk.OutOfRangeError, match="label 5 in row 31"):
            model.fit(x, np.where(np.arange(64) == 31, 5, y), shuffle=False, verbose=0)
        sk.memory.set_limit(sk.memory.stats(devices[1]).in_use + 2048, devices[1])
        with pytest.raises(sk.OutOfMemoryError, match=devices[1]):
            model.fit(x, y, shuffle=False, verbose=0)
        sk.configure(memory_limit="default")
        for each in (model, expected):
            each.fit(x, y, shuffle=False, verbose=0)
    assert_same_weights(model, expected)


TRAIN = """
import keras, numpy as np, stoker as sk
from support import classifier, labelled_rows
model, expected = classifier("sgd"), classifier("sgd")
with sk.device("cpu"):
    expected.fit(*labelled_rows(64), verbose=0)
keras.distribution.set_distribution(keras.distribution.DataParallel(devices=["cuda:0", "cuda:1"]))
model.fit(*labelled_rows(64), verbose=0)
np.testing.assert_allclose(model.get_weights()[0], expected.get_weights()[0], atol=1e-5)
"""


def test_when_nccl_does_not_start_the_host_sums_and_says_so():
    result = stand_in.run_with(TRAIN, PYTHONPATH=SUPPORT, STAND_IN_FAIL="ncclCommInitAll:1:0")
    assert "summed through the host, which is slower than NCCL. NCCL could not start" in result.stderr


def test_a_sum_that_fails_is_an_error_and_not_a_hang():
    result = stand_in.run_with(TRAIN, PYTHONPATH=SUPPORT, STAND_IN_FAIL="ncclGroupEnd:1:1", check=False)
    assert "NCCL could not sum the gradients" in result.stderr


@pytest.mark.parametrize("devices", [CUDA, OPENCL, ["cuda:1", "opencl:1"]], ids=str)
def test_stacks_beyond_every_devices_limit(devices, tmp_path, capsys):
    check_stacks_beyond_the_limit(tmp_path, devices, (91, 370, 93), 128 << 10)
    taken = re.findall(r"(\d+) on (\w+:\d)", capsys.readouterr().out)
    assert [name for count, name in taken if int(count) > 0] == devices


def test_the_next_tile_is_copied_before_the_product_of_this_one_is_waited_for():
    a = np.ones((1, 32, 640), "float32")
    sk.memory.set_limit(sk.memory.stats("cuda:0").in_use + 50_000, "cuda:0")
    # Loading a kernel may evict another, which waits for the card.
    sk.matmul_batches(a, a.swapaxes(1, 2), ["cuda:0"], verbose=False)
    stand_in.history()
    np.testing.assert_array_equal(sk.matmul_batches(a, a.swapaxes(1, 2), ["cuda:0"], verbose=False), 640)
    history = stand_in.history()
    # Two uploads for each step.
    assert history[: history.index("kernel 0")].count("upload") >= 4


def test_a_faster_device_takes_more_tiles(capsys):
    # The stand-in interprets a GPU, and is hundreds of times slower than the CPU itself.
    a = np.ones((32, 96, 96), "float32")
    np.testing.assert_array_equal(sk.matmul_batches(a, a, ["cuda:0", "cpu"]), 96)
    slow, fast = map(int, re.findall(r"(\d+) on", capsys.readouterr().out))
    assert fast > slow > 0


@pytest.mark.parametrize("devices", [CUDA[:2], OPENCL[:2]], ids=str)
def test_many_models_share_one_copy_of_the_data_on_each_device(devices):
    x, y = labelled_rows(20_000)
    models = [classifier(keras.optimizers.SGD(0.01 * (i + 1))) for i in range(5)]
    rows = [np.arange(i, 20_000, 250) for i in range(5)]
    gc.collect()
    before = [sk.memory.stats(name).in_use for name in devices]
    used = []
    watch = keras.callbacks.LambdaCallback
    note = lambda *_: used.append([sk.memory.stats(name).in_use for name in devices])  # noqa: E731
    sk.fit_many(
        models, x, y, rows=rows, devices=devices, callbacks=lambda _: [watch(on_epoch_end=note)], verbose=0
    )
    extra = np.max(used, 0) - before
    assert (x.nbytes < extra).all()
    assert (extra < 1.9 * x.nbytes).all()
    with sk.device(devices[0]):
        for i, model in enumerate(models):
            alone = classifier(keras.optimizers.SGD(0.01 * (i + 1)))
            alone.fit(x[rows[i]], y[rows[i]], verbose=0)
            assert_same_weights(model, alone)
