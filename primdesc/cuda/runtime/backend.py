"""The `Backend` of one GPU."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from primdesc.base.dtypes import DataType
from primdesc.base.errors import InvalidArgumentError, OutOfMemoryError, check
from primdesc.cuda.cost.profile import Profile
from primdesc.cuda.jit import compiler
from primdesc.cuda.map import plan_copy
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.runtime.captures import Captures, is_capturing
from primdesc.cuda.runtime.clusters import largest_cluster
from primdesc.cuda.runtime.current import on_device
from primdesc.cuda.runtime.graphs import GraphChain
from primdesc.cuda.runtime.in_flight import InFlight
from primdesc.cuda.runtime.loader import CudaLoader
from primdesc.cuda.runtime.program import Program
from primdesc.cuda.runtime.queue import CudaQueue
from primdesc.ir.backend import Buffer
from primdesc.ir.chain import Link
from primdesc.ir.implementation import Implementation
from primdesc.ir.problem import CopyProblem, Problem

_MAX_BYTES = 2**62  # past this, CuPy's rounding may overflow
CAPTURE_PATIENCE_SECONDS = 30.0  # the capturing thread may itself be waiting for this one


class CudaBackend:
    """A GPU, with CuPy's memory pool and streams. Making one, and its `info`, create no context."""

    def __init__(self, index: int) -> None:
        properties, driver = runtime.getDeviceProperties(index), runtime.driverGetVersion()
        self._index, self._in_flight, self._captures = index, InFlight(index), Captures()
        sm = properties["major"] * 10 + properties["minor"]
        self._properties = DeviceInfo(
            sm=sm,
            sm_count=properties["multiProcessorCount"],
            shared_bytes=properties["sharedMemPerBlockOptin"],
            profile=Profile.from_attributes(sm, cupy.cuda.Device(index).attributes),
        )
        self.info = {
            "name": properties["name"].decode(),
            "architecture": f"sm_{self._properties.sm}",
            "SMs": str(self._properties.sm_count),
            "memory": f"{properties['totalGlobalMem'] / 2**30:.0f} GiB",
            "driver": f"CUDA {driver // 1000}.{driver % 1000 // 10}",
            "nvrtc": compiler.nvrtc_version(),
            "cupy": cupy.__version__,
        }
        self._loader = CudaLoader(index, self._properties, self._in_flight, self._captures)

    @functools.cached_property
    def device(self) -> DeviceInfo:
        """The facts that planners receive.

        The size of a cluster takes a context to find, so it waits until they ask.
        """
        if self._properties.sm < 90:
            return self._properties
        with on_device(self._index, keeps_green=False):
            size = self._in_flight.with_room(functools.partial(largest_cluster, self._properties))
        return replace(self._properties, max_cluster=size)

    def implementations(self, problem: Problem) -> Sequence[Implementation]:
        """Return the implementations for this kind of problem, fastest first."""
        return problem.implementations("cuda")

    def plan_copy(self, problem: CopyProblem) -> Plan:
        """Return the best plan for a copy."""
        return plan_copy(problem, self.device)

    def build(self, plan: Plan, binaries: Mapping[str, bytes]) -> Program:
        """Compile or load the plan's kernels."""
        return Program(plan, self._loader, binaries)

    def chain(self, links: Sequence[Link], scratchpad_bytes: int, others: Mapping[str, bytes]) -> GraphChain:
        """Return the program that runs the links as one CUDA graph."""
        return GraphChain(self._index, links, scratchpad_bytes, others)

    def allocate(self, nbytes: int) -> Buffer:
        """Return zeroed memory. The pool's blocks are safe only on the current stream, so wait for that one."""
        if nbytes > _MAX_BYTES:
            raise OutOfMemoryError(f"GPU {self._index}: cannot allocate {nbytes} bytes")
        with on_device(self._index):
            stream = cupy.cuda.get_current_stream()
            check(not (nbytes and is_capturing(stream)), "CuPy's current stream is capturing; allocate before that")
            memory = self._in_flight.with_room(functools.partial(cupy.cuda.alloc, nbytes))
            if nbytes:
                memory.memset_async(0, nbytes, stream)
                stream.synchronize()
        return Buffer(memory.ptr, nbytes, memory)

    def flat_array(self, buffer: Buffer, dtype: DataType) -> Any:
        """Return the buffer as a CuPy array, with no copy. CuPy has no fp8, so that shows as its bits."""
        element = np.dtype(np.uint8) if dtype.is_fp8 else dtype.numpy
        with on_device(self._index):
            if not buffer.nbytes:
                return cupy.empty(0, element)
            memory = cupy.cuda.UnownedMemory(buffer.address, buffer.nbytes, buffer.owner, self._index)
            return cupy.ndarray(buffer.nbytes // dtype.itemsize, element, cupy.cuda.MemoryPointer(memory, 0))

    def queue(self, foreign: object = None, own: bool = False) -> CudaQueue:
        """Return CuPy's current stream, a foreign one, or a new one."""
        return CudaQueue(self._index, self._in_flight, self._captures, foreign, own)

    def synchronize(self) -> None:
        """Block until every stream of the device is done, and every capture of another thread."""
        with on_device(self._index, keeps_green=False):
            if self._captures.in_this_thread():
                raise _cannot_wait("this thread")
            with self._captures.kept_out(CAPTURE_PATIENCE_SECONDS) as is_clear:
                if not is_clear:
                    raise _cannot_wait("another thread")
                runtime.deviceSynchronize()
            self._in_flight.sweep()


def _cannot_wait(who: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"the call would wait for the whole GPU while {who} is capturing a graph; "
        "expected a stream= and an array that needs no copy, or the call outside the capture"
    )
