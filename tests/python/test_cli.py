import contextlib
import re
from xml.etree import ElementTree

import pytest

from stoker._tools.bench.contestant import Contestant
from stoker._tools.cli import bench, main


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["demo", "--epochs", "0"], "--epochs is 0"),
        (["demo", "--output", "/no/such/folder/a.png"], "cannot write to the folder /no/such/folder"),
        (["demo"], "Install Debian's dataset-fashion-mnist"),
        (["bench", "huge"], "no workload 'huge'. Choose from: mlp, tabular"),
    ],
)
def test_mistakes_get_a_line_and_a_status(arguments, words, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("FASHION_MNIST", str(tmp_path))
    assert main(arguments) == 1
    assert words in capsys.readouterr().err


def pretending(seconds_of, turns):
    """A contestant with no process."""

    class Pretender(Contestant):
        def __init__(self, workload, backend, options, patience=None):
            self.workload, self.backend, self.options, self.figures = workload, backend, options, {}
            self.has_learned = workload == "tabular"
            self.measure("start")

        def measure(self, task):
            turns.append((task, self.backend))
            for name in ("step", "predict", "one_row", "first_step", "loss"):
                self.figures.setdefault(name, []).append(seconds_of(self))

        def close(self):
            pass

    return Pretender


def test_a_contestant_stays_alive_between_its_turns():
    with contextlib.closing(Contestant("tabular", "stoker", {})) as contestant:
        for task in ("train", "train", "predict", "count"):
            contestant.measure(task)
    assert contestant.has_learned
    assert len(contestant.figures["step"]) == 3
    assert 0 < contestant.median("step_at_peak") < contestant.median()
    with pytest.raises(ChildProcessError, match=r"(?s)tabular failed on stoker.*no_such_option"):
        Contestant("tabular", "stoker", {"no_such_option": 1})


def test_bench_prints_a_table_and_draws_a_chart(capsys, monkeypatch, tmp_path):
    def seconds_of(one):
        return 1e-5 * {None: 1, 25: 4, 125: 3}[one.options.get("steps_per_execution")]

    monkeypatch.setattr(bench, "Contestant", pretending(seconds_of, turns := []))
    assert main(["bench", "tabular", "mlp", "--peers", "jax", "--chart", str(tmp_path / "a.svg")]) == 1
    assert [backend for task, backend in turns if task == "train"] == ["stoker", "jax"] * 14
    printed = capsys.readouterr()
    assert re.search(r"jax +30 µs +3.00 .* steps_per_execution=125", printed.out)
    assert printed.out.endswith("#### 3.0x jax\n")
    assert "mlp did not learn on stoker, jax" in printed.err
    assert {"tabular", "3.0x jax"} < set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())


def test_bench_says_when_a_peer_ran_on_another_kind_of_device(capsys, monkeypatch):
    def seconds_of(one):
        one.figures["is_on_gpu"] = [one.backend == "stoker"]
        return 1e-5 if one.backend == "stoker" else 9e-5

    monkeypatch.setattr(bench, "Contestant", pretending(seconds_of, []))
    assert main(["bench", "tabular", "--peers", "jax"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"\njax on the CPU +90 µs", printed)
    assert printed.endswith("9.0x jax on the CPU\n")


def test_bench_times_real_processes(capsys):
    assert main(["bench", "tabular", "--peers", "jax", "--rounds", "2"]) == 0
    assert re.search(r"tabular +#+ [\d.]+x jax\n$", capsys.readouterr().out)


def test_bench_goes_on_after_a_run_that_fails(capsys, monkeypatch, tmp_path):
    def seconds_of(one):
        if (one.workload, one.backend) == ("mlp", "jax"):
            raise ChildProcessError("mlp failed on jax: no memory")
        return 1e-5 if one.backend == "stoker" else 2e-5

    monkeypatch.setattr(bench, "Contestant", pretending(seconds_of, []))
    assert main(["bench", "mlp", "tabular", "--peers", "jax", "--chart", str(tmp_path / "a.svg")]) == 1
    assert "mlp failed on jax: no memory\nmlp is left out" in capsys.readouterr().err
    drawn = set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert drawn & {"mlp", "tabular", "2.0x jax"} == {"tabular", "2.0x jax"}
