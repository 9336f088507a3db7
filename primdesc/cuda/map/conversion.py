"""What kernels/map/convert.cuh needs of a launch: the types, the expression and its operands."""

from collections.abc import Mapping
from dataclasses import replace

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.expression import lower, may_be_number
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.ir.copy import CopyProblem
from primdesc.ir.tensor import Ints, Tensor

# Where bits are kept, one kernel serves all the types of a size.
_STAND_INS = {dtype.itemsize: dtype for dtype in (DataType.u8, DataType.u16, DataType.f32, DataType.f64)}


def keeps_bits(problem: CopyProblem) -> bool:
    """Return whether elements are moved with no conversion."""
    return not problem.expression and problem.input.dtype == problem.output.dtype


def varying_operands(problem: CopyProblem) -> list[Tensor]:
    """Return the operands of the expression that need an offset of their own."""
    operands = problem.expression.operands
    return list(dict.fromkeys(t.broadcast() for t in operands if not may_be_number(t) and not _is_output(problem, t)))


def converting_launch(
    problem: CopyProblem,
    widths: Ints,
    path: str,
    config: Mapping[str, Constant],
    params: Mapping[str, Field],
    blocks: int,
    shared_bytes: int = 0,
) -> KernelLaunch:
    """Return the launch of a kernel that reads the input and writes the output in vectors of these widths."""
    operands = varying_operands(problem)

    def operand_field(operand: Tensor) -> Field:
        if may_be_number(operand):
            return fields.scalar(operand)
        if _is_output(problem, operand):
            return Field(f"OldOutput<{operand.dtype}>", bytes(4), 4)
        ctype = f"VaryingOperand<{operand.dtype}, {operands.index(operand.broadcast())}>"
        return Field(ctype, bytes(8), argument=operand.name)

    types = [_STAND_INS[t.dtype.itemsize] if keeps_bits(problem) else t.dtype for t in (problem.input, problem.output)]
    aligned = [width * dtype.itemsize if width > 1 else 1 for width, dtype in zip(widths, types, strict=True)]
    config = {
        **config,
        "In": types[0],
        "Out": types[1],
        "Math": problem.math,
        "keeps_bits": keeps_bits(problem),
        "operands": len(operands),
        "reads_output": any(_is_output(problem, operand) for operand in problem.expression.operands),
    }
    lowered = lower(problem.expression, problem.math, operand_field=operand_field)
    params = {
        "input": fields.pointer(problem.input.name, types[0], aligned[0]),
        "output": fields.pointer(problem.output.name, types[1], aligned[1], writable=True),
        **lowered.params,
        **params,
    }
    return KernelLaunch(path, config, params, blocks, ("map/params.cuh",), (lowered.function,), shared_bytes)


def _is_output(problem: CopyProblem, operand: Tensor) -> bool:
    return operand.broadcast() == replace(problem.output, dtype=operand.dtype).broadcast()
