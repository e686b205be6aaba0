"""TensorFlow's functions that Stoker runs, each under one of its names. Its other names follow.

dispatch.py says how an implementation gets its arguments.
"""

from stoker._core import Array, ops
from stoker._tensorflow.dispatch import Implementation, InSteps
from stoker._tensorflow.ops import control_flow
from stoker._tensorflow.ops.arguments import dtype_name, same_dtype, tensor

TABLE: dict[str, Implementation | InSteps] = {
    "case": InSteps(control_flow.case),
    "cond": InSteps(control_flow.cond),
    "foldl": InSteps(control_flow.foldl),
    "map_fn": InSteps(control_flow.map_fn),
    "scan": InSteps(control_flow.scan),
    "switch_case": InSteps(control_flow.switch_case),
    "vectorized_map": InSteps(control_flow.vectorized_map),
    "while_loop": InSteps(control_flow.while_loop),
    "cast": lambda x, dtype: tensor(x).astype(dtype_name(dtype)),
    "concat": lambda values, axis: ops.concatenate(same_dtype(*values), int(axis)),
    "convert_to_tensor": lambda x, dtype, hint: tensor(x, dtype or hint),
    "is_tensor": lambda x: isinstance(x, Array) or hasattr(x, "__stoker_array__"),
    "math.reduce_mean": lambda x, axis, keepdims: ops.mean(tensor(x), axis, keepdims),
    "math.reduce_sum": lambda x, axis, keepdims: ops.sum(tensor(x), axis, keepdims),
    "math.sin": lambda x: ops.sin(tensor(x)),
    "math.square": lambda x: ops.square(tensor(x)),
    "shape": lambda x, dtype: Array(tensor(x).shape, dtype_name(dtype or "int32")),
    "stack": lambda values, axis: ops.stack(same_dtype(*values), int(axis)),
    "stop_gradient": lambda x: ops.stop_gradient(tensor(x)),
}
