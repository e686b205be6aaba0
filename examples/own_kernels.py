"""An activation and a weight update of one's own, in CUDA, OpenCL and C, inside the compiled step.

KERAS_BACKEND=stoker python examples/own_kernels.py    (needs a C compiler, as `cc`)
"""

import ctypes
import subprocess
import tempfile

import keras
import numpy as np

import stoker as sk


def elementwise(name, inputs, formula, **options):
    """The same statement in all three languages. Kernels need not be alike, or elementwise."""

    def parameters(space, integer):
        return ", ".join(
            [*(f"{space}const float* {x}" for x in inputs), f"{space}float* out", f"{integer} n"]
        )

    cuda = f"""__global__ void {name}({parameters("", "long long")}) {{
        const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
        if (i < n) out[i] = {formula};
    }}"""
    opencl = f"""__kernel void {name}({parameters("__global ", "long")}) {{
        const long i = get_global_id(0);
        if (i < n) out[i] = {formula};
    }}"""
    c = f"""void {name}({parameters("", "long long")}) {{
        for (long long i = 0; i < n; ++i) out[i] = {formula};
    }}"""
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", f"{folder}/{name}.so"]
        subprocess.run(command, input=c, text=True, check=True)
        cpu = ctypes.CDLL(f"{folder}/{name}.so")[name]
    return sk.kernel(name, cuda=cuda, opencl=opencl, cpu=cpu, **options)


slope = elementwise("squared_relu_slope", ["x", "g"], "x[i] > 0 ? 2 * x[i] * g[i] : 0")
squared_relu = elementwise(
    "squared_relu", ["x"], "x[i] > 0 ? x[i] * x[i] : 0", gradient=lambda x, y, g: slope(x, g)
)
sign_step = elementwise("sign_step", ["w", "g", "rate"], "w[i] - rate[0] * ((g[i] > 0) - (g[i] < 0))")


class SignDescent(keras.optimizers.Optimizer):
    def update_step(self, gradient, variable, learning_rate):
        self.assign(variable, sign_step(variable, gradient, learning_rate))


def main():
    x = np.random.default_rng(0).normal(size=(4096, 4)).astype("float32")
    model = keras.Sequential([keras.layers.Dense(16, squared_relu), keras.layers.Dense(1)])
    model.compile(SignDescent(0.002), "mse")
    model.fit(x, x[:, 0] * x[:, 1], epochs=10, verbose=2)
    print(sk.inspect(model))


if __name__ == "__main__":
    main()
