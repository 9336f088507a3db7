"""Large copies between the device and pageable host memory, through pinned buffers.

The driver stages such a copy too, but on one thread, which fills a fraction of the bus.
"""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
from cupy.cuda import runtime

from primdesc.cuda.runtime.contexts import switch_to
from primdesc.cuda.runtime.current import on_device
from primdesc.ir.backend import Buffer

# Measured on an H200.
MIN_BYTES = 32 * 2**20
_CHUNK_BYTES = 4 * 2**20
_MAX_THREADS = 8

_UNREGISTERED = 0  # cudaMemoryTypeUnregistered


def is_pageable(buffer: Buffer) -> bool:
    """Tell whether this is host memory that the device cannot reach by itself."""
    return bool(runtime.pointerGetAttributes(buffer.address).type == _UNREGISTERED)


def copy(index: int, stream: Any, target: Buffer, source: Buffer, to_device: bool) -> None:
    """Copy all of `source` after the work in `stream`, and return when that is done."""
    starts = range(0, source.nbytes, _CHUNK_BYTES)
    threads = min(_MAX_THREADS, os.cpu_count() or 1, len(starts))

    def copy_chunks(thread: int) -> None:
        switch_to(index)  # for good: the thread is ours, and its event is destroyed after the block
        with on_device(index):
            pinned, arrival = cupy.cuda.alloc_pinned_memory(_CHUNK_BYTES), cupy.cuda.Event(disable_timing=True)

            def over_the_bus(to_address: int, from_address: int, nbytes: int) -> None:
                runtime.memcpyAsync(to_address, from_address, nbytes, runtime.memcpyDefault, stream.ptr)
                arrival.record(stream)
                arrival.synchronize()

            fill, drain = (ctypes.memmove, over_the_bus) if to_device else (over_the_bus, ctypes.memmove)
            for start in starts[thread::threads]:
                nbytes = min(_CHUNK_BYTES, source.nbytes - start)
                fill(pinned.ptr, source.address + start, nbytes)
                drain(target.address + start, pinned.ptr, nbytes)

    stream.synchronize()  # in a green context, the default stream is not the one that the other threads mean by it
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(copy_chunks, range(threads)))
