"""Finding the usable GPUs, or the reason why there is none. Nothing starts CUDA until it is asked."""

import ctypes
import functools
import importlib
import os
import sys
import warnings
from typing import Any, NamedTuple

from primdesc.base.errors import DeviceError, check
from primdesc.cuda.runtime import process
from primdesc.ir.backend import Backend

_ATTRIBUTE_MAJOR, _ATTRIBUTE_MINOR = 75, 76  # the driver's numbers for the parts of a compute capability
_FIRST_SM = 70  # the kernels take their parameters as `__grid_constant__`
_FIRST_SM_OF_CUDA_13 = 75

_backends: dict[int, Backend] = {}


class _Survey(NamedTuple):
    failure: str  # why no GPU is usable, whatever its kind
    obstacles: tuple[str, ...] = ()  # for each GPU, why it is not usable, or nothing


def count() -> int:
    """Return the number of GPUs up to the last that is usable. They keep CUDA's numbers, so others may not be."""
    obstacles = () if process.is_forked else _survey().obstacles
    return max((index + 1 for index, obstacle in enumerate(obstacles) if not obstacle), default=0)


def first_usable() -> int | None:
    """Return the GPU that `Engine()` means, and warn if a GPU and the CUDA extra do not fit each other."""
    if count():
        return _survey().obstacles.index("")
    if not process.is_forked and (obstacles := _survey().obstacles):
        warnings.warn(f"primdesc uses the CPU, as the GPU is not usable: {obstacles[0]}", RuntimeWarning, stacklevel=3)
    return None


def backend(index: int) -> Backend:
    """Return the one backend of a GPU. Raises `DeviceError` with the reason, and what to install, if none is usable."""
    process.check_process()
    if index not in _backends:
        check_started()
        obstacles = _survey().obstacles
        check(index < len(obstacles), f"index is {index}; expected less than {len(obstacles)}, the number of GPUs")
        if obstacles[index]:
            raise DeviceError(f"GPU {index} is not usable: {obstacles[index]}")
        from primdesc.cuda.runtime.backend import CudaBackend

        _backends.setdefault(index, CudaBackend(index))
    return _backends[index]


def check_started() -> None:
    """Start the driver, which creates no context, or raise `DeviceError` with the reason why that fails."""
    process.check_process()
    if failure := _survey().failure:
        raise DeviceError(f"the GPU is not usable: {failure}")


def import_cupy() -> Any:
    """Import CuPy. That fails if it cannot make a folder for its kernels, so then it keeps them in memory."""
    try:
        os.makedirs(os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache")), exist_ok=True)
    except OSError:
        os.environ.update(CUPY_CACHE_DIR=os.path.dirname(__file__), CUPY_CACHE_IN_MEMORY="1")  # it need only exist
    return importlib.import_module("cupy")


@functools.cache
def _survey() -> _Survey:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return _Survey(
            "no NVIDIA driver was found; install one, then primdesc's extra cuda12 or cuda13, whichever fits it"
        )
    version, devices = ctypes.c_int(), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    major = version.value // 1000
    if version.value < 12010:  # which lifted the 4 KB limit on a kernel's parameters
        return _Survey(
            f"the NVIDIA driver supports CUDA {major}.{version.value % 1000 // 10}; install one for 12.1 or later"
        )
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(devices)) or not devices.value:
        return _Survey(
            f"the NVIDIA driver shows no device (status {status:d}); check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            "and in a child process use the 'spawn' start method"
        )
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=process.note_fork)
    sms = [_compute_capability(driver, index) for index in range(devices.value)]
    if max(sms) < _FIRST_SM:
        return _Survey(_obstacle(max(sms), major))
    try:
        obstacles = tuple(_obstacle(sm, major) for sm in sms)
        import_cupy().cuda.runtime.getDeviceCount()  # which fails if CuPy's runtime is too new for the driver
    except Exception as failure:  # CuPy's import fails in many ways
        extra = _extra(min(sm for sm in sms if sm >= _FIRST_SM), major)
        advice = f"install primdesc's extra {extra}, which brings CuPy, cuda-bindings and NVRTC"
        return _Survey(f"{type(failure).__name__}: {str(failure).strip().partition(chr(10))[0]}; {advice}")
    return _Survey("", obstacles)


def _compute_capability(driver: Any, index: int) -> int:
    """Return the compute capability, such as 90. Asking creates no context."""
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _ATTRIBUTE_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _ATTRIBUTE_MINOR, device)
    return 10 * major.value + minor.value


def _obstacle(sm: int, driver_major: int) -> str:
    """Say why NVRTC cannot compile for a GPU and what to install, or nothing if it can."""
    if sm < _FIRST_SM:
        return f"it is sm_{sm}, and the kernels need sm_{_FIRST_SM} (Volta) or later"
    compiler = importlib.import_module("primdesc.cuda.jit.compiler")
    if compiler.target_for(f"sm_{sm}"):
        return ""
    return (
        f"it is sm_{sm}, for which NVRTC {compiler.nvrtc_version()} cannot compile; "
        f"install primdesc's extra {_extra(sm, driver_major)} in a new environment, where it brings its own NVRTC"
    )


def _extra(sm: int, driver_major: int) -> str:
    return "cuda13" if driver_major >= 13 and sm >= _FIRST_SM_OF_CUDA_13 else "cuda12"
