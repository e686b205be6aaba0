import pytest

from stoker._cli import main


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


def test_bench_prints_a_row_for_a_run_that_learned(capsys):
    assert main(["bench", "tabular", "--rounds", "1", "--peers"]) == 0
    name, microseconds, ratio, *_, loss = capsys.readouterr().out.splitlines()[-1].split()
    assert (name, ratio) == ("stoker", "1.0")
    assert float(microseconds) > 0
    assert float(loss) < 0.02
