"""What to write in place of a function that is not in the table."""

import importlib

# Where Keras' name differs.
_RENAMED = {
    "batch_matrix_inverse": "linalg.inv",
    "matrix_determinant": "linalg.det",
    "matrix_inverse": "linalg.inv",
    "matrix_solve": "linalg.solve",
    "self_adjoint_eig": "linalg.eigh",
}


def remedy_for(call: str) -> str:
    """`call` has the name of TensorFlow's own definition, such as "tf.ctc_loss_v3"."""
    name = call.rpartition(".")[2].removesuffix("_v2").removesuffix("_v3")
    ops = importlib.import_module("keras.ops")
    places = (f"{prefix}{name}" for prefix, m in (("", ops), ("image.", ops.image)) if hasattr(m, name))
    if found := _RENAMED.get(name) or next(places, None):
        return f"Use keras.ops.{found} instead."
    return "Write it with keras.ops, or with the tf.* functions that Stoker runs (see docs/coming-from.md)."
