"""How Stoker becomes Keras' backend, and how it stays out of the way otherwise."""

import json

import pytest
from processes import run_python
from support import since_keras

REPORT = """
import sys, keras
keras.Sequential([keras.layers.Dense(2)])(keras.ops.ones((1, 3)))
print(keras.backend.backend(), "stoker" in sys.modules)
"""


@pytest.fixture
def home(tmp_path):
    def with_backend(name):
        (tmp_path / "keras.json").write_text(json.dumps({"backend": name}))
        return str(tmp_path)

    return with_backend


def test_the_variable_in_the_shell(home):
    assert run_python(REPORT, KERAS_BACKEND="stoker", KERAS_HOME=home("jax")).stdout == "stoker True\n"


def test_the_variable_set_in_python(home):
    code = "import os; os.environ['KERAS_BACKEND'] = 'stoker'" + REPORT
    assert run_python(code, KERAS_BACKEND=None, KERAS_HOME=home("jax")).stdout == "stoker True\n"


def test_keras_json(home):
    assert run_python(REPORT, KERAS_BACKEND=None, KERAS_HOME=home("stoker")).stdout == "stoker True\n"


def test_another_backend_loads_nothing_of_stoker(home):
    assert run_python(REPORT, KERAS_BACKEND="jax", KERAS_HOME=home("stoker")).stdout == "jax False\n"


def test_set_backend_goes_there_and_back():
    code = """
    import keras
    for name in ("stoker", "jax", "stoker"):
        keras.config.set_backend(name)
        import keras
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.train_on_batch(keras.ops.ones((2, 3)), keras.ops.ones((2, 1)))
        print(type(model.weights[0].value).__module__.partition(".")[0][:3])
    """
    assert run_python(code, KERAS_BACKEND="jax").stdout.split() == ["sto", "jax", "sto"]


def test_start_up_imports_only_the_hook():
    code = """
    import ast, sys, _stoker_hook
    print(*sorted(name for name in sys.modules if name.lstrip("_").startswith(("stoker", "numpy"))))
    body = ast.parse(open(_stoker_hook.__file__).read()).body
    print(*(ast.unparse(line) for line in body if isinstance(line, ast.Import | ast.ImportFrom)), sep="; ")
    """
    assert run_python(code).stdout == "_stoker_hook\nimport os; import sys\n"


@pytest.mark.parametrize(
    ("file", "version"),
    [("src/version.py", "3.12.4"), ("src/version.py", "3.1.0"), ("__init__.py", "2.15.0")],
)
def test_an_older_keras_is_named_with_the_remedy(tmp_path, file, version):
    (tmp_path / "keras/src").mkdir(parents=True)
    (tmp_path / "keras/__init__.py").touch()
    (tmp_path / "keras" / file).write_text(f'__version__ = "{version}"\n')
    error = run_python("import keras", check=False, PYTHONPATH=str(tmp_path)).stderr
    assert f"Stoker needs Keras 3.13 or newer, but Keras {version} is installed" in error
    assert "pip install --upgrade keras" in error
    run_python("import keras", PYTHONPATH=str(tmp_path), KERAS_BACKEND="jax")


@since_keras(3, 16)
def test_keras_cannot_load_the_backend_without_its_patches():
    code = """
        import sys
        sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__name__ != "_KerasFinder"]
        import keras
    """
    assert (
        "import stoker before keras"
        in run_python(code, check=False, KERAS_ALLOW_UNOFFICIAL_BACKEND="1").stderr
    )


def test_settings_come_from_the_environment():
    code = "import stoker; print(stoker.settings().threads)"
    assert run_python(code, STOKER_THREADS="7").stdout == "7\n"
    assert "STOKER_THREADS is 'many'" in run_python(code, check=False, STOKER_THREADS="many").stderr


@pytest.mark.parametrize("name", ["data.Windows", "callbacks.Checkpoint", "layers.RandomRoll"])
def test_stokers_modules_can_be_imported_before_keras(name):
    module, member = name.split(".")
    code = f"""
        from stoker.{module} import {member}
        import keras, stoker as sk
        assert sk.{name} is {member}
        assert issubclass({member}, (keras.utils.PyDataset, keras.callbacks.Callback, keras.layers.Layer))
        print(keras.backend.backend())
    """
    assert run_python(code, KERAS_BACKEND="stoker").stdout == "stoker\n"
