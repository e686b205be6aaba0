"""NVIDIA's own compiler, from its wheel."""

import ctypes
import sysconfig
from pathlib import Path


def compile_with_real_nvrtc(source, options):
    """Returns the log and the PTX."""
    nvrtc = ctypes.CDLL(Path(sysconfig.get_path("platlib"), "nvidia/cu13/lib/libnvrtc.so.13"))
    program = ctypes.c_void_p()

    def fetch(name):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value + 1)
        getattr(nvrtc, f"nvrtcGet{name}")(program, text)
        return text.value.decode()

    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options))
    )
    log, ptx = fetch("ProgramLog"), fetch("PTX")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, log
    return log, ptx
