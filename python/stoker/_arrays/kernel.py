"""sk.kernel."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

from stoker import _core
from stoker._arrays import host
from stoker._core import Array, ops

# Compiled programs hold only a function's address, and may outlive its kernel.
_functions_in_use: list[object] = []


def _address_of(function: Any) -> int:
    if function is None or isinstance(function, int):
        return function or 0
    _functions_in_use.append(function)
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return ctypes.cast(function, ctypes.c_void_p).value or 0
    if isinstance(address := getattr(function, "address", None), int):  # Numba's cfunc
        return address
    raise TypeError(f"kernel: cpu must be a ctypes function, a Numba cfunc or an address, not {function!r}.")


def kernel(
    name: str,
    *,
    cuda: str | None = None,
    opencl: str | None = None,
    cpu: Any = None,
    outputs: Callable[..., Any] | None = None,
    threads: Callable[..., int] | None = None,
    arguments: Callable[..., Sequence[int]] | None = None,
    gradient: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Makes an operation from a kernel of your own, for use in a layer, an optimizer or `sk.compile`.

    The kernel takes a pointer to each input, then a pointer to each output, and then `arguments` as 64-bit
    integers. Give it in a form for each kind of device that you use.

    Args:
        name: The name of the kernel's function in the source.
        cuda: CUDA source, which can include no header.
        opencl: OpenCL C source.
        cpu: A `ctypes` function, a Numba `cfunc` or an address. It is called once, on one thread.
        outputs: A function from the inputs to `(shape, dtype)`, or to a list of those. By default there is
            one output, like the first input.
        threads: A function from the inputs to the number of threads that a GPU starts, in blocks of 256. By
            default that is the first output's size.
        arguments: A function from the inputs to a list of integers. By default there is one, the first
            output's size.
        gradient: A function of the inputs, the outputs and the outputs' gradients. It returns a gradient or
            `None` for each input. Without it, asking for a gradient is an error.

    Returns:
        A function from arrays to the output, or to a list if `outputs` gives a list.

    Example:
        >>> import ctypes
        >>> floats = ctypes.POINTER(ctypes.c_float)
        >>> @ctypes.CFUNCTYPE(None, floats, floats, ctypes.c_int64)
        ... def on_cpu(x, y, n):  # in practice, a function from a C library or Numba
        ...     for i in range(n):
        ...         y[i] = 2 * x[i]
        >>> double = sk.kernel("twice", cpu=on_cpu)
        >>> double(sk.array([1.0, 2.0]))
        Array([2., 4.], dtype=float32)
    """
    if not (name.isidentifier() and name.isascii()):
        raise ValueError(f"kernel: the name must be that of the kernel's function, but is {name!r}.")
    if cuda is None and opencl is None and cpu is None:
        raise ValueError("kernel: give cuda=, opencl= or cpu=.")
    address = _address_of(cpu)

    def operation(*given: Any) -> Any:
        inputs = [Array(x) for x in given]
        if not inputs and outputs is None:
            raise TypeError(f"The kernel {name!r} was given no input, so it needs outputs=.")
        wanted = (inputs[0].shape, inputs[0].dtype) if outputs is None else outputs(*inputs)
        specs = [_core.Spec(*spec) for spec in (wanted if isinstance(wanted, list) else [wanted])]
        size = math.prod(specs[0].shape)
        count = size if threads is None else threads(*inputs)
        numbers = [size] if arguments is None else list(arguments(*inputs))
        raw = results = _core.launch(name, cuda or "", opencl or "", address, inputs, specs, count, numbers)
        if gradient is not None:
            sources = [x for x in inputs if "float" in x.dtype.name]
            results = host.with_gradient(
                raw, sources, lambda *g: _of_floats(name, inputs, gradient(*inputs, *raw, *g))
            )
        return results if isinstance(wanted, list) else results[0]

    operation.__name__ = name
    return operation


def _of_floats(name: str, inputs: list[Array], found: Any) -> list[Array]:
    gradients = list(found) if isinstance(found, tuple | list) else [found]
    if len(gradients) != len(inputs):
        raise ValueError(
            f"The gradient of {name!r} gave {len(gradients)} results for {len(inputs)} inputs. "
            "Give one each, or None."
        )
    return [
        ops.zeros(x.shape, x.dtype) if g is None else Array(g, x.dtype)
        for x, g in zip(inputs, gradients, strict=True)
        if "float" in x.dtype.name
    ]
