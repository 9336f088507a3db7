"""Finding the usable GPUs, or the reason why there is none. Nothing starts CUDA until it is asked."""

import ctypes
import functools
import importlib
import os
import sys
from typing import Any

from primdesc import forks
from primdesc.backend import Backend
from primdesc.errors import DeviceError, check

_is_forked = False  # whether this process was forked after CUDA had started
_backends: dict[int, Backend] = {}


def count() -> int:
    """The number of GPUs, or 0 where they are not usable."""
    try:
        check_process()
        return _survey()[0]
    except DeviceError:
        return 0


def backend(index: int) -> Backend:
    """The one backend of a GPU. Raises `DeviceError` with the reason, and what to install, if none is usable."""
    check_process()
    if index not in _backends:
        found, reason = _survey()
        if not found:
            raise DeviceError(f"the GPU is not usable: {reason}")
        check(index < found, f"index is {index}; expected less than {found}, the number of GPUs")
        from primdesc.cuda.backend import CudaBackend

        _backends.setdefault(index, CudaBackend(index))
    return _backends[index]


def check_process() -> None:
    """CUDA does not survive a fork, and its errors there do not say so."""
    if _is_forked:
        raise DeviceError(
            "the GPU cannot be used in a process that was forked after CUDA had started; "
            "use the 'spawn' start method, as in multiprocessing.get_context('spawn')"
        )


def import_cupy() -> Any:
    """CuPy's import fails if it cannot make a folder for its own kernels. If so, it is told to keep them in memory."""
    try:
        os.makedirs(os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache")), exist_ok=True)
    except OSError:
        os.environ.update(CUPY_CACHE_DIR=os.path.dirname(__file__), CUPY_CACHE_IN_MEMORY="1")  # it need only exist
    return importlib.import_module("cupy")


def _note_fork() -> None:
    global _is_forked
    _is_forked = True


@functools.cache
def _survey() -> tuple[int, str]:
    """The number of usable GPUs, and if that is 0, why."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0, "no NVIDIA driver was found; install one, then primdesc's extra cuda12 or cuda13, whichever fits it"
    version, devices = ctypes.c_int(), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    major = version.value // 1000
    if version.value < 12010:  # which lifted the 4 KB limit on a kernel's parameters
        return 0, f"the NVIDIA driver supports CUDA {major}.{version.value % 1000 // 10}; install one for 12.1 or later"
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(devices)) or not devices.value:
        return 0, (
            f"the NVIDIA driver shows no device (status {status:d}); check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            "and in a child process use the 'spawn' start method"
        )
    forks.in_child(_note_fork)
    try:
        importlib.import_module("primdesc.cuda.compiler").nvrtc_version()
        return int(import_cupy().cuda.runtime.getDeviceCount()), ""
    except Exception as failure:  # CuPy's import fails in many ways
        advice = f"install primdesc's extra cuda{min(major, 13)}, which brings CuPy, cuda-bindings and NVRTC"
        return 0, f"{type(failure).__name__}: {str(failure).strip().partition(chr(10))[0]}; {advice}"
