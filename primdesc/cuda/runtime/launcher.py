"""Launching RawKernels, each while the kernel before it ends.

That hides part of the time between two kernels. It takes a launch attribute, which CuPy cannot pass, so the RawKernel's
function goes to the driver. Kernels do their share in `await_earlier_kernels`: see kernels/ptx/launch.cuh.
"""

import ctypes
import functools
from typing import Any

from cuda.bindings import driver

from primdesc.cuda.jit.machine_code import accesses_before_the_wait
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import KernelLaunch
from primdesc.cuda.runtime.contexts import LEGACY_STREAM, checked

_FIRST_DRIVER_THAT_CAPTURES_OVERLAP = 12030


def can_overlap(device: DeviceInfo, driver_version: int, cubin: bytes, entry: str) -> bool:
    """Tell whether a kernel may start early, in a graph too. Its machine code must not touch memory too soon."""
    has_support = device.sm >= 90 and driver_version >= _FIRST_DRIVER_THAT_CAPTURES_OVERLAP
    return has_support and not accesses_before_the_wait(cubin, entry)


class Call:
    """One launch of CuPy's `function`, on any stream of the current GPU."""

    __slots__ = ("_function", "_handle", "_shape")

    def __init__(self, function: Any, launch: KernelLaunch, overlaps: bool) -> None:
        self._function, self._handle = function, driver.CUfunction(function.ptr)
        self._shape = launch.blocks, launch.threads, launch.shared_bytes, overlaps

    def launch(self, stream: int, params: bytes) -> None:
        """Launch the kernel on the stream with this handle. The driver copies `params`."""
        pointer, configuration = ctypes.c_char_p(params), _configuration(stream, self._shape)
        result = driver.cuLaunchKernelEx(configuration, self._handle, ctypes.addressof(pointer), 0)
        if result[0]:
            checked(result, "launch a kernel")


@functools.lru_cache(maxsize=4096)
def _configuration(stream: int, shape: tuple[int, int, int, bool]) -> Any:
    blocks, threads, shared_bytes, overlaps = shape
    early = driver.CUlaunchAttribute()
    early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early.value.programmaticStreamSerializationAllowed = 1
    made = driver.CUlaunchConfig()
    made.gridDimX, made.gridDimY, made.gridDimZ = max(blocks, 1), 1, 1
    made.blockDimX, made.blockDimY, made.blockDimZ = threads, 1, 1
    made.sharedMemBytes, made.hStream = shared_bytes, stream or LEGACY_STREAM
    made.attrs, made.numAttrs = [early], int(overlaps)
    return made
