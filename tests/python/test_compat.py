"""The table of changes to Keras. tests/versions proves that each row is needed."""

import functools
import inspect
import os
import re
import shutil
import sys
import textwrap
from pathlib import Path
from types import FunctionType

import keras
import pytest
from processes import run_python
from support import since_keras

import stoker as sk
from stoker._keras.compat import table, versions
from stoker._keras.compat.rows import Check, Rename, Wrap

PACKAGE = Path(sk.__file__).parent
ROWS = [row for row in table.ROWS if row.is_for(versions.installed())]
TRAIN = """
import keras, numpy as np
from stoker._arrays.assumptions import source_code
model = keras.Sequential([keras.layers.LSTM(2)])
model.compile("sgd", "mse")
model.fit(np.ones((2, 3, 1)), np.ones((2, 2)), verbose=0)
print(keras.__version__, source_code.is_users_class(keras.Layer))
"""


@pytest.fixture
def run_on_future_keras(tmp_path):
    source = tmp_path / "keras/src"
    shutil.copytree(keras.__path__[0], source.parent, copy_function=os.symlink)

    def edit(file, old, new):
        text = (source / file).read_text()
        assert old in text
        (source / file).unlink()
        (source / file).write_text(text.replace(old, new))

    def run(*edits):
        for change in [("version.py", keras.__version__, "3.99.0"), *edits]:
            edit(*change)
        return run_python(TRAIN, check=False, PYTHONPATH=str(tmp_path))

    return run


@since_keras(3, 16)
def test_a_newer_keras_runs_if_its_checks_pass(run_on_future_keras):
    assert run_on_future_keras().stdout == "3.99.0 False\n"


@since_keras(3, 16)
@pytest.mark.parametrize(
    ("file", "old", "new", "target"),
    [
        ("backend/config.py", "_X64_BACKENDS", "_WIDE", "src.backend.config._X64_BACKENDS"),
        ("layers/rnn/gru.py", "* h_tm1 + (1 - z)", "* self.leak + (1 - z)", "src.layers.GRUCell.call"),
        ("layers/layer.py", '"src.layer"', '"src.layers"', "Layer"),
    ],
)
def test_a_keras_that_has_changed_is_refused(run_on_future_keras, file, old, new, target):
    error = run_on_future_keras((file, old, new)).stderr.splitlines()[-1]
    assert error.startswith(f"ImportError: keras.{target} in Keras 3.99.0 is not what Stoker expects")
    assert error.endswith("pip install --upgrade 'keras>=3.13,<3.17'")


@pytest.mark.parametrize(
    ("target", "expects", "more", "finding"),
    [
        ("layers:Dense.gone", "(self)", {}, "it is missing"),
        ("gone:Dense", "(self)", {}, "it is missing"),
        ("layers:Dense", "(self)", {}, "it is a type"),
        ("activations:softmax", "dict", {}, "it is a function"),
        ("activations:softmax", "(x)", {}, "it takes (x, axis=-1), not (x)"),
        ("activations:softmax", "(x, axis=0)", {}, "it takes"),
        ("activations:softmax", "(axis, ...)", {}, "it takes"),
        ("activations:softmax", "(x, axis, mask, ...)", {}, "it takes"),
        ("activations:softmax", "(x, ...)", {"uses": "softmax tanh"}, "it does not use 'tanh'"),
        ("layers:Activation.call", "(self, inputs)", {"reads_only": "name"}, "it also reads self.activation"),
    ],
)
def test_each_kind_of_mismatch_is_named(target, expects, more, finding):
    with pytest.raises(ImportError, match=rf"{target.replace(':', '.')} in Keras .*: {re.escape(finding)}"):
        Check(target, expects, why="", test="", **more).apply()


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.target)
def test_each_row_refuses_another_target_by_name(row, monkeypatch):
    if isinstance(row, Rename):
        apply = functools.partial(row.applied_to, compile("", "", "exec"))
    else:
        monkeypatch.setattr(*row.find()[:2], lambda something, different: None)
        apply = row.apply
    with pytest.raises(ImportError, match=rf"^keras\.src\.{row.target.replace(':', '.')} in Keras"):
        apply()


@pytest.mark.parametrize(
    ("target", "old", "new"),
    [
        ("layers:SimpleRNNCell.call", "self.bias", "self.offset"),
        ("layers:GRUCell.call", "self.bias", "self.offset"),
        ("layers:LSTMCell.call", "self.bias", "self.offset"),
        ("layers:LSTMCell._compute_carry_and_output", "self.activation", "self.squash"),
        ("layers:LSTMCell._compute_carry_and_output_fused", "self.activation", "self.squash"),
        ("layers.preprocessing.index_lookup:IndexLookup._lookup_dense", "self.invert", "self.inverts"),
        ("layers.preprocessing.index_lookup:IndexLookup._lookup_dense", "self.invert", "self.backwards"),
        ("layers:Layer.add_loss", "._losses", "._penalties"),
        ("layers:LSTMCell.get_dropout_mask", "_dropout_mask", "_kept"),
        ("layers:LSTMCell.get_recurrent_dropout_mask", "_dropout_mask", "_kept"),
        ("backend.common.variables:Variable.trainable", "._trainable", "._learns"),
        ("backend.common.name_scope:current_path", "name_scope_stack", "scopes"),
        ("backend.common.stateless_scope:get_stateless_scope", "stateless_scope", "scope"),
        ("distribution.distribution_lib:distribution", "GLOBAL_ATTRIBUTE_NAME", "'strategy'"),
        ("random.seed_generator:global_seed_generator", "global_seed_generator", "generator"),
    ],
)
def test_a_change_to_what_stoker_relies_on_is_noticed(target, old, new, monkeypatch):
    owner, name, function = Check(target, "", why="", test="").find()
    source = textwrap.dedent(inspect.getsource(getattr(function, "fget", function)))
    source = source[source.index("def ") :]
    assert old in source
    exec(source.replace(old, new), {}, changed := {})
    monkeypatch.setattr(owner, name, *changed.values())
    with pytest.raises(ImportError, match=target.replace(":", ".")):
        [row.apply() for row in ROWS if type(row) is Check]


def test_a_rename_keeps_to_its_target_and_needs_all_its_names():
    code, names = compile("def f(): return 'a'\ndef ff(): return 'a'\nc = 'a'", "", "exec"), {}
    exec(Rename("m:f", {"a": "b"}, why="", test="").applied_to(code), names)
    assert (names["f"](), names["ff"](), names["c"]) == ("b", "a", "a")
    with pytest.raises(ImportError, match=r"keras\.src\.m\.f in Keras .*: it does not use 'c'"):
        Rename("m:f", {"a": "b", "c": "d"}, why="", test="").applied_to(code)


def test_each_replacement_takes_its_targets_arguments_by_name():
    wrappers, wrong = {row.target: row.find()[2] for row in ROWS if isinstance(row, Wrap)}, []
    for target, function in wrappers.items():
        while _is_stokers(function) and hasattr(function, "__wrapped__"):
            given = inspect.signature(function).parameters.values()
            names = [p.name for p in given if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
            names += ["inputs" for p in given if p.kind == p.VAR_POSITIONAL and "self" in names]
            bare = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
            try:
                inspect.signature(bare).bind(
                    *[None] * names.count("self"), **{name: None for name in names if name != "self"}
                )
            except TypeError as error:
                wrong.append(f"{target}: {error}")
            function = function.__wrapped__
    assert wrong == []


def test_keras_sees_its_own_parameters_in_a_wrapped_method():
    embedding, normalization = keras.layers.Embedding(2, 2), keras.layers.Normalization()
    assert list(inspect.signature(embedding.call).parameters) == ["inputs"]
    assert list(inspect.signature(normalization.build).parameters) == ["input_shape"]
    assert inspect.getfullargspec(keras.layers.Bidirectional.__init__).args[:2] == ["self", "layer"]


def _is_stokers(value):
    value = value.fget if isinstance(value, property) else value
    return inspect.isfunction(value) and value.__code__.co_filename.startswith(f"{PACKAGE}/")


def test_stoker_puts_no_function_into_keras_that_the_table_lacks():
    rows = [row for row in ROWS if isinstance(row, Wrap)]
    listed = [row.find()[2] for row in rows] + list(vars(keras.src.backend).values())
    modules = {name: module for name, module in sys.modules.items() if name.startswith("keras.src.")}
    owners = modules | {
        f"{name}.{key}": value
        for name, module in modules.items()
        for key, value in vars(module).items()
        if inspect.isclass(value)
        and value.__module__ == name
        and value not in (keras.Variable, keras.name_scope)
    }
    found = {
        f"{name}.{key}": value
        for name, owner in owners.items()
        for key, value in vars(owner).items()
        if _is_stokers(value)
    }
    assert len(found) > 40
    assert [name for name, value in found.items() if not any(value is other for other in listed)] == []


def test_each_row_names_a_test_that_exists():
    for row in table.ROWS:
        file, name = row.test.split("::")
        (path,) = Path(__file__).parents[1].glob(f"*/{file}")
        assert f"def {name}(" in path.read_text()
