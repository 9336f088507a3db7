"""The members of `Params` that the kernels for plain layouts share. Their types are in resampling/params.cuh."""

import struct

from primdesc.cuda.plan import fields
from primdesc.cuda.plan.expression import any_operand
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.runs import VECTOR_BYTES, run_length
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.resampling.cuda.geometry import LANE, W
from primdesc.ops.resampling.problem import ResamplingProblem

MAX_COUNT = 2**30  # of what the kernels count in 32 bits, with room for a last tile to overhang


def require_plain(problem: ResamplingProblem) -> None:
    """Refuse tensors that the kernels cannot index."""
    for tensor in problem.input, problem.output:
        require(not tensor.blocks, f"{tensor.name} has the blocks {tensor.blocks}; expected a plain layout")
        require(tensor.padded_dims == tensor.dims, f"{tensor.name} is padded to {tensor.padded_dims}; expected none")
        require(
            tensor.size and max(tensor.dims) < MAX_COUNT,
            f"{tensor.name} has dims {tensor.dims}; expected each from 1 to {MAX_COUNT}",
        )


def alignment(tensor: Tensor, length: int) -> int:
    """Return the bytes to which a tensor's address must be aligned, for vectors of this length."""
    return min(length * tensor.dtype.itemsize, VECTOR_BYTES) if length > 1 else 1


def per_axis(values: Ints, ctype: str = "s32") -> Field:
    """Return a `PerAxis` of s32 or s64."""
    data = struct.pack("5i" if ctype == "s32" else "5q", *values)
    return Field(f"PerAxis<{ctype}>", data, len(data) // len(values))


def operand_field(along_lanes: bool, length: int, operand: Tensor) -> Field:
    """Return an operand of the post-ops, which is read in the vectors in which the output is stored, if it has them."""
    if length == 1 or operand.blocks or run_length(operand, LANE if along_lanes else W, length) != length:
        return any_operand(operand)
    address = fields.pointer(operand.name, operand.dtype, alignment(operand, length))
    ctype = f"VectorOperand<{operand.dtype}, {length}, {str(along_lanes).lower()}>"
    return address._replace(ctype=ctype, data=address.data + per_axis(operand.strides, "s64").data)
