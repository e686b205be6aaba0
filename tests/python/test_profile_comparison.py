import keras
import numpy as np
import pytest

import stoker as sk
from stoker._profile import difference
from stoker._tools.cli import main


def predicted(rows):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4), keras.layers.Dense(2)])
    with sk.profile() as p:
        model.predict(np.ones((rows, 4)), verbose=0)
    return p


@pytest.mark.parametrize(
    ("names", "baseline", "pairs"),
    [
        (
            "m_1/dense_9 m_1/dense_10",
            "m/dense m/dense_1",
            {"m_1/dense_9": "m/dense", "m_1/dense_10": "m/dense_1"},
        ),
        ("head dense_1", "head dense other", {"head": "head", "dense_1": "dense"}),
        ("dense_2 dense_3 dense_4", "dense dense_1", {}),  # which is the new one cannot be known
        ("conv2d", "conv1d", {}),
    ],
)
def test_which_layers_are_counterparts(names, baseline, pairs):
    assert difference.counterparts(set(names.split()), set(baseline.split())) == pairs


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(2, "3 times faster than"), (6.1, "about as fast as"), (9, "1.5 times slower than")],
)
def test_the_headline(seconds, words):
    assert difference.headline({"seconds": seconds}, {"seconds": 6}) == f"This run was {words} the baseline"


def test_a_saved_page_serves_as_the_profile_does(tmp_path):
    before, after = predicted(64), predicted(64)
    before.save(tmp_path / "before.html")
    assert str(after.compare(tmp_path / "before.html")) == str(after.compare(before))
    assert after.compare(before).speedup == before.seconds / after.seconds
    assert "absent" not in str(after.compare(before))
    assert "amounts of work" not in str(after.compare(before))
    # A comparison's page stands for its newer run.
    after.compare(before).save(tmp_path / "both.html")
    assert after.compare(str(tmp_path / "both.html")).speedup == 1


def test_unequal_work_is_pointed_out():
    assert "about 640 samples against 64." in " ".join(str(predicted(640).compare(predicted(64))).split())


def test_misuse(tmp_path, capsys):
    p, whole, script = predicted(8), tmp_path / "run.html", tmp_path / "train.py"
    p.save(whole)
    p.save(tmp_path / "run.json")
    (tmp_path / "cut.html").write_bytes(whole.read_bytes().partition(b'"layers":')[0])
    for name in ("run.json", "cut.html"):
        with pytest.raises(ValueError, match="not a whole profile page"):
            p.compare(tmp_path / name)
    with pytest.raises(TypeError, match="Pass a profile"):
        p.compare(p.wall)
    with pytest.raises(RuntimeError, match="has not ended"):
        p.compare(sk.profile())
    with pytest.raises(ValueError, match=r"saved as \.html"):
        p.compare(p).save(tmp_path / "both.json")

    script.write_text("print('ran')")
    assert main(["profile", "--compare", str(tmp_path / "cut.html"), str(script)]) == 1
    assert main(["profile", "--compare", str(whole), "-o", str(whole), str(script)]) == 1
    printed = capsys.readouterr()
    assert (printed.out, "overwrite the baseline" in printed.err) == ("", True)
