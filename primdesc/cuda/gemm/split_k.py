"""Split-K without atomics: a GEMM writes partial sums to the scratchpad, and kernels/gemm/split_k.cu adds them."""

import math
from dataclasses import dataclass

from primdesc.base.dtypes import DataType
from primdesc.base.integers import round_up
from primdesc.cuda.epilogue.stores import direct_epilogue
from primdesc.cuda.epilogue.target import Target
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import KernelLaunch
from primdesc.ir.tensor import Tensor

_THREADS = 256
_PITCH_BYTES = 32


@dataclass(frozen=True)
class Splits:
    """`count` partial results for a target without phases, in the temporary `name`."""

    final: Target
    count: int

    @property
    def name(self) -> str:
        """The argument name of the temporary."""
        return f"partial sums of {self.final.tensor.name}"

    @property
    def rows(self) -> int:
        """The pixels of all lines of the final target."""
        return self.final.lines * self.final.width

    @property
    def row_stride(self) -> int:
        """In elements."""
        return round_up(self.final.channels, _PITCH_BYTES // self.final.accumulator.itemsize)

    @property
    def nbytes(self) -> int:
        """The size of the temporary."""
        return self.count * self.rows * self.row_stride * self.final.accumulator.itemsize

    @property
    def target(self) -> Target:
        """Where the GEMM writes. Line `l` of split `s` is line `s * lines + l`, and holds raw sums."""
        width, dtype = self.final.width, self.final.accumulator
        dims = (self.count * self.final.lines, self.final.channels, 1, 1, width)
        strides = (width * self.row_stride, 1, 0, 0, self.row_stride)
        math_type = dtype if not dtype.is_integer else DataType.f64  # which holds every s32
        return Target(Tensor(self.name, dtype, dims, dims, strides), dtype, math_type, line_rank=1, owns_gaps=True)

    def sum_launch(self, device: DeviceInfo, aligned: bool = True) -> KernelLaunch:
        """The second pass. Unless `aligned`, it asks no alignment of the final target."""
        dtype = self.final.accumulator
        epilogue = direct_epilogue(self.final, 16 // dtype.itemsize if aligned else 1)
        width = int(epilogue.config["store_width"])
        vectors = self.rows * self.final.channels // width
        team = 1  # threads that share a vector: more while the GPU has room and each still has a few splits to add
        while team < 16 and vectors * team < device.sm_count * 512 and team * 4 < self.count:
            team *= 2
        params = {
            **epilogue.params,
            "partials": fields.pointer(self.name, dtype, aligned=width * dtype.itemsize),
            "split_stride": fields.s64(self.rows * self.row_stride),
            "row_stride": fields.s32(self.row_stride),
            "rows": fields.s32(self.rows),
            "line_width": fields.divisor(self.final.width, 32),
            "splits": fields.s32(self.count),
            "row_vectors": fields.divisor(self.final.channels // width, 32),
            "lanes": fields.divisor(_THREADS // team, 32),
        }
        blocks = math.ceil(vectors * team / _THREADS)
        config = {"threads": _THREADS, **epilogue.config}
        return KernelLaunch("gemm/split_k.cu", config, params, blocks, ("epilogue/output.cuh",), epilogue.functions)
