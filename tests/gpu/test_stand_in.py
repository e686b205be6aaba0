"""The stand-in really refuses what NVIDIA's driver refuses."""

import pytest
import stand_in
from processes import run_python

SETUP = """
from ctypes import *
cu = CDLL("libcuda.so.1")
def made(function, *arguments):
    handle = c_void_p()
    assert function(byref(handle), *arguments) == 0
    return handle
cu.cuInit(0)
first, second = (made(cu.cuDevicePrimaryCtxRetain, card) for card in (0, 1))
cu.cuCtxPushCurrent_v2(second)
foreign = made(cu.cuMemAlloc_v2, 64)
cu.cuCtxPushCurrent_v2(first)
stream, memory = made(cu.cuStreamCreate, 1), made(cu.cuMemAlloc_v2, 64)
source = b'''stand-in sm_90
#define KERNEL extern "C" void __launch_bounds__(256)
KERNEL fill(unsigned char* out) { *out = 7; }
KERNEL diverge(unsigned char* out) { if (threadIdx.x > 0) __syncthreads(); }
'''
module = made(cu.cuModuleLoadData, source)
def launch(pointer=memory, threads=256, blocks=1, name=b"fill"):
    kernel = made(cu.cuModuleGetFunction, module, name)
    arguments = byref(c_void_p(addressof(pointer)))
    return cu.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, None)
wait = lambda: cu.cuStreamSynchronize(stream)
host = c_ubyte(0)
download = lambda size: cu.cuMemcpyDtoHAsync_v2(byref(host), memory, size, stream)
"""

# What is done, and the result that it must leave.
CASES = {
    "work is deferred": (
        "launch(); download(1); result = host.value, wait(), host.value",
        "(0, 0, 7)",
    ),
    "no context": ("cu.cuCtxPopCurrent_v2(None); cu.cuCtxPopCurrent_v2(None); result = launch()", "201"),
    "wrong context": ("cu.cuCtxPopCurrent_v2(None); result = launch()", "400"),
    "launch limits": ("result = launch(threads=257), launch(blocks=0)", "(1, 1)"),
    "another device's pointer": ("result = launch(foreign)", "1"),
    "use after free is sticky": ("launch(); cu.cuMemFree_v2(memory); result = wait(), wait()", "(700, 700)"),
    "copy past the end": ("result = download(65)", "1"),
    "wait in capture": ("cu.cuStreamBeginCapture_v2(stream, 1); result = wait(), launch()", "(900, 901)"),
    "another thread waits for the context in capture": (
        "from concurrent.futures import ThreadPoolExecutor; cu.cuStreamBeginCapture_v2(stream, 1)\n"
        "wait_for_all = lambda: cu.cuCtxPushCurrent_v2(first) or cu.cuCtxSynchronize()\n"
        "result = ThreadPoolExecutor().submit(wait_for_all).result(), launch()",
        "(900, 901)",
    ),
    "allocation in capture": (
        "cu.cuStreamBeginCapture_v2(stream, 1); result = cu.cuMemAlloc_v2(byref(foreign), 8)",
        "900",
    ),
    "divergent barrier": ("launch(name=b'diverge'); result = wait()", "719"),
    "wrong architecture": (
        "result = cu.cuModuleLoadData(byref(module), source.replace(b'sm_90', b'sm_75'))",
        "209",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    action, expected = CASES[name]
    assert (
        run_python(
            f"{SETUP}{action}\nprint(result)", LD_LIBRARY_PATH=str(stand_in.BUILD / "cuda")
        ).stdout.strip()
        == expected
    )
