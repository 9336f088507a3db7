"""What a program needs of a GPU: its kernels loaded, their launches, and the driver's tensor maps."""

import ctypes
import functools
from collections.abc import Mapping
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver
from cupy.cuda import runtime

from primdesc.cuda.jit import compiler
from primdesc.cuda.jit.machine_code import can_overlap
from primdesc.cuda.plan import tensor_map
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Kernel, KernelLaunch
from primdesc.cuda.plan.tensor_map import Im2colMap, TensorMap, TiledMap
from primdesc.cuda.runtime import modules
from primdesc.cuda.runtime.captures import Captures
from primdesc.cuda.runtime.contexts import checked
from primdesc.cuda.runtime.current import on_device
from primdesc.cuda.runtime.in_flight import InFlight
from primdesc.cuda.runtime.launcher import Call, Launcher
from primdesc.cuda.runtime.process import check_process
from primdesc.cuda.runtime.resident import Lease, ResidentKernels
from primdesc.ir.backend import Buffer

_PLACEHOLDER_ADDRESS = 2**20
# Drivers up to CUDA 13.1 set a bit in the second word of a small tensor's map that must be clear (CUTLASS clears it).
_LAST_FAULTY_DRIVER, _SMALL_TENSOR_BYTES, _FAULTY_BIT = 13010, 128 * 1024, 1 << 21


class CudaLoader:
    """The `Loader` of one GPU."""

    def __init__(self, index: int, device: DeviceInfo, in_flight: InFlight, captures: Captures) -> None:
        self._index, self._device, self._in_flight, self._captures = index, device, in_flight, captures
        self._resident = ResidentKernels()
        self._driver_version = runtime.driverGetVersion()

    @functools.cached_property
    def _uploads(self) -> Any:
        """A stream of our own, as the current one may be busy, or capturing."""
        with on_device(self._index, keeps_green=False):
            return cupy.cuda.Stream(non_blocking=True)

    def load(self, kernel: Kernel, binaries: Mapping[str, bytes]) -> tuple[str, bytes, Lease]:
        """Return the cache key, the cubin and the loaded kernel."""
        check_process()  # before any lock, which a forked child may have inherited
        key = compiler.cache_key(kernel, self._device.arch)
        lease = self._resident.find(key)
        if lease is None:  # threads that race here only repeat the compiling
            cubin = binaries.get(key) or compiler.cubin_of(kernel, self._device.arch)
            if self._resident.is_crowded:
                self._unload_surplus()
            load = functools.partial(modules.load, cubin, kernel.entry, self._device.shared_bytes)
            with on_device(self._index, keeps_green=False):
                lease = self._in_flight.with_room(functools.partial(self._resident.add, key, cubin, load))
        return key, lease.cubin, lease

    def _unload_surplus(self) -> None:
        """Unload idle kernels. That would spoil a capture, so during one it is left to a later load."""
        with on_device(self._index, keeps_green=False), self._captures.kept_out(seconds=0) as is_clear:
            if is_clear and not self._captures.in_this_thread():
                surplus = self._resident.take_surplus()
                runtime.deviceSynchronize()  # their last launches may still be queued
                for function in surplus:
                    modules.unload(function)

    def launcher(self, launches: list[tuple[Lease, KernelLaunch]], tables: tuple[Buffer, ...]) -> Launcher:
        """Return a function that makes these launches, and keeps their tables for as long as they need them."""
        overlaps = functools.partial(can_overlap, self._device, self._driver_version)
        calls = [Call(lease.function, launch, overlaps(lease.cubin, launch.kernel.entry)) for lease, launch in launches]
        return Launcher(self._index, calls, [lease for lease, _ in launches], tables)

    def upload(self, data: bytes) -> Buffer:
        """Return a copy of `data` on the device, ready for any stream."""
        source, stream = np.frombuffer(data, np.uint8), self._uploads
        with on_device(self._index, keeps_green=False), stream:
            memory = self._in_flight.with_room(functools.partial(cupy.cuda.alloc, len(data)))
            runtime.memcpyAsync(memory.ptr, source.ctypes.data, len(data), runtime.memcpyHostToDevice, stream.ptr)
            stream.synchronize()
        return Buffer(memory.ptr, len(data), memory)

    def encode_map(self, spec: TensorMap, host_address: int) -> None:
        """Write a tensor map to host memory. That takes 17 microseconds, where a new address takes under one."""
        head = (
            _element_type(spec),
            len(spec.dims),
            _PLACEHOLDER_ADDRESS,
            [driver.cuuint64_t(dim) for dim in spec.dims],
            [driver.cuuint64_t(stride) for stride in spec.stride_bytes],
        )
        with on_device(self._index):
            if isinstance(spec, Im2colMap):
                box = list(spec.lower), list(spec.upper), *spec.box, _u32s(1, *spec.steps, 1)
                result = driver.cuTensorMapEncodeIm2col(*head, *box, *_map_modes(spec))
            else:
                assert isinstance(spec, TiledMap)
                result = driver.cuTensorMapEncodeTiled(
                    *head, _u32s(*spec.box), _u32s(*[1] * len(spec.box)), *_map_modes(spec)
                )
        ctypes.memmove(host_address, checked(result, f"encode {spec}").getPtr(), tensor_map.MAP_BYTES)

    def point_map(self, spec: TensorMap, host_address: int, device_address: int) -> None:
        """Change what a tensor map points at."""
        with on_device(self._index):
            result = driver.cuTensorMapReplaceAddress(driver.CUtensorMap(_ptr=host_address), device_address)
        checked(result, "set the address of a tensor map")
        if self._driver_version <= _LAST_FAULTY_DRIVER and spec.span_bytes < _SMALL_TENSOR_BYTES:
            ctypes.c_uint64.from_address(host_address + 8).value &= ~_FAULTY_BIT


def _element_type(spec: TensorMap) -> Any:
    name = "TFLOAT32" if spec.rounds_to_tf32 else f"UINT{8 * spec.itemsize}"
    return getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{name}")


def _map_modes(spec: TensorMap) -> tuple[Any, ...]:
    return (
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{spec.box[0] * spec.itemsize}B"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )


def _u32s(*values: int) -> list[Any]:
    return [driver.cuuint32_t(value) for value in values]
