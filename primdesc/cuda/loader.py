"""Loading cubins as CuPy RawKernels, launching them, and the driver's tensor maps."""

import ctypes
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from primdesc.backend import Buffer, Launch
from primdesc.cuda import compiler, tensor_map
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import Kernel, KernelLaunch
from primdesc.cuda.queue import CudaQueue
from primdesc.cuda.runtime import checked, on_device
from primdesc.cuda.tensor_map import Im2colMap, TensorMap, TiledMap
from primdesc.dtypes import Array
from primdesc.errors import DeviceError

_PLACEHOLDER_ADDRESS = 2**20
# Drivers up to CUDA 13.1 set a bit in the second word of a small tensor's map that must be clear (CUTLASS clears it).
_LAST_FAULTY_DRIVER, _SMALL_TENSOR_BYTES, _FAULTY_BIT = 13010, 128 * 1024, 1 << 21
# CuPy wraps an array like this in every launch, which takes microseconds, unless it is given one that is wrapped.
_by_value = getattr(cupy.cuda.function, "CNumpyArray", np.asarray)


class CudaLoader:
    """The kernels loaded on one GPU. Each is loaded once, and stays for the life of the process."""

    def __init__(self, index: int, device: DeviceInfo) -> None:
        self._index, self._device = index, device
        self._loaded: dict[str, tuple[bytes, Any]] = {}
        self._driver_version = cupy.cuda.runtime.driverGetVersion()

    def load(self, kernel: Kernel, binaries: Mapping[str, bytes]) -> tuple[str, bytes, Any]:
        """The cache key, the cubin and the function of its RawKernel."""
        key = compiler.cache_key(kernel, self._device.arch)
        if key not in self._loaded:  # threads that race here only repeat work; a lock would not survive a fork
            cubin = binaries.get(key) or compiler.cubin_of(kernel, self._device.arch)
            self._loaded.setdefault(key, (cubin, self._raw_kernel(key, cubin, kernel.entry)))
        return key, *self._loaded[key]

    def _raw_kernel(self, key: str, cubin: bytes, entry: str) -> Any:
        """CuPy loads a cubin only from a file, and remembers modules by path. The disk cache may be unwritable."""
        try:
            with tempfile.TemporaryDirectory() as folder, on_device(self._index):
                path = Path(folder, f"{key}.cubin")
                path.write_bytes(cubin)
                raw = cupy.RawModule(path=str(path)).get_function(entry)
                raw.max_dynamic_shared_size_bytes = self._device.shared_bytes - raw.shared_size_bytes
                return raw.kernel  # which a call of `raw` would look up again each time
        except OSError as failure:
            raise DeviceError(f"cannot load a kernel through a temporary file: {failure}; set TMPDIR") from failure

    def launcher(self, launches: list[tuple[Any, KernelLaunch, Array]]) -> Launch:
        """A function of a queue that makes these launches. CuPy passes a one-element array by value."""
        calls = [
            (
                kernel,
                (launch.blocks,),
                (launch.threads,),
                (_by_value(params.view(f"V{params.size}")),),
                launch.shared_bytes,
            )
            for kernel, launch, params in launches
        ]

        def run(queue: CudaQueue) -> None:
            with on_device(self._index):
                for kernel, grid, block, args, shared_bytes in calls:
                    kernel(grid, block, args, shared_mem=shared_bytes, stream=queue.native)

        return run

    def upload(self, data: bytes) -> Buffer:
        """A copy of `data` on the device, ready for any stream."""
        with on_device(self._index):
            array = cupy.asarray(np.frombuffer(data, np.uint8))
            cupy.cuda.get_current_stream().synchronize()
        return Buffer(array.data.ptr, len(data), array)

    def encode_map(self, spec: TensorMap, host_address: int) -> None:
        """Encoding takes 17 microseconds and a new address under one, so a program encodes each map once."""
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
