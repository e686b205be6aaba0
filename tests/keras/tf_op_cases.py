"""Calls of each function in the table. A NumPy array among the arguments stands for a tensor."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

rng = np.random.default_rng(0)


@dataclass
class Call:
    args: tuple
    kwargs: dict
    compiles: bool = True  # unless the values decide the shape
    is_refused: bool = False
    up_to_sign: bool = False

    def but(self, **changes):
        return Call(**vars(self) | changes)


def call(*args, **kwargs):
    return Call(args, kwargs)


def eager(*args, **kwargs):
    return Call(args, kwargs, compiles=False)


def refused(*args, **kwargs):
    return Call(args, kwargs, is_refused=True)


CASES = defaultdict(list)


def cases(names, *calls, under=""):
    for name in names.split():
        CASES[under + name] += calls


def normal(*shape):
    return rng.normal(size=shape).astype("float32")


def unit(*shape):
    return rng.uniform(0.05, 0.95, shape).astype("float32")


def f32(*values):
    return np.array(values, "float32")


def i32(*values):
    return np.array(values, "int32")


def scalar(value, dtype="float32"):
    return np.array(value, dtype)


V, M, M2, T, U = normal(4), normal(3, 4), normal(3, 4), normal(2, 3, 4), unit(3, 4)
KINKS = f32(-6, -2.5, -1, -0.5, 0, 0.5, 1, 1.5, 2.5, 6, 7)
WILD = f32(np.nan, np.inf, -np.inf, 0, 1)
TIES = f32([1, 3, 3, 0], [2, 2, 2, 2], [0, -1, 5, -1])
INTS, DIVISORS = i32([7, -7, 0, 3], [-4, 5, 5, 1], [2, -9, 8, 2]), i32(2, 2, -3, -2)
BYTES, MASK, EMPTY = rng.integers(0, 256, (3, 4)).astype("uint8"), M > 0, normal(0, 3)
COMPLEX = (M + 1j * M2).astype("complex64")
SQUARE = normal(2, 3, 3) + 3 * np.eye(3, dtype="float32")
DEFINITE = SQUARE @ SQUARE.swapaxes(1, 2)
IMAGES, PHOTOS = unit(2, 7, 6, 3), rng.integers(0, 256, (2, 7, 6, 3)).astype("uint8")
FIRST = IMAGES.transpose(0, 3, 1, 2)
LABELS = i32(3, 0, 2)

# Control flow. test_tf_training.py has more.
cases("cond compat.v1.cond", call(scalar(True, bool), lambda: tf.sin(V), lambda: tf.cos(V)))
cases("case", call([(scalar(False, bool), lambda: tf.sin(V))], default=lambda: tf.cos(V)))
cases("switch_case", call(scalar(5, "int32"), [lambda: tf.sin(V), lambda: tf.cos(V)]))
cases("foldl foldr scan", call(lambda a, x: a * x + 1, M), call(lambda a, x: a - x, M, V))
cases("map_fn vectorized_map compat.v1.map_fn", call(lambda x: x * tf.reduce_sum(x), M))
cases("while_loop", call(lambda i, x: i < 3, lambda i, x: (i + 1, x * x), (0, U)))

# New tensors
cases(
    "constant", call([1, 2]), call([1, 2.5]), call(2**40), call(True), call([]), call(3, tf.float16, [2, 2])
)
cases("constant", call(range(6), shape=(2, 3)), call(np.float64(2)), refused(1.5, tf.int32))
cases("convert_to_tensor", call(M), call([V, V]), call(1, "float64"), call(1.5, dtype_hint=tf.int32))
cases("convert_to_tensor", call([scalar(2), 3]), refused(M, tf.int32))
cases("eye", call(3), call(2, 3, batch_shape=[2], dtype=tf.int32))
cases("fill", call([2, 3], 1), call((2,), scalar(1.5)), call([], True), eager(i32(2, 1), 0.5))
cases("linspace", call(0.0, 1.0, 5), call(-1, 1, 3), call(V, V * 2, 3, axis=-1), call(2.0, 3.0, 1))
cases("meshgrid", call(V, U[:, 0]), call(V, U[:, 0], V[:2], indexing="ij"), call(LABELS))
cases("one_hot", call(i32(0, -1, 2, 9), 3), call(INTS, depth=4, axis=1, dtype=tf.int32), refused(V, 3))
cases("one_hot", call(LABELS, 4, 0.9, 0.1), call(LABELS, 4, on_value=5), call(LABELS, 4, True, False))
cases("range", call(5), call(1, 7, 2), call(5, 0, -2), call(0, 1, 0.3), call(3, dtype=tf.float32), call(0))
cases("range", call(start=0, limit=4, delta=1), eager(scalar(3, "int64")), refused(3, 1), call(0.0, 1.0, 0.1))
cases("sequence_mask", call(LABELS, 4), call(abs(INTS), maxlen=5, dtype=tf.float32), eager(LABELS))
cases("ones zeros", call([2, 3]), call(3, tf.int64), call((), dtype="bool"), eager(i32(2, 0)))
cases("ones_like zeros_like", call(M), call(INTS), call(M, dtype=tf.bool), call([1, 2]))
cases("identity stop_gradient is_tensor", call(M), call(INTS))

# Shapes
cases("concat", call([M, M2], 0), call([M, M2], axis=-1), call([LABELS, [1]], 0), refused([M, INTS], 0))
cases("concat", call([[], LABELS], 0), call([M], 1))
cases("stack", call([M, M2]), call((M, M2), axis=-1), call([scalar(2, "int32"), -1]))
cases("unstack", call(T), call(T, 4, axis=-1), refused(T, 5))
cases("split", call(T, 2), call(T, [1, -1, 2], axis=-1), call(T, num_or_size_splits=[3], axis=1))
cases("split", refused(T, 3), refused(T, [1, 2]))
cases("ensure_shape", call(M, [None, 4]), refused(M, [4, None]))
cases("pad", call(M, [[1, 0], [2, 3]]), call(INTS, [[0, 1], [1, 0]], constant_values=-1))
cases("pad", call(M, [[1, 2], [0, 3]], "REFLECT"), call(M, [[3, 0], [1, 1]], mode="symmetric"))
cases("pad", refused(M, [[3, 0], [0, 0]], "REFLECT"))
cases("repeat", call(M, 2), call(M, repeats=[2, 0, 1], axis=0), call(M, [3], -1), call(scalar(1), 3))
cases("reverse_sequence", call(T, i32(1, 3), 1), call(T, i32(2, 0, 4), seq_axis=2, batch_axis=1))
cases("roll", call(M, 1, 1), call(T, shift=[-1, 5], axis=[1, -1]), call(M, scalar(2, "int32"), 0))
cases("shape size", call(T), call(scalar(1)), call(M, out_type=tf.int64))
cases("broadcast_dynamic_shape", call([3, 1], [2, 1, 4]))
cases("rank", call(T))
cases("tile", call(M, [2, 1]), call(INTS, multiples=(0, 2)), refused(M, [2]))
cases("transpose", call(T), call(T, perm=[0, 2, 1]), call(T, (2, 0, 1)), call(COMPLEX, conjugate=True))
cases("broadcast_to", call(V, [3, 4]), refused(V, [3, 5]))
cases("expand_dims", call(M, 0), call(M, axis=-1), call(M, [1]), call(1.0, 0), refused(M, 4))
cases(
    "reshape", call(T, [-1, 4]), call(T, shape=(-1,)), call(V[:1], []), eager(T, i32(6, 4)), refused(T, [5])
)
cases("reverse", call(T, [0, -1]), call(T, axis=[]))
cases("squeeze", call(T[:1, :, :1]), call(T[:1, :, :1], axis=-1), call(T[:1], []), refused(T, 0))

# Indexing
cases("boolean_mask", eager(M, MASK), eager(T, MASK[:, 0], axis=1), eager(M, MASK[:, 0] & False))
cases("dynamic_stitch", eager([i32(2, 0, 3), scalar(1, "int32")], [M, V]))
cases("dynamic_partition", eager(M, i32(1, 0, 1), 3))
cases(
    "gather", call(M, i32(2, 2, 0)), call(T, i32([0, 3], [1, 1]), axis=-1), call(M, 1), call(M, [0], None, 1)
)
cases("gather", call(M, i32([0, 1], [3, 3], [2, 0]), batch_dims=1), call(M, LABELS, axis=1, batch_dims=1))
cases("gather", call(T, i32([0, 3], [1, 1]), axis=2, batch_dims=1), call(T, i32([0], [2]), batch_dims=-1))
cases("gather", refused(M, i32(-1)), refused(M, i32(3)), refused(M, f32(1)), call(MASK, np.array([1])))
cases("gather_nd", call(T, i32([0, 1], [1, 2])), call(T, [[1, 2, 3]]), refused(M, i32([0, 4])))
cases("gather_nd", call(T, i32([[0], [2]], [[1], [1]]), batch_dims=1), call(T, i32([0, 1], [2, 3]), 1))
cases("scatter_nd", call(i32([1], [4], [1]), M, [5, 4]), call([[0, 1]], i32(7), shape=[2, 2]))
cases(
    "add max min sub update",
    call(M, i32([2], [0]), M2[:2]),
    call(INTS, [[0, 1], [2, 3]], [4, -4]),
    refused(M, i32([3]), M2[:1]),
    under="tensor_scatter_nd_",
)
cases("slice", call(T, [0, 1, 1], [-1, 2, 2]), call(M, i32(1, 2), size=[2, 1]), refused(M, [2, 0], [2, 1]))
cases("strided_slice", call(T, [0, 2], [2, 0], [1, -1]), call(T, [1, 0, 0], [2, 0, 2], None, 0, 0, 2, 0, 1))

# Each element
cases("abs negative sign square round", call(KINKS), call(INTS), call(WILD), call(M.astype("float16")))
cases("abs math.angle math.conj math.imag math.real", call(COMPLEX), call(M))
cases("acos asin atanh sqrt math.erfinv math.log math.log1p math.rsqrt math.lgamma", call(U), refused(INTS))
cases("asinh atan cos cosh exp sin sinh tan tanh sigmoid", call(M), call(x=M.astype("float64"), name="n"))
cases("erf erfc expm1 log_sigmoid reciprocal", call(M), under="math.")
cases("math.digamma", call(U * 30), call(M * 3), call(U.astype("float64")))
cases("math.ndtri", call(U))
cases("acosh", call(U + 1))
cases("floor math.ceil math.rint math.reciprocal_no_nan", call(KINKS))
cases("is_finite is_inf is_nan", call(WILD), under="math.")
cases(
    "add subtract multiply divide truediv",
    call(M, V),
    call(2.0, M),
    call(x=INTS, y=DIVISORS),
    refused(M, INTS),
)
cases("add multiply divide", call(BYTES, BYTES | 1), call(M, np.float64(2)), call(M, [1, 2, 3, 4]))
cases("add multiply", refused(INTS, 1.5), call(1.5, 2))
cases("realdiv atan2 complex math.squared_difference", call(M, V))
cases("scalar_mul", call(2, M), call(scalar(3), M))
cases("truncatediv truncatemod math.floordiv math.floormod", call(INTS, DIVISORS), call(M * 4, 1.5))
cases(
    "maximum minimum",
    call(KINKS, 0),
    call(TIES, TIES[1]),
    call(INTS, 2),
    call(WILD.tolist(), 0.5),
    call(0.5, WILD),
)
cases("equal not_equal greater greater_equal less less_equal", call(TIES, 2), call(INTS, DIVISORS))
cases("equal not_equal", call(MASK, True), call(WILD, WILD), refused(M, INTS))
cases("pow", call(U, M), call(KINKS, 2), call(10000, M), call(INTS, 3), call(f32(-2, 0, 3), f32(2, 2, 0)))
cases("clip_by_value", call(KINKS, -1, 1), call(M, -U, U), call(INTS, clip_value_min=0, clip_value_max=5))
cases("clip_by_value", call(WILD.tolist(), 0, 1), call(M, 1, -1))
cases("divide_no_nan multiply_no_nan", call(TIES, TIES[::-1]), call(M, 0), under="math.")
cases("math.multiply_no_nan", call(WILD, 0))
cases("xdivy xlogy xlog1py", call(M, U), call(f32(0, 2), f32(2, 3)), under="math.")
cases("math.xlogy math.xdivy", call([0.0, 2.0], [0.0, 3.0]))
cases("math.polyval", call([2.0, V, 1.0], M))
cases("add_n", call([M, M2, M]), refused([M, V]))
cases("cast", call(KINKS, tf.int32), call(INTS, "float32"), call(KINKS, bool), call(MASK, dtype=np.float32))
cases("cast", call(M, tf.float16), call(INTS, tf.uint8), call(M, tf.complex64), call(3, tf.float32))
cases("saturate_cast", call(M * 300, tf.uint8), call(INTS * 50, tf.int8), call(BYTES, tf.float32))
cases("bitcast", call(M, tf.int32), call(INTS, tf.uint8), call(BYTES, tf.int32))
cases("where", call(MASK, M, V), call(MASK, 1, 0), call(MASK, x=M, y=0), call(MASK, 1.0, 0.0), eager(MASK))
cases("where", eager(INTS), refused(M, M, M), refused(MASK, M))
cases("logical_and logical_or math.logical_xor", call(MASK, MASK[0]), call(MASK, True), refused(M, M))
cases("logical_not", call(MASK), refused(M))
cases("bitwise_and bitwise_or bitwise_xor left_shift right_shift", call(INTS, 3), under="bitwise.")
cases("bitwise.invert", call(INTS), call(BYTES))

# Reductions, orders and segments
REDUCED = call(T), call(T, 1), call(T, axis=[0, -1], keepdims=True), call(T, ()), refused(T, 3)
cases("reduce_sum reduce_mean reduce_prod reduce_max reduce_min reduce_logsumexp", *REDUCED, call(TIES, -1))
cases("reduce_sum reduce_mean reduce_prod reduce_max reduce_min", call(INTS, 1), call([V, V * 2], 0))
cases("reduce_sum reduce_prod reduce_max reduce_min reduce_mean", call(EMPTY, 0), refused(MASK))
cases("reduce_sum reduce_max", call(BYTES), call(input_tensor=T, axis=range(1, 3)))
cases("reduce_variance reduce_std reduce_euclidean_norm count_nonzero", *REDUCED[:3], under="math.")
cases("math.count_nonzero", call(MASK, 0, dtype=tf.float32), call(INTS))
cases("math.zero_fraction", call(TIES))
cases("reduce_all reduce_any", call(MASK), call(MASK, axis=-1, keepdims=True), refused(M))
cases("argmax argmin", call(TIES), call(TIES, axis=-1), call(INTS, 1, output_type=tf.int32), call(MASK, 1))
cases("argsort sort", call(TIES), call(TIES, 0, "DESCENDING"), call(INTS, direction="DESCENDING"))
cases("cumsum math.cumprod", call(U), call(U, -1, exclusive=True), call(INTS, 1, True, reverse=True))
cases("searchsorted", call(KINKS, f32(0, 9)), call(np.sort(TIES), TIES, side="right", out_type=tf.int64))
cases("unique unique_with_counts", eager(INTS.ravel()), eager(TIES.ravel(), out_idx=tf.int64))
cases(
    "math.bincount", eager(abs(INTS)), call(LABELS, V[:3], 3, 3), eager(LABELS, minlength=6, dtype=tf.float32)
)
cases("math.confusion_matrix", eager(LABELS, i32(3, 1, 1)), call(LABELS, LABELS, 5, U[:, 0], tf.float32))
cases("histogram_fixed_width histogram_fixed_width_bins", call(KINKS, [-1.0, 4.0], nbins=4))
cases("math.invert_permutation", call(i32(2, 0, 1)))
cases("math.in_top_k", call(i32(1, 0, 7), TIES, 1), call(LABELS, M, k=2))
cases("math.top_k", call(TIES), call(T, k=2), call(INTS, 3, index_type=tf.int64))
SEGMENTS = call(M, i32(2, 0, 2), 4), call(TIES, i32(1, -1, 1), num_segments=2), call(T, INTS[:2, :3] % 2, 2)
cases("max mean min prod sqrt_n sum", *SEGMENTS, under="math.unsorted_segment_")
cases("max min sum", call(INTS, i32(2, 0, 2), 3), under="math.unsorted_segment_")
cases("max mean min prod sum", eager(M, i32(0, 2, 2)), under="math.segment_")

# Linear algebra
cases(
    "matmul", call(T, M2.T), call(M, M2, transpose_b=True), call(M, T, True), call(INTS, INTS, adjoint_a=True)
)
cases("matmul", refused(M, V), refused(M, INTS.T))
cases("linalg.matvec", call(T, V), call(M, V[:3], transpose_a=True))
cases("tensordot", call(T, V, 1), call(T, M, axes=[[1, 2], [0, 1]]), call(V, V, 0), call(M, M2, (-1, 1)))
cases("einsum", call("bij,kj->bik", T, M), call("...i,...i->...", M, M2, name="n"), call("bii->b", SQUARE))
cases(
    "norm linalg.normalize", call(T), call(T, 1, -1), call(M, np.inf, axis=0), call(M, ord=3), refused(M, 0)
)
cases(
    "norm",
    call(T, "fro", (-2, -1), True),
    call(T, 1, [1, 2]),
    call(T, 2, (1, 2)),
    call(M, 2, 1, keepdims=True),
)
cases("math.l2_normalize", call(M), call(M, axis=-1), call(M * 0, 1), call(T, [0, 1], epsilon=9.0))
cases("clip_by_norm", call(M, 1), call(M, 100.0), call(M, 1.5, axes=[1]), call(M * 0, 1))
cases("clip_by_global_norm", call([M, None, V], 1.0), call([M], 100), call([M], 1, use_norm=scalar(4)))
cases("linalg.global_norm", call([M, V, None]))
cases("linalg.band_part", call(T, -1, 0), call(INTS, 1, 1), call(MASK, num_lower=0, num_upper=-1))
cases("linalg.diag", call(M), call(V, k=-1), call(V, k=1, num_rows=5, padding_value=9), call(V, num_cols=6))
cases("linalg.diag_part", call(T), call(T, k=1))
cases("linalg.set_diag", call(T, M[:2, :3]), call(M, V[:2], k=-1), call(M, V[:2], k=2))
cases("tensor_diag trace adjoint matrix_transpose", call(M), call(INTS), under="linalg.")
cases("linalg.tensor_diag_part", call(SQUARE[0]), call(normal(2, 3, 2, 3)))
cases("linalg.cross", call(SQUARE, DEFINITE))
cases("det inv pinv slogdet", call(SQUARE), under="linalg.")
cases("cholesky eigvalsh logdet", call(DEFINITE), under="linalg.")
cases("linalg.eigh", call(DEFINITE).but(up_to_sign=True))
cases("linalg.qr linalg.svd", call(M.T).but(up_to_sign=True))
cases("linalg.svd", call(T, compute_uv=False))
cases("solve triangular_solve", call(SQUARE, T), call(SQUARE, T, adjoint=True), under="linalg.")
cases("linalg.cholesky_solve", call(SQUARE, T))

# Networks
cases("elu selu softplus softsign relu relu6 gelu silu leaky_relu crelu l2_loss", call(KINKS), under="nn.")
cases("nn.relu nn.leaky_relu", call(INTS))
cases("nn.gelu", call(M, approximate=True))
cases("nn.silu", call(M, beta=2.0))
cases("nn.leaky_relu", call(KINKS, alpha=0.01))
cases("nn.softmax nn.log_softmax", call(T), call(T * 100, axis=1), call(logits=M, axis=-2))
cases("nn.bias_add", call(T, V), call(T, V[:3], "NCW"), refused(T, V[:1]))
cases("nn.weighted_moments", call(M, [0], U), call(T, [1, 2], U[0], keepdims=True))
cases("nn.log_poisson_loss", call(U * 4, M), call(U * 4, M, compute_full_loss=True))
cases("nn.scale_regularization_loss", call(V))
cases("nn.moments", call(T, [0, 1]), call(T, axes=-1, keepdims=True))
cases("nn.batch_normalization", call(M, V, U[0], M[0], M[1], 1e-3), call(M, V, U[0], None, None, 0.1))
cases("nn.local_response_normalization", call(IMAGES), call(IMAGES, 1, 2.0, alpha=0.1, beta=0.75))
cases("nn.embedding_lookup", call(M, i32([0, 2], [2, 1])), call([M], i32(1, 2), max_norm=1.0))
cases("nn.compute_average_loss", call(M), call(M, V[:3], global_batch_size=8), call(V, sample_weight=V))
ENTROPIES = call(U, M), call(labels=MASK.astype("float32"), logits=TIES * 40)
cases("nn.sigmoid_cross_entropy_with_logits nn.softmax_cross_entropy_with_logits", *ENTROPIES)
cases("nn.sigmoid_cross_entropy_with_logits", refused(V, M))
cases("nn.softmax_cross_entropy_with_logits", call(U, M, axis=0), call(np.eye(4, dtype="int32")[:3], M))
cases("nn.weighted_cross_entropy_with_logits", call(U, M, 3.0), call(U, M, pos_weight=U[0]))
cases(
    "nn.sparse_softmax_cross_entropy_with_logits", call(LABELS, M), refused(LABELS + 1, M), refused(V[:3], M)
)
SPELLED = i32([1, 2], [2, 0])
cases("nn.ctc_loss", call(SPELLED, normal(5, 2, 4), i32(2, 1), i32(5, 4)))
cases("nn.ctc_loss", call(SPELLED, normal(2, 5, 4), i32(2, 2), i32(5, 4), False, blank_index=-1))
KERNEL, CUBES = normal(3, 2, 3, 4), normal(1, 4, 4, 3, 2)
cases(
    "nn.conv2d nn.convolution", call(IMAGES, KERNEL, 1, "SAME"), call(IMAGES, KERNEL, [2, 3], padding="VALID")
)
cases(
    "nn.conv2d",
    call(IMAGES, KERNEL, strides=[1, 2, 2, 1], padding="SAME"),
    call(IMAGES[None], KERNEL, 1, "SAME"),
)
cases("nn.conv2d", call(IMAGES, KERNEL, 1, [[0, 0], [1, 2], [0, 1], [0, 0]]))
cases("nn.convolution", call(IMAGES, KERNEL, dilations=2), call(T, normal(2, 4, 2)))
cases("nn.conv1d", call(T, normal(2, 4, 2), stride=2, padding="SAME"))
cases("nn.conv3d", call(CUBES, normal(2, 2, 2, 2, 3), [1, 1, 2, 1, 1], "SAME"))
cases("nn.atrous_conv2d", call(IMAGES, KERNEL, 2, "SAME"))
cases("nn.depthwise_conv2d", call(IMAGES, KERNEL, [1, 2, 2, 1], "SAME"))
cases("nn.depthwise_conv2d", call(IMAGES, KERNEL, [1, 1, 1, 1], "VALID", dilations=[2, 2]))
cases("nn.separable_conv2d", call(IMAGES, KERNEL, normal(1, 1, 12, 2), [1, 1, 1, 1], "SAME"))
BACKWARD = KERNEL.swapaxes(2, 3)
cases("nn.conv2d_transpose nn.conv_transpose", call(IMAGES, BACKWARD, [2, 14, 11, 4], 2))
cases(
    "nn.conv2d_transpose",
    call(IMAGES, BACKWARD, [2, 16, 12, 4], 2, "VALID"),
    refused(IMAGES, BACKWARD, [2, 9, 9, 4], 2),
)
cases("nn.conv1d_transpose", call(T, normal(3, 2, 4), [2, 6, 2], 2))
cases("nn.conv3d_transpose", call(CUBES, normal(2, 2, 2, 3, 2), [1, 8, 8, 6, 3], 2))
cases("avg_pool avg_pool2d max_pool max_pool2d", call(IMAGES, 2, 2, "VALID"), under="nn.")
cases("nn.avg_pool2d nn.max_pool2d", call(IMAGES, ksize=[1, 3, 2, 1], strides=(2, 1), padding="SAME"))
cases("nn.max_pool2d", call(np.round(IMAGES), 2, 2, "SAME"))
cases("nn.avg_pool1d nn.max_pool1d", call(T, 2, 1, "SAME"))
cases("nn.avg_pool3d nn.max_pool3d", call(CUBES, 2, 2, "SAME"))
cases(
    "nn.max_pool_with_argmax",
    call(IMAGES, 2, 2, "SAME"),
    call(IMAGES, 3, 2, "VALID", include_batch_in_index=True),
)
cases("nn.pool", call(IMAGES, [2, 2], "MAX"), call(IMAGES, [3, 3], "AVG", [2, 2], "SAME"))
cases("nn.depth_to_space nn.space_to_depth", call(normal(2, 4, 2, 8), 2))

# Images
cases("image.extract_patches", call(IMAGES, [1, 2, 3, 1], [1, 2, 3, 1], [1, 1, 1, 1], "VALID"))
cases(
    "image.extract_patches",
    call(IMAGES, sizes=[1, 3, 2, 1], strides=[1, 2, 1, 1], rates=[1, 1, 2, 1], padding="SAME"),
)
for method in ("bilinear", "nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"):
    cases(
        "image.resize", call(IMAGES, (10, 4), method), call(PHOTOS[0], [3, 6], method=method, antialias=True)
    )
cases("image.resize", call(IMAGES, (20, 9), preserve_aspect_ratio=True), refused(M, (2, 2)))
cases("image.central_crop", call(IMAGES, 0.5), call(PHOTOS[0], 1.0), refused(IMAGES, 0))
BOXES = f32([0.1, 0.2, 0.8, 0.9], [-0.2, 0.9, 1.1, 0.1])
cases("image.crop_and_resize", call(IMAGES, BOXES, i32(1, 0), (4, 3)))
cases("image.crop_and_resize", call(PHOTOS, BOXES.tolist(), [1, 1], [5, 1], "nearest", extrapolation_value=2))
cases("image.crop_to_bounding_box", call(IMAGES, 1, 2, 3, 4), call(PHOTOS[0], scalar(2, "int32"), 0, 3, 4))
cases("image.pad_to_bounding_box", call(IMAGES, 1, 2, 9, 8), call(PHOTOS[0], scalar(2, "int32"), 0, 9, 9))
cases("image.crop_to_bounding_box image.pad_to_bounding_box", refused(IMAGES, 2, 2, 7, 6))
cases("image.resize_with_crop_or_pad image.resize_with_pad", call(IMAGES, 4, 9), call(PHOTOS[0], 10, 3))
cases("image.rot90", call(IMAGES), call(PHOTOS[0], k=-1), call(IMAGES[:, :6], scalar(2, "int32")))
cases(
    "flip_left_right flip_up_down transpose per_image_standardization rgb_to_grayscale",
    call(IMAGES),
    call(PHOTOS[0]),
    under="image.",
)
cases("adjust_brightness adjust_contrast adjust_gamma", call(IMAGES, 0.3), call(PHOTOS, 0.7), under="image.")
cases("image.adjust_hue image.adjust_saturation", call(IMAGES, 0.3), call(IMAGES * 255, 0.9))
cases("image.convert_image_dtype", call(PHOTOS, tf.float32), call(IMAGES, tf.uint8), call(IMAGES, "float16"))
cases(
    "image.convert_image_dtype",
    call(M, tf.uint8, saturate=True),
    call(PHOTOS, tf.int16),
    call(PHOTOS, tf.int8),
)
cases("image.grayscale_to_rgb", call(IMAGES[..., :1]), refused(IMAGES))
cases("hsv_to_rgb rgb_to_hsv rgb_to_yiq rgb_to_yuv yiq_to_rgb yuv_to_rgb", call(IMAGES), under="image.")
cases("image_gradients sobel_edges total_variation", call(IMAGES), under="image.")
cases("image.psnr", call(IMAGES, IMAGES[::-1], 1.0), call(PHOTOS[0], PHOTOS[1], max_val=255))
LARGE = unit(2, 13, 12, 2)
cases("image.ssim", call(LARGE, LARGE**2, 1.0), call(PHOTOS[0], PHOTOS[1], 255, filter_size=4))
cases("image.ssim", call(LARGE, LARGE**2, 1.0, 3, return_index_map=True), refused(IMAGES, IMAGES, 1.0))
cases("image.ssim_multiscale", call(LARGE, LARGE**2, 1.0, (0.3, 0.3, 0.4), filter_size=3))

# Stateless draws
cases(
    "random.stateless_normal random.stateless_uniform",
    call([3, 3], i32(1, -2)),
    call([4], [7, 2**40], V, 3.0),
)
cases(
    "random.stateless_uniform",
    call([9], i32(1, 2), -3, 50, tf.int32),
    call([2], [0, 0], None, None, tf.int32),
)
cases("random.stateless_normal", refused([2], 1))

# Signals
cases("fft ifft fft2d ifft2d fftshift ifftshift irfft irfft2d", call(COMPLEX), under="signal.")
cases("signal.fft", refused(INTS))
cases("signal.fftshift signal.ifftshift", call(T, axes=1))
cases("signal.rfft", call(T), call(M, [7]), call(M.tolist(), fft_length=[3]))
cases("signal.irfft", call(COMPLEX, [7]))
cases("signal.rfft2d", call(T), call(T.tolist(), [4, 3]))
cases("signal.frame", call(KINKS, 4, 3), call(T, 2, 2, pad_end=True, pad_value=9, axis=1))
cases("signal.overlap_and_add", call(T, 2))
cases("signal.stft", call(normal(2, 20), 6, 3), call(KINKS, 4, 3, 4, window_fn=None, pad_end=True))
cases("signal.inverse_stft", call(COMPLEX, 6, 2, 6), call(COMPLEX[:, :3], 3, 1))

# Checks, Python functions and results of any length
cases("Assert", eager(scalar(True, bool), [V]), refused(scalar(False, bool), ["no", V]))
cases("assert_equal debugging.assert_near", eager(M, M), call(3.0, 3.0), refused(M, M2))
cases("assert_greater debugging.assert_greater_equal", eager(U, 0.0), refused(M, 0.0))
cases("assert_less debugging.assert_less_equal", eager(U, 1.0), refused(M, 0.0))
cases("debugging.assert_positive debugging.assert_non_negative", eager(U), refused(M))
cases("assert_rank", call(M, 2), refused(M, 1))
cases("debugging.assert_shapes", call([(M, ("N", 4)), (U, ("N", None))]), refused([(M, ("N", "N"))]))
cases("debugging.assert_all_finite debugging.check_numerics", eager(M, "m"), refused(WILD, "m"))
cases("print", eager("a", V))
cases("summary.scalar", eager("a", f32(2).reshape(()), 0))
cases("summary.histogram summary.write", eager("a", V, 0))
cases("summary.image", eager("a", np.ones((1, 2, 2, 3), "float32"), 0))
cases("numpy_function", eager(np.sort, [V], tf.float32))
cases("py_function", eager(lambda x: (x * x, x), [V], [tf.float32] * 2), eager(np.sort, [LABELS], tf.int32))
cases("get_static_value", eager(LABELS))
CORNERS = f32([0, 0, 1, 1], [0, 0.1, 1, 1], [2, 2, 3, 3])
cases("image.non_max_suppression", eager(CORNERS, U[:, 0], 5))
cases("image.combined_non_max_suppression", eager(CORNERS[None, :, None], U[None], 2, 4))


def of_numpy(names, *calls):
    cases(names, *calls, under="experimental.numpy.")


of_numpy("array asarray zeros_like ones_like", call(M), call([1.5]), call([1, 2]), call(INTS, float))
of_numpy("zeros ones", call((2, 3)), call(2, dtype=np.int32))
of_numpy("arange", call(4), call(1, 2, 0.25), call(3, dtype=np.float32))
of_numpy("abs absolute negative square", call(KINKS), call(INTS))
of_numpy("arctan ceil cos exp expm1 floor isfinite isnan log log10 log1p log2 sin sqrt tan tanh", call(U))
of_numpy("sqrt", call(abs(INTS)))
PROMOTED = call(M, V), call(TIES, 2), call(INTS, 0.5), call(INTS, V), call(0.5, V)
of_numpy("add subtract multiply divide true_divide maximum minimum", *PROMOTED, call(INTS, DIVISORS))
of_numpy("equal not_equal greater greater_equal less less_equal", *PROMOTED[1:3])
of_numpy("power", call(U, V), call(INTS, 2))
of_numpy("matmul dot", call(T, M.T), call(M, V), call(V, V))
of_numpy("outer", call(V, M))
of_numpy("tensordot", call(T, M))
of_numpy("einsum", call("ij,kj", M, M2))
of_numpy("sum prod mean max min std var", call(T), call(T, axis=(0, -1), keepdims=True), call(INTS, 1))
of_numpy("var", call(M, 1, ddof=1))
of_numpy("all any", call(MASK, 0), call(INTS))
of_numpy("argmax argmin cumsum", call(TIES), call(TIES, axis=-1))
of_numpy("clip", call(KINKS, -1, 1), call(KINKS, None, 0), call(INTS, 0, None))
of_numpy("where", call(MASK, M, 0), call(INTS, 1, 0.5), eager(MASK))
of_numpy("concatenate stack", call([M, M2]), call((M, INTS), axis=1))
of_numpy("broadcast_to reshape tile", call(M, (1, 3, 4)))
of_numpy("expand_dims flip squeeze", call(T[:1], 0))
of_numpy("transpose", call(T), call(T, (1, 0, 2)))
of_numpy("moveaxis swapaxes", call(T, 0, -1))


def of_keras(names, *calls):
    cases(names, *calls, under="keras.backend.")


of_keras(
    "abs cos elu exp hard_sigmoid relu round sigmoid sign sin softplus softsign square tanh", call(KINKS)
)
of_keras("log sqrt", call(U))
of_keras("sqrt", call(f32(-1, 4)))
of_keras("elu", call(KINKS, 0.5))
of_keras(
    "relu", call(KINKS, alpha=0.1), call(KINKS, 0.1, max_value=2.5, threshold=0.5), call(KINKS, max_value=6)
)
of_keras(
    "batch_flatten flatten ones_like zeros_like shape softmax stop_gradient transpose expand_dims", call(T)
)
of_keras("argmax argmin cumprod cumsum l2_normalize", call(M), call(M, axis=0))
of_keras("all any max mean min prod std sum var", call(TIES + U), call(T, axis=[0, 2], keepdims=True))
of_keras("mean", call(MASK, -1))
of_keras("equal not_equal greater greater_equal less less_equal maximum minimum pow", call(TIES, 2))
of_keras("arange", call(4), call(1, 7, 2, "float32"))
of_keras("constant", call(2, shape=(2,)))
of_keras("cast", call(MASK, "float32"))
of_keras("cast_to_floatx", call(INTS))
of_keras("clip", call(KINKS, 0, 1), call(KINKS, 1e-7, None))
of_keras("concatenate stack", call([M, M2]), call([M, M2], axis=1))
of_keras("dot", call(M, M2.T), call(T, M2.T))
of_keras("batch_dot", call(M, M2, axes=1), call(T, T, axes=[2, 2]), call(IMAGES, SQUARE))
of_keras("gather", call(M, i32(2, 0)))
of_keras("one_hot", call(LABELS, 4))
of_keras("in_top_k", call(M, LABELS, 2))
of_keras("permute_dimensions", call(T, (1, 2, 0)))
of_keras("repeat", call(M, 2))
of_keras("repeat_elements", call(T, 2, 1))
of_keras("reshape tile", call(M, (2, 6)))
of_keras("reverse squeeze", call(T[:1], 0))
of_keras("switch", call(MASK, M, M2), call(scalar(False, bool), M, M2))
of_keras("map_fn", call(lambda x: x * x, M))
of_keras("batch_normalization", call(M, V, U[0], M[0], M[1]))
of_keras("bias_add", call(T, V), call(T, M))
of_keras("binary_crossentropy binary_focal_crossentropy", call(U[::-1], U), call(U, M, from_logits=True))
of_keras(
    "categorical_crossentropy categorical_focal_crossentropy", call(U[::-1], U), call(U, M, from_logits=True)
)
of_keras("sparse_categorical_crossentropy", call(LABELS, U), eager(LABELS, M, True, ignore_class=0))
of_keras("ctc_batch_cost", call(SPELLED, unit(2, 5, 4), i32([5], [4]), i32([2], [1])))
of_keras("conv1d", call(T, normal(2, 4, 2), padding="causal"))
of_keras(
    "conv2d depthwise_conv2d",
    call(IMAGES, KERNEL, (2, 2), "same"),
    call(IMAGES, KERNEL, dilation_rate=(2, 2)),
)
of_keras("conv3d", call(CUBES, normal(2, 2, 2, 2, 3)))
of_keras("pool2d", call(IMAGES, (2, 2), (2, 2)), call(IMAGES, (3, 3), padding="same", pool_mode="avg"))
of_keras("pool3d", call(CUBES, (2, 2, 2)))
of_keras(
    "resize_images", call(IMAGES, 2, 2, "channels_last"), call(FIRST, 1, 2, "channels_first", "bilinear")
)
of_keras("spatial_2d_padding", call(IMAGES))
of_keras("temporal_padding", call(T, (2, 0)))
cases("compat.v1.gather", call(M, i32(1, 0), axis=1))
cases("compat.v1.pad", call(M, [[1, 0], [0, 1]], constant_values=2))
cases("compat.v1.nn.avg_pool compat.v1.nn.max_pool", call(IMAGES, [1, 2, 2, 1], [1, 2, 2, 1], "SAME"))
cases("compat.v1.math.in_top_k", call(M, LABELS, 2))
cases("compat.v1.nn.convolution", call(IMAGES, KERNEL, "SAME", [2, 1]))
cases("compat.v1.nn.depthwise_conv2d", call(IMAGES, KERNEL, [1, 1, 1, 1], "SAME", rate=[2, 2]))

# These draw, so their results are compared as distributions.
DRAWS = defaultdict(list)


def draws(names, *calls):
    for name in names.split():
        DRAWS[name] += calls


MANY, SWATCH = 4000, IMAGES[0, :2, :2]
draws("random.normal random.truncated_normal", call([MANY]), call((MANY, 2), f32(1, 9), stddev=3, seed=1))
draws("random.uniform", call([MANY]), call([MANY, 2], -1, f32(0, 5)), call([MANY], 2, 5, tf.int64))
draws("random.uniform", refused([2], dtype=tf.int32), call(shape=[MANY], maxval=3, dtype="float64"))
draws("random.gamma", call([MANY], [0.5, 3.0]), call([MANY], 2.0, beta=4.0))
draws("random.categorical", call(M[:1], MANY), call(M[1:2], MANY, dtype=tf.int32))
draws("random.shuffle", call(LABELS))
draws("nn.dropout", call(np.ones((MANY, 2), "float32"), 0.3), call(U, rate=0.5, noise_shape=[1, None]))
draws("nn.dropout", refused(U, 1.0))
draws("image.random_crop", call(M, [2, 2]), refused(M, [4, 2]))
draws("image.random_flip_left_right image.random_flip_up_down", call(SWATCH), call(IMAGES[:, :2, :2]))
draws("image.random_brightness image.random_hue", call(SWATCH, 0.2))
draws("image.random_contrast image.random_saturation", call(SWATCH, 0.5, 1.5))
draws("keras.backend.random_normal keras.backend.truncated_normal", call((MANY,), 1.0, stddev=2.0))
draws("keras.backend.random_uniform", call((MANY,), -1, 1))
draws("keras.backend.random_bernoulli", call((MANY,), p=0.2))
draws("keras.backend.dropout", call(np.ones(MANY, "float32"), 0.25))
