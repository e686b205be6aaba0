"""Seeded random ops on random shapes, strides and dtypes, against NumPy."""

import numpy as np

import stoker as sk

FLOATS, INTEGERS = ["float32", "float64", "float16"], ["int8", "uint8", "int16", "int32", "uint32", "int64"]
EXTENTS = [0, 1, 1, 2, 3, 3, 5, 8, 17, 33]
UNARY = ["negative", "abs", "square", "sign"]
UNARY_ON_FLOATS = ["exp", "log", "sqrt", "tanh", "floor", "ceil", "isnan", "isinf", "isfinite"]
BINARY = ["add", "subtract", "multiply", "maximum", "minimum", "equal", "less", "greater_equal"]
REDUCTIONS = ["sum", "max", "min", "any", "all"]
ALONG_AN_AXIS = ["argmax", "argmin", "sort", "cumsum", "flip"]
OTHERS = ["matmul", "where", "take", "concatenate", "roll"]


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype = self.choice(FLOATS + INTEGERS + ["float32"] * 3)
        self.shape = tuple(self.choice(EXTENTS) for _ in range(self.random.integers(1, 4)))
        self.axis = int(self.random.integers(-len(self.shape), len(self.shape)))

    def choice(self, options):
        return options[self.random.integers(len(options))]

    def operand(self, shape):
        """An array, and what makes a view of that shape from it. Small numbers keep every sum exact."""
        order = tuple(self.random.permutation(len(shape)).tolist())
        steps = [self.choice([1, 1, 2, -1, -2]) for _ in shape]
        stored = [shape[order.index(axis)] * abs(step) for axis, step in enumerate(steps)]
        values = self.random.integers(0 if self.dtype[0] == "u" else -2, 3, stored).astype(self.dtype)
        if self.dtype in FLOATS and values.size and self.random.random() < 0.4:
            values.flat[self.random.integers(values.size, size=3)] = [np.nan, np.inf, -np.inf]
        index = tuple(slice(None, None, step) for step in steps)
        return values, lambda m, x: m.transpose(x[index], order)

    def operation(self):
        """Its name, a function of a module and the operands, and their shapes."""
        shape, axis, is_float = self.shape, self.axis, self.dtype in FLOATS
        broadcast = tuple(self.choice([n, n, 1]) for n in shape)[self.choice([0, 0, 1]) :]
        on_floats = [*UNARY_ON_FLOATS, "divide", "mean"] if is_float else []
        name = self.choice(UNARY + BINARY + REDUCTIONS + ALONG_AN_AXIS + 2 * OTHERS + on_floats)
        if name in UNARY + UNARY_ON_FLOATS:
            return name, lambda m, x: getattr(m, name)(x), [shape]
        if name in [*BINARY, "divide"]:
            return name, lambda m, x, y: getattr(m, name)(x, y), [shape, broadcast]
        if name in [*REDUCTIONS, "mean"]:
            axes, keeps = self.choice([None, axis, axis]), self.choice([False, True])
            return name, lambda m, x: getattr(m, name)(x, axis=axes, keepdims=keeps), [shape]
        if name in ALONG_AN_AXIS:
            return name, lambda m, x: getattr(m, name)(x, axis=axis), [shape]
        rows = self.random.integers(-shape[axis], max(shape[axis], 1), 4 if shape[axis] else 0)
        return name, *{
            "matmul": (lambda m, x, y: m.matmul(x, y), [shape, (shape[-1], self.choice(EXTENTS))]),
            "where": (lambda m, x, y: m.where(x > 0, x, y), [shape, broadcast]),
            "take": (lambda m, x: m.take(x, rows, axis=axis), [shape]),
            "concatenate": (lambda m, x, y: m.concatenate([x, y, x], axis=axis), [shape, shape]),
            "roll": (lambda m, x: m.roll(x, 7, axis=axis), [shape]),
        }[name]


def check_seed(seed, modes=(lambda f: f, sk.compile)):
    draw = Draw(seed)
    name, function, shapes = draw.operation()
    arrays, views = zip(*map(draw.operand, shapes), strict=True)
    case = f"seed {seed}: {name} of {draw.dtype} {shapes}, axis {draw.axis}"

    def compute(module, *operands):
        return function(module, *(view(module, x) for view, x in zip(views, operands, strict=True)))

    try:
        with np.errstate(all="ignore"):
            expected = np.asarray(compute(np, *arrays))
    except ValueError:  # a maximum of nothing, or the like
        expected = None
    for mode in modes:
        try:
            found = mode(lambda *xs: compute(sk, *xs))(*(sk.array(x, x.dtype) for x in arrays)).numpy()
        except ValueError as error:
            if expected is None:
                continue
            raise AssertionError(case) from error
        assert expected is not None, f"{case}: NumPy refuses it"
        assert found.shape == expected.shape, case
        tolerance = {"float16": 1e-3, "float32": 1e-6}.get(draw.dtype, 1e-12)
        np.testing.assert_allclose(found, expected, rtol=tolerance, err_msg=case)
