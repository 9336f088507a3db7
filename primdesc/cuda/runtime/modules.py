"""Loading a cubin as a CuPy RawKernel, and unloading it."""

import tempfile
from pathlib import Path
from typing import Any

import cupy
from cupy.cuda import driver


def load(cubin: bytes, entry: str, shared_bytes: int) -> Any:
    """Return the kernel's function, allowed `shared_bytes` of shared memory in all, on the current GPU."""
    try:
        with tempfile.TemporaryDirectory() as folder:  # a RawModule takes a cubin only as a file
            path = Path(folder, f"{entry}.cubin")
            path.write_bytes(cubin)
            function = cupy.RawModule(path=str(path)).get_function(entry).kernel  # or each call would look it up
    except OSError:  # the disk is full or read-only; the undocumented class beneath RawModule needs none
        module = cupy.cuda.Module()
        module.load(cubin)
        function = module.get_function(entry)
    static_bytes = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function.ptr)
    limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    driver.funcSetAttribute(function.ptr, limit, shared_bytes - static_bytes)
    return function


def unload(function: Any) -> None:
    """Empty a function's module, which CuPy remembers for good. No queued work or graph may still refer to it."""
    handle, function.module.ptr = function.module.ptr, 0
    driver.moduleUnload(handle)
