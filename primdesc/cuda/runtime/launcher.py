"""Launching RawKernels, each while the kernel before it ends.

That hides part of the time between two kernels. It takes a launch attribute, which CuPy cannot pass, so the RawKernel's
function goes to the driver. Kernels do their share in `await_earlier_kernels`: see kernels/ptx/launch.cuh.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from primdesc.cuda.plan.plan import KernelLaunch
from primdesc.cuda.runtime.captures import is_capturing
from primdesc.cuda.runtime.contexts import LEGACY_STREAM, checked, switch_to
from primdesc.cuda.runtime.current import translate
from primdesc.cuda.runtime.queue import CudaQueue
from primdesc.ir.backend import Buffer


class Call:
    """One launch of CuPy's `function`, on any stream of the current GPU."""

    __slots__ = ("_function", "_shape", "blocks", "handle", "overlaps", "shared_bytes", "threads")

    def __init__(self, function: Any, launch: KernelLaunch, overlaps: bool) -> None:
        self._function, self.handle = function, driver.CUfunction(function.ptr)
        self._shape = max(launch.blocks, 1), launch.threads, launch.shared_bytes, overlaps
        self.blocks, self.threads, self.shared_bytes, self.overlaps = self._shape

    def launch(self, stream: int, params: bytes) -> None:
        """Launch the kernel on the stream with this handle. The driver copies `params`."""
        pointer, configuration = ctypes.c_char_p(params), _configuration(stream, self._shape)
        result = driver.cuLaunchKernelEx(configuration, self.handle, ctypes.addressof(pointer), 0)
        if result[0]:
            checked(result, "launch a kernel")


class Launcher:
    """The launches of one program on GPU `index`. It keeps their kernels and tables for as long as they need them."""

    def __init__(self, index: int, calls: Sequence[Call], leases: Sequence[object], tables: tuple[Buffer, ...]) -> None:
        self.calls, self._index, self._tables, self._needs = calls, index, tables, (*leases, *tables)

    def __call__(self, params: Sequence[bytes], queue: CudaQueue) -> None:
        undo = switch_to(self._index)  # `on_device`, spelled out, because this is the hottest path
        try:
            stream = queue.native
            if queue.can_capture and is_capturing(stream):
                queue.hold_for_graph(self._needs)
            for i, call in enumerate(self.calls):
                call.launch(stream.ptr, params[i])
            if self._tables:
                queue.hold_again(self._tables, self._tables)
        except Exception as error:
            translate(error, self._index)
            raise
        finally:
            if undo is not None:
                undo()


@functools.lru_cache(maxsize=4096)
def _configuration(stream: int, shape: tuple[int, int, int, bool]) -> Any:
    blocks, threads, shared_bytes, overlaps = shape
    early = driver.CUlaunchAttribute()
    early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early.value.programmaticStreamSerializationAllowed = 1
    made = driver.CUlaunchConfig()
    made.gridDimX, made.gridDimY, made.gridDimZ = blocks, 1, 1
    made.blockDimX, made.blockDimY, made.blockDimZ = threads, 1, 1
    made.sharedMemBytes, made.hStream = shared_bytes, stream or LEGACY_STREAM
    made.attrs, made.numAttrs = [early], int(overlaps)
    return made
