"""Exports a model to ONNX, and holds ONNX Runtime's answers to the model's own."""

import keras
import numpy as np
import onnx
import onnxruntime


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


class Exported:
    def __init__(self, model, folder, **options):
        self.model, self.path = model, folder / "model.onnx"
        model.export(self.path, format="onnx", verbose=False, **options)
        onnx.checker.check_model(self.path, full_check=True)
        self.proto = onnx.load(self.path)
        self.ops = [node.op_type for node in nodes_of(self.proto.graph)]
        self.session = session_of(self.path)

    def __call__(self, x):
        names = [port.name for port in self.proto.graph.input]
        return self.session.run(None, dict(zip(names, keras.tree.flatten(x), strict=True)))

    def check(self, x, tolerance=1e-4):
        """Gives the model's outputs."""
        outputs = self.model.predict_on_batch(x)
        for i, (found, expected) in enumerate(zip(self(x), keras.tree.flatten(outputs), strict=True)):
            assert_agree(found, expected, tolerance, f"output {i}")
        return outputs


def assert_agree(found, expected, tolerance=1e-4, what=""):
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(found, expected, what, strict=True)
    # Small outputs are held to their own size.
    size = min(np.abs(expected[np.isfinite(expected)]).max(initial=0), 1)
    return np.testing.assert_allclose(found, expected, tolerance, tolerance * size, err_msg=what, strict=True)
