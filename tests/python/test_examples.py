import re

import numpy as np
import pytest
from example_support import example
from PIL import Image


def figures(printed, name):
    return [float(number) for number in re.findall(rf"\b{name}: (\S+)", printed)]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_adversarial(capsys):
    Image.new("RGB", (40, 50), "grey").save("own.png")
    example("adversarial").main(2, "own.png")
    printed = capsys.readouterr().out
    assert figures(printed, "reconstruction")[-1] < 15
    assert re.search(r"own.png: \d+% likely", printed)
    originals, reconstructions, _ = np.split(np.asarray(Image.open("adversarial.png"), float), 3)
    assert np.corrcoef(originals.flat, reconstructions.flat)[0, 1] > 0.9


def test_vae(capsys):
    example("vae").main(2)
    first, second = figures(capsys.readouterr().out, "val_negative_elbo")
    assert second < first < 270


def test_wgan_gp(capsys):
    example("wgan_gp").main(3, 40)
    first, _, last = figures(capsys.readouterr().out, "distance")
    assert 0 < last < first


def test_own_kernels(capsys):
    example("own_kernels").main()
    printed = capsys.readouterr().out
    assert figures(printed, "loss")[-1] < 0.02
    assert printed.count("\nsign_step ") == 4


def test_sliding_windows(capsys):
    example("sliding_windows")
    accuracies = re.findall(r"accuracy (\S+)", capsys.readouterr().out)
    assert [float(accuracy) > 0.9 for accuracy in accuracies] == [True] * 3


def test_forecast(capsys):
    with pytest.warns(UserWarning, match="windows are skipped"):
        example("forecast").main(3)
    printed = capsys.readouterr().out
    pairs = list(zip(figures(printed, "model"), figures(printed, "yesterday"), strict=True))
    assert [ours < 0.8 * naive for ours, naive in pairs] == [True] * 4
    assert np.asarray(Image.open("forecast.png")).std() > 0
