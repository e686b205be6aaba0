import dataclasses
import re
from xml.etree import ElementTree

import pytest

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


def test_bench_prints_a_table_and_draws_a_chart(capsys, monkeypatch, tmp_path):
    real = bench.measure("tabular", "stoker", {})
    assert real.has_learned
    assert 0 < real.share_of_peak < 1

    def measure(name, backend, options, seconds=None):
        slowdown = {None: 1, 25: 4, 125: 3}[options.get("steps_per_execution")]
        return dataclasses.replace(
            real, step_seconds=slowdown * 1e-5, has_learned=name == "tabular", share_of_peak=None
        )

    monkeypatch.setattr(bench, "measure", measure)
    assert main(["bench", "tabular", "mlp", "--peers", "jax", "--chart", str(tmp_path / "a.svg")]) == 1
    printed = capsys.readouterr()
    assert re.search(r"jax +30 µs +3.00 .* steps_per_execution=125", printed.out)
    assert printed.out.endswith("#### 3.0x jax\n")
    assert "mlp did not learn on stoker, jax" in printed.err
    assert {"tabular", "3.0x jax"} < set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())


def test_bench_goes_on_after_a_run_that_fails(capsys, monkeypatch, tmp_path):
    def measure(name, backend, options, seconds=None):
        if (name, backend) == ("mlp", "jax"):
            raise ChildProcessError("mlp failed on jax: no memory")
        return bench.Measurement(1e-5 if backend == "stoker" else 2e-5, 1, 1, 1, None, 0.1, True, None)

    monkeypatch.setattr(bench, "measure", measure)
    assert main(["bench", "mlp", "tabular", "--peers", "jax", "--chart", str(tmp_path / "a.svg")]) == 1
    assert "mlp failed on jax: no memory\nmlp is left out" in capsys.readouterr().err
    drawn = set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert drawn & {"mlp", "tabular", "2.0x jax"} == {"tabular", "2.0x jax"}
