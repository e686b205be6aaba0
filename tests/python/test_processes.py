import pytest
from processes import run_python

START = """
import multiprocessing, threading, time
import keras, numpy as np
import stoker as sk
x = np.random.default_rng(0).normal(size=(512, 600)).astype("float32")

def build(seed):
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([keras.Input((600,)), keras.layers.Dense(128, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model

def train(seed):
    return build(seed).fit(x, x[:, :1], verbose=0).history["loss"][0]

def predict(model):
    return model.predict(x, verbose=0).tolist()
"""


def run_script(code, tmp_path):
    (script := tmp_path / "script.py").write_text(f"{START}\nif __name__ == '__main__':{code}")
    return run_python("import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')", script)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_works_after_stoker_has_run(method, tmp_path):
    code = f"""
    expected, model = [train(seed) for seed in range(3)], build(5)
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        assert pool.map(train, range(3)) == expected
        assert pool.map(predict, [model]) == [predict(model)]
    print("done")
    """
    assert run_script(code, tmp_path).stdout == "done\n"


def test_joblib_works_after_stoker_has_run(tmp_path):
    code = """
    import joblib
    expected = [train(seed) for seed in range(2)]
    assert joblib.Parallel(2)(joblib.delayed(train)(seed) for seed in range(2)) == expected
    print("done")
    """
    assert run_script(code, tmp_path).stdout == "done\n"


def test_a_child_that_is_forked_while_another_thread_computes_can_compute(tmp_path):
    code = """
    import os, signal
    model = build(0)
    expected = predict(model)
    def churn():
        while True:
            predict(model), sk.tanh(x[:9] @ sk.array(x.T))
    threading.Thread(target=churn, daemon=True).start()
    statuses = []
    for _ in range(40):
        time.sleep(0.003)
        if (child := os.fork()) == 0:
            signal.alarm(5)
            os._exit(predict(model) != expected)
        statuses.append(os.waitpid(child, 0)[1])
    print(set(statuses))
    """
    assert run_script(code, tmp_path).stdout == "{0}\n"


@pytest.mark.parametrize(
    "work",
    [
        "model.fit(x, x[:, :1], epochs=10**6, verbose=0)",
        "[predict(model) for _ in range(10**6)]",
        "[sk.tanh(x @ sk.array(x.T)) for _ in range(10**6)]",
        "[model(x[:1]) for _ in range(10**6)]",
        "[train(seed) for seed in range(10**6)]",
        "model.fit(((x, x[:, :1]) for _ in range(10**6)), shuffle=False, verbose=0)",
    ],
)
def test_the_interpreter_exits_cleanly_with_work_in_flight(work, tmp_path):
    code = f"""
    model = build(0)
    threading.Thread(target=lambda: {work}, daemon=True).start()
    time.sleep(0.7)
    """
    assert run_script(code, tmp_path).stderr == ""
