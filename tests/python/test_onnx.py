"""`model.export(format="onnx")`: the file's ports and ops, its options, and what it refuses."""

import os
import re
import sys
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
from export_support import MODELS, chain, data_for, transformer, unsettled
from keras import layers, ops
from onnx_support import Exported, assert_agree, session_of

import stoker as sk
from stoker._export import writing


def ports(infos):
    return [
        (x.name, [n.dim_param or n.dim_value or None for n in x.type.tensor_type.shape.dim]) for x in infos
    ]


def applying(function, shape=(4,), **options):
    return chain(shape, layers.Lambda(function, shape, name="own"), **options)


def mixed():
    return chain(
        (None, 3),
        layers.Conv1D(8, 3, 2, "same"),
        layers.BatchNormalization(),
        layers.MaxPooling1D(2, padding="same"),
        layers.LSTM(8, return_sequences=True),
        layers.LayerNormalization(),
        layers.GRU(8),
        layers.Dense(3, "softmax"),
    )


@pytest.mark.parametrize("name", MODELS)
def test_models_agree_at_other_sizes(name, tmp_path):
    make, sizes = MODELS[name]
    model = unsettled(make())
    exported = Exported(model, tmp_path)
    for size in sizes:
        exported.check(data_for(model, *size))


def test_ports_have_the_models_names_and_order(tmp_path):
    words, age = keras.Input((None, 2), name="words"), keras.Input((1,), name="age")
    outputs = [layers.Dense(3, name="tags")(words), layers.Cropping1D(1, name="inner")(words), age]
    exported = Exported(keras.Model([words, age], outputs, name="tagger"), tmp_path)
    graph = exported.proto.graph
    assert graph.name == "tagger"
    assert ports(graph.input) == [("words", ["batch", "words_1", 2]), ("age", ["batch", 1])]
    assert ports(graph.output) == [
        ("tags", ["batch", "words_1", 3]),
        ("inner", ["batch", None, 2]),
        ("age_output", ["batch", 1]),
    ]
    exported.check(data_for(exported.model, 5, 9))


def test_an_input_signature_fixes_axes(tmp_path):
    spec = keras.InputSpec("float32", (2, 9, 3), name="signal")
    exported = Exported(unsettled(mixed()), tmp_path, input_signature=[spec])
    assert ports(exported.proto.graph.input) == [("signal", [2, 9, 3])]
    assert "Shape" not in exported.ops
    exported.check(data_for(exported.model, 2, 9))


def test_a_convolutional_network_is_onnxs_own_ops(tmp_path):
    model = chain(
        (None, None, 3),
        layers.Conv2D(8, 3, 2, "same"),
        layers.BatchNormalization(),
        layers.ReLU(6.0),
        layers.MaxPooling2D(3, 2, "same"),
        layers.DepthwiseConv2D(3, padding="same", activation="leaky_relu"),
        layers.Conv2DTranspose(4, 3, 2, "same", activation="elu"),
        layers.AveragePooling2D(3, 1, "same"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(3, "softmax"),
    )
    exported = Exported(unsettled(model), tmp_path)
    assert " ".join(exported.ops) == (
        "Transpose Conv BatchNormalization Clip MaxPool Conv LeakyRelu ConvTranspose Elu AveragePool "
        "GlobalAveragePool Reshape MatMul Add Softmax"
    )
    exported.check(data_for(model, 5, 19, 22))


@pytest.mark.parametrize(
    ("name", "opset", "expected"),
    [
        ("recurrent", 18, {"LSTM": 2, "GRU": 1}),
        ("transformer", 23, {"Attention": 1, "LayerNormalization": 1}),
    ],
)
def test_sequence_models_are_onnxs_own_ops(name, opset, expected, tmp_path):
    exported = Exported(MODELS[name][0](), tmp_path)
    assert exported.proto.opset_import[0].version == opset
    assert {op: exported.ops.count(op) for op in expected} == expected
    assert not {"If", "Loop"} & set(exported.ops)


@pytest.mark.parametrize("opset", [14, 17, 21, 24])
@pytest.mark.parametrize("make", [mixed, transformer])
def test_opset_version(make, opset, tmp_path):
    exported = Exported(unsettled(make()), tmp_path, opset_version=opset)
    assert exported.proto.opset_import[0].version == opset
    exported.check(data_for(exported.model, 5, 11))


@pytest.mark.parametrize("opset", [13, 99, "18", 18.5])
def test_an_unknown_opset_is_refused(opset, tmp_path):
    with pytest.raises(ValueError, match="opset_version must be a whole number from 14 to"):
        chain((4,), layers.Dense(2)).export(tmp_path / "m.onnx", opset_version=opset)


def test_an_opset_that_lacks_an_op_is_refused_by_the_layer(tmp_path):
    model = applying(lambda x: ops.bitwise_xor(x, 5), dtype="int32")
    with pytest.raises(ValueError, match=r"the layer '.*own' needs .*BitwiseXor.* opset_version=18"):
        model.export(tmp_path / "m.onnx", opset_version=17)


def test_sizes_that_take_other_paths(tmp_path):
    model = applying(lambda x: x * 2 if x.shape[1] < 10 else ops.sin(x) if len(x) > 1 else -x, (None,))
    exported = Exported(model, tmp_path)
    for size in [(1, 9), (2, 9), (1, 10), (5, 10), (5, 300)]:
        exported.check(data_for(model, *size))


def test_a_size_that_the_model_does_not_take_is_an_error(tmp_path):
    model = applying(lambda x: ops.max(ops.reshape(x, (len(x), x.shape[1] // 4, 4)), 2) / x.shape[1], (None,))
    exported = Exported(model, tmp_path)
    exported.check(data_for(model, 2, 20))
    with pytest.raises(Exception, match="Axis 1 of the input 'x' must be a multiple of 4"):
        exported(np.ones((2, 6), "float32"))


@pytest.mark.parametrize(
    ("dtype", "index"), [("int32", 9), ("int32", -1), ("int64", 2**32), ("float32", 1.5)]
)
def test_a_wrong_index_is_an_error(dtype, index, tmp_path):
    exported = Exported(chain((2,), layers.Embedding(9, 3, name="words"), dtype=dtype), tmp_path)
    with pytest.raises(Exception, match=r"Embedding 'words'.* from 0 to 8"):
        exported(np.array([[1, index]], dtype))


@pytest.mark.parametrize(("policy", "tolerance"), [("mixed_float16", 4e-3), ("bfloat16", 3e-2)])
def test_narrow_floats_agree_as_far_as_they_have_digits(policy, tolerance, tmp_path):
    keras.config.set_dtype_policy(policy)
    try:
        model = unsettled(chain((None, 3), mixed(), layers.Identity(dtype="float32")))
    finally:
        keras.config.set_dtype_policy("float32")
    exported = Exported(model, tmp_path)
    assert {"Conv", "LSTM", "GRU"} <= set(exported.ops)
    exported.check(data_for(model, 5, 11), tolerance)


@pytest.mark.parametrize("shape", [(0, 3, 2), (3, 0, 2)])
def test_an_empty_input_to_a_recurrence_is_an_error(shape, tmp_path):
    exported = Exported(chain((None, 2), layers.GRU(2, name="own")), tmp_path)
    with pytest.raises(Exception, match="own' needs at least one row and one step"):
        exported(np.zeros(shape, "float32"))


def test_bfloat16_goes_in_and_out_as_float32(tmp_path):
    model = chain((4,), layers.ReLU(dtype="bfloat16"), dtype="bfloat16")
    x = np.random.default_rng(0).normal(size=(5, 4)).astype("float32")
    assert_agree(Exported(model, tmp_path)(x)[0], model.predict_on_batch(x).astype("float32"), 0)


def test_the_default_opset_rises_as_far_as_a_layer_needs(tmp_path):
    model = applying(lambda x: ops.cast(ops.cast(x, "float8_e4m3fn"), "float32"))
    exported = Exported(model, tmp_path)
    assert exported.proto.opset_import[0].version == 19
    exported.check(data_for(model, 5))


def test_float64_keeps_its_digits(tmp_path):
    stack = [layers.LSTM(4, dtype="float64"), layers.LayerNormalization(dtype="float64")]
    model = unsettled(chain((None, 3), *stack, layers.Dense(3, "softplus", dtype="float64"), dtype="float64"))
    Exported(model, tmp_path).check(data_for(model, 5, 11), 1e-10)


def test_quantized_weights_stay_small(tmp_path):
    model = unsettled(chain((None,), layers.Embedding(200, 200), layers.Dense(200), dtype="int32"))
    model.quantize("int8")
    exported = Exported(model, tmp_path)
    assert exported.path.stat().st_size < 1.2 * 2 * 200 * 200
    exported.check(data_for(model, 5, 3))


def test_state_goes_in_and_out(tmp_path):
    x = keras.Input(batch_shape=(2, None, 3))
    model = unsettled(keras.Model(x, layers.LSTM(4, stateful=True)(x)))
    with pytest.warns(UserWarning, match="state becomes further inputs and outputs") as warned:
        exported = Exported(model, tmp_path)
    assert warned[0].filename.endswith("onnx_support.py")
    state = [np.zeros((2, 4), "float32")] * 2
    for length in (3, 5, 1):
        y, *state = exported([data_for(model, 2, length), *state])
        assert_agree(y, model.predict_on_batch(data_for(model, 2, length)))


def test_each_call_draws_new_numbers(tmp_path):
    x = keras.Input((4000,))
    exported = Exported(
        keras.Model(x, layers.Lambda(keras.random.dropout, (4000,), arguments={"rate": 0.25})(x)), tmp_path
    )
    first, second = (exported(np.ones((2, 4000), "float32"))[0] == 0 for _ in range(2))
    assert abs(first.mean() - 0.25) < 0.04
    assert abs((first & second).mean() - 0.25**2) < 0.03


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: ops.linalg.eigh(x[:, None] * x[..., None])[0], "call to the host"),
        (lambda x: sk.kernel("mine", opencl="kernel void mine() {}")(x), "kernel of your own"),
        (lambda x: ops.abs(ops.exp(ops.cast(x, "complex64"))), "complex numbers"),
        (lambda x: ops.cast(ops.view(x, "int8"), "float32")[:, :4], "a view of float32 as int8"),
    ],
)
def test_what_cannot_be_said_is_refused_by_its_layer(function, words, tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(b"the old model")
    with pytest.raises(NotImplementedError, match=f"the layer '.*own'.*{words}"):
        applying(function).export(path)
    assert path.read_bytes() == b"the old model"


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "m.onnx"
    path.write_bytes(b"the old model")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space left.*m\.onnx"):
        chain((4,), layers.Dense(2)).export(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"the old model")


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere/m\.onnx"):
        chain((4,), layers.Dense(2)).export(tmp_path / "nowhere" / "m.onnx")


def test_large_weights_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_MOST_BYTES_INSIDE", 10_000)
    model, path = unsettled(chain((50,), layers.Dense(60), layers.Dense(70))), tmp_path / "m.onnx"
    model.export(path, verbose=False)
    onnx.checker.check_model(path, full_check=True)
    assert [file.stat().st_size for file in tmp_path.glob("m.onnx.*.data")] == [4 * (50 * 60 + 60 * 70)]
    x = data_for(model, 5)
    assert_agree(session_of(path).run(None, {"x": x})[0], model.predict_on_batch(x))


def test_the_same_model_gives_the_same_file(tmp_path):
    model = transformer()
    assert Exported(model, tmp_path).proto == Exported(model, tmp_path).proto


def test_a_missing_package_is_told_with_its_remedy(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        applying(lambda x: pytest.fail("It must be told before the slow work.")).export(tmp_path / "m.onnx")


def test_the_manuals_page(tmp_path, monkeypatch):
    page, names = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(), {}
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), names)
    assert_agree(names["predictions"], names["model"].predict_on_batch(np.ones((5, 30, 6), "float32")))
