"""The stand-in runs nothing until it is waited for, so it shows what waits for what.

Loading a kernel may unload an old one, which waits for the card. So these tests load theirs beforehand.
"""

import threading

import keras
import numpy as np
import pytest
import stand_in

import stoker as sk

A = np.arange(16, dtype="float32").reshape(4, 4)


def kernels_run():
    return [line for line in stand_in.history() if line.startswith("kernel")]


def test_calls_return_at_once_and_a_read_waits_for_its_own_device_alone():
    def result_on(name):
        with sk.device(name):
            return sk.take(sk.array(A) @ sk.array(A) * 2, np.array([0, 1]), 0)

    names = ("cuda:0", "cuda:1")
    for name in names:
        result_on(name).numpy()
    stand_in.history()
    results = [result_on(name) for name in names]
    assert kernels_run() == []
    np.testing.assert_array_equal(results[1], (A @ A * 2)[:2])
    assert set(kernels_run()) == {"kernel 1"}


def test_opencl_queues_behind_work_that_cannot_finish_yet():
    gate = sk.kernel(
        "gate",
        opencl="""__kernel void gate(__global const float* x, __global float* y, long n) {
            float v = x[0];
            for (int i = 0; get_global_id(0) == 0 && i < 200000000; ++i) v = v * 0.5f + 1;
            if (get_global_id(0) == 0) y[0] = v;
        }""",
    )
    with sk.device("opencl:0"):
        x = sk.array([0.0])
        sk.take(x * 3 + sk.array([1.0]), np.array([0])).numpy()  # compiled beforehand
        slow = gate(x)
        event = sk.get_current_stream().record()
        later = sk.take(slow * 3 + sk.array([1.0]), np.array([0]))
        assert not event.done
        assert later.numpy() == [7]
        assert event.done


def test_the_scope_and_the_stream_are_the_threads_own():
    seen = []
    with sk.Stream("cuda:1") as stream:
        thread = threading.Thread(
            target=lambda: seen.extend([sk.array(1).device, sk.get_current_stream("cuda:1")])
        )
        thread.start()
        thread.join()
        assert (sk.array(1).device, sk.get_current_stream()) == ("cuda:1", stream)
    assert seen == ["cuda:0", sk.Stream("cuda:1", null=True)]
    assert sk.get_current_stream("cuda:1") != stream


@pytest.mark.parametrize(
    "names", [("cuda:0", "cuda:1", "cuda:2"), ("opencl:1", "opencl:0", "cpu"), ("cpu", "cuda:1", "opencl:2")]
)
def test_results_are_brought_together_and_never_mixed(names):
    parts = [sk.array(A).to(name) + i for i, name in enumerate(names)]
    joined = sk.concatenate(parts)
    assert joined.device == sk.stack(parts).device == names[0]
    np.testing.assert_array_equal(joined, np.concatenate([A, A + 1, A + 2]))
    with pytest.raises(ValueError, match=f"on {names[0]} and on {names[1]}"):
        parts[0] @ parts[1]


@pytest.mark.parametrize("target", ["cuda:1", "cuda:2"])
def test_a_peer_copy_waits_for_nothing_and_outlives_its_source(target):
    source = sk.array(A) + 1
    copies = stand_in.count("cuMemcpyPeerAsync")
    stand_in.history()
    moved = source.to(target)
    assert (kernels_run(), stand_in.count("cuMemcpyPeerAsync")) == ([], copies + 1)
    del source
    for others in [sk.array(A) * 0 for _ in range(4)]:
        others.numpy()
    np.testing.assert_array_equal(moved, A + 1)


def test_streams_run_apart_until_an_event_joins_them():
    x = sk.array(A)
    sk.exp(x).numpy(), sk.sin(x).numpy(), (x + 1).numpy()
    first, second = sk.Stream(), sk.Stream()
    with first:
        sk.exp(x)
        marked = first.record()
        sk.sin(x)
    with second:
        (x + 1).numpy()
    assert (first.done, marked.done, second.done) == (False, False, True)
    second.wait_event(marked)
    second.synchronize()
    assert (first.done, marked.done) == (False, True)


def test_arrays_cross_streams_and_may_be_freed_in_use(device):
    first, second = sk.Stream(), sk.Stream()
    with first:
        made = sk.array(A) * 2
    with second:
        used = made + 1
    del made
    with first:
        scribbles = [sk.array(A) * 0 for _ in range(4)]
    first.synchronize()
    del first, second, scribbles
    sk.memory.release()
    np.testing.assert_array_equal(used, A * 2 + 1)


def test_a_variable_is_not_overwritten_while_another_stream_reads_it():
    counter = keras.Variable(A)
    read, bump = sk.compile(lambda x: counter + x), sk.compile(lambda x: counter.assign_add(x) * 0)
    one = sk.array(np.ones_like(A))
    with sk.Stream():
        before = read(one)
    bump(one).numpy()
    np.testing.assert_array_equal(before, A + 1)


@pytest.mark.parametrize("name", ["cpu", "cuda:0", "opencl:0"])
def test_events_give_times(name):
    start, end = sk.Event(), sk.Event()
    assert start.done
    with sk.Stream(name) as stream:
        start.record()
        sk.array(A) @ sk.array(A)
        assert stream.record(end) is end
    assert sk.get_elapsed_time(start, end) > 0
    for other, words in [
        (sk.Event(), "recorded"),
        (stream.record(sk.Event(disable_timing=True)), "timing on"),
        (sk.Stream("cuda:1").record(), "clocks differ"),
    ]:
        with pytest.raises(ValueError, match=words):
            sk.get_elapsed_time(start, other)
    for waiter in ("cpu", "cuda:1", "opencl:1"):
        sk.Stream(waiter).wait_event(end)


@pytest.mark.parametrize(
    "wait", [sk.synchronize, lambda: sk.get_current_stream().synchronize(), lambda: sk.array(1.0).numpy()]
)
def test_a_failed_check_surfaces_at_the_next_wait_and_spoils_only_its_own_results(wait, device):
    x = sk.array(A)
    spoilt = sk.take(x, np.array([9]), 0) + 1
    with pytest.raises(sk.OutOfRangeError, match="take: index 9"):
        wait()
    wait()
    np.testing.assert_array_equal(x + 1, A + 1)
    with pytest.raises(sk.OutOfRangeError, match="take: index 9"):
        (spoilt * 2).numpy()


def test_a_fault_names_what_was_queued():
    result = stand_in.run_with(
        """
        import ctypes, stoker as sk
        x = sk.array([[1.0]])
        ctypes.CDLL("libcuda.so.1").stand_in_fail(b"kernel:700:0")
        y = sk.tanh(x @ x)
        print("queued")
        y.numpy()
        """,
        check=False,
        STOKER_DEVICE="cuda:1",
    )
    assert result.stdout.split() == ["queued"]
    assert "cuda:1 could not finish its work: CUDA_ERROR_ILLEGAL_ADDRESS" in result.stderr
    assert "queued before it: matmul; [tanh]" in result.stderr
