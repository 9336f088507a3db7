"""The wgmma kernels on the host, over models of TMA, mbarriers and wgmma in tests/cuda/shim/.

Copies and products are done at once, so this proves layouts, index maths and the counts of barriers, but no ordering.
"""

import ctypes
import dataclasses
import functools
import re
import struct

import primdesc as dnn
from primdesc.cuda.plan.tensor_map import Im2colMap
from primdesc.cuda.runtime.program import Program
from tests.cuda.host import H200, HostLoader, PlanningBackend

_INSTRUCTION = re.compile(
    r'asm volatile\("wgmma\.mma_async[\w.]*\.(\w+)\.(\w+) .*%\d+, (\d)'  # the two types, and whether it adds
    r'(?:, 1, 1(?:(?:, (\d))?, (\d))?)?;"\n.*\);'  # whether A and B are transposed
)
_TYPES = {"tf32": "f32", "e4m3": "f8_e4m3", "e5m2": "f8_e5m2"}


def _call_the_model(instruction):
    arguments = (_TYPES.get(word, word) for word in instruction.groups("0"))
    return f"ptx::wgmma_on_host<{', '.join(arguments)}>(d, a, b);"


class HopperLoader(HostLoader):
    def load(self, kernel, binaries):
        generated, calls = _INSTRUCTION.subn(_call_the_model, kernel.generated)
        model = '#include "ptx/wgmma.cuh"\n' if calls else ""
        return super().load(kernel._replace(generated=model + generated), binaries)

    def encode_map(self, spec, host_address):
        assert_the_driver_accepts(spec)
        corners = (spec.lower, spec.upper, spec.steps) if isinstance(spec, Im2colMap) else ((), (), ())
        arrays = zip((spec.stride_bytes, spec.dims, spec.box, *corners), (4, 5, 5, 3, 3, 3), strict=True)
        numbers = [number for values, length in arrays for number in (*values, *[0] * (length - len(values)))]
        data = struct.pack("5q5i17h", 0, *numbers, len(spec.dims), spec.itemsize, spec.rounds_to_tf32)
        ctypes.memmove(host_address, data, len(data))

    def point_map(self, spec, host_address, device_address):
        ctypes.c_uint64.from_address(host_address).value = device_address


class _Backend(PlanningBackend):
    def build(self, plan, binaries):
        return Program(plan, HopperLoader(), binaries)


def assert_the_driver_accepts(spec):
    assert all(0 < dim <= 2**32 for dim in spec.dims)
    assert all(0 < stride < 2**40 and stride % 16 == 0 for stride in spec.stride_bytes)
    assert spec.box[0] * spec.itemsize in (32, 64, 128)
    assert all(0 < side <= 256 for side in spec.box)
    if isinstance(spec, Im2colMap):
        half = {3: 2**15, 4: 2**7, 5: 2**4}[len(spec.dims)]
        assert all(-half <= corner < half for corner in spec.lower + spec.upper)
        assert all(1 <= step <= 8 for step in spec.steps)
        assert all(size + high > low for size, low, high in zip(spec.dims[1:], spec.lower, spec.upper, strict=False))


@functools.cache
def hopper_on_host(sm_count=3):
    """With few SMs, so that the blocks of a small problem take several tiles."""
    return dnn.Engine.from_backend(_Backend(dataclasses.replace(H200, sm_count=sm_count)), "cpu")
