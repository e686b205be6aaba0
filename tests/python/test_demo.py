"""The demo where Fashion-MNIST cannot be had. tests/install runs it on the real data."""

import re
import socket

import keras
import numpy as np

from stoker._tools import drawn_digits, fashion_mnist
from stoker._tools.cli import main


def test_with_no_data_set_it_says_so_and_learns_drawn_digits(monkeypatch, tmp_path, capsys):
    timeouts = []

    def download():
        timeouts.append(socket.getdefaulttimeout())
        raise Exception("URL fetch failure")

    monkeypatch.delenv("FASHION_MNIST", raising=False)
    monkeypatch.setattr(fashion_mnist, "_DEBIAN_FOLDER", tmp_path / "absent")
    monkeypatch.setattr(keras.datasets.fashion_mnist, "load_data", download)
    assert main(["demo", "--epochs", "1", "--output", str(tmp_path / "demo.png")]) == 0
    output = capsys.readouterr().out
    assert "could not be downloaded" in output
    assert "digits that Stoker draws" in output
    assert float(re.findall(r"Test accuracy: ([\d.]+)", output)[0]) > 60
    assert (timeouts, socket.getdefaulttimeout()) == ([10], None)


def test_drawn_digits_have_the_form_of_the_real_data():
    for drawn, real in zip(drawn_digits.load(), fashion_mnist.load(), strict=True):
        assert [(a.shape, a.dtype) for a in drawn] == [(a.shape, a.dtype) for a in real]
        assert np.unique(drawn[1]).tolist() == list(range(10))
