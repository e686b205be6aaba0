"""What to write in place of a function that is not in the table."""

import re

from keras import ops

# Where Keras' name differs from that of TensorFlow's own definition.
_RENAMED = {
    "bessel_i0": "i0",
    "ctc_beam_search_decoder": "ctc_decode",
    "ctc_greedy_decoder": "ctc_decode",
    "igamma": "gammainc",
    "lu": "lu_factor",
    "matrix_solve_ls": "lstsq",
    "next_after": "nextafter",
}


def remedy_for(call: str) -> str:
    """`call` has the name of TensorFlow's own definition, such as "tf.ctc_beam_search_decoder_v2"."""
    framework, _, name = call.partition(".")
    name = re.sub(r"_v\d$", "", name)
    if hasattr(ops, name := _RENAMED.get(name, name)):
        return f"Use keras.ops.{name} instead."
    if framework != "tf":
        return "Use keras.ops, which works on every backend."
    return "Write it with keras.ops, or with the tf.* functions that Stoker runs (see docs/tensorflow.md)."
