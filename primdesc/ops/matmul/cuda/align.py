"""The copy of a factor that only aligns its rows: see kernels/matmul/align.cu."""

import math

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.cuda.plan.plan import KernelLaunch
from primdesc.cuda.plan.tensor_map import ALIGNMENT, Operand
from primdesc.ir.tensor import Tensor

_THREADS, _DEPTH = 256, 4


def takes(matrices: Tensor, copy: Operand) -> bool:
    """Return whether `matrices`, as (batch, row, column), differ from their `copy` only in where the rows start."""
    is_plain = not matrices.blocks and matrices.strides[2] == 1 and matrices.dtype == copy.tensor.dtype
    return is_plain and copy.nbytes // ALIGNMENT < MAX_COUNT - _THREADS * _DEPTH


def launch(matrices: Tensor, copy: Operand) -> KernelLaunch:
    """Return the launch for a copy that it `takes`."""
    itemsize, vectors = matrices.dtype.itemsize, copy.nbytes // ALIGNMENT
    last = sum((dim - 1) * stride for dim, stride in zip(matrices.dims, matrices.strides, strict=True))
    params = {
        "factor": fields.pointer(matrices.name, "u8"),
        "span": fields.s64((last + 1) * itemsize),
        "row_stride": fields.s64(matrices.strides[1] * itemsize),
        "batch_stride": fields.s64(matrices.strides[0] * itemsize),
        "copy": fields.pointer(copy.tensor.name, "u8", writable=True),
        "vectors": fields.s32(vectors),
        "row_vectors": fields.divisor(vectors // math.prod(matrices.dims[:2]), 32),
        "rows": fields.divisor(matrices.dims[1], 32),
    }
    config = {"threads": _THREADS, "depth": _DEPTH}
    return KernelLaunch("matmul/align.cu", config, params, ceil_div(vectors, _THREADS * _DEPTH))
