"""What map/convert.cuh needs of a launch: the types, the steps and their operands."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.expression import lower, may_be_number
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant
from primdesc.ir.copy import CopyProblem
from primdesc.ir.tensor import Ints, Tensor

# Where bits are kept, one kernel serves all the types of a size.
_STAND_INS = {dtype.itemsize: dtype for dtype in (DataType.u8, DataType.u16, DataType.f32, DataType.f64)}


class Conversion(NamedTuple):
    """Members of `Config` and of `Params`, and the generated function of the steps."""

    config: Mapping[str, Constant]
    params: Mapping[str, Field]
    function: str


def varying_operands(problem: CopyProblem) -> list[Tensor]:
    """Those that need an offset of their own."""
    operands = problem.expression.operands
    return list(dict.fromkeys(t.broadcast() for t in operands if not may_be_number(t) and not _is_output(problem, t)))


def conversion_of(problem: CopyProblem, widths: Ints) -> Conversion:
    """For a kernel that reads the input and writes the output in vectors of these widths."""
    operands = varying_operands(problem)

    def operand_field(operand: Tensor) -> Field:
        if may_be_number(operand):
            return fields.scalar(operand)
        if _is_output(problem, operand):
            return Field(f"OldOutput<{operand.dtype}>", bytes(4), 4)
        ctype = f"VaryingOperand<{operand.dtype}, {operands.index(operand.broadcast())}>"
        return Field(ctype, bytes(8), argument=operand.name)

    keeps_bits = not problem.expression and problem.input.dtype == problem.output.dtype
    types = [_STAND_INS[t.dtype.itemsize] if keeps_bits else t.dtype for t in (problem.input, problem.output)]
    aligned = [width * dtype.itemsize if width > 1 else 1 for width, dtype in zip(widths, types, strict=True)]
    config: dict[str, Constant] = {
        "In": types[0],
        "Out": types[1],
        "Math": problem.math,
        "keeps_bits": keeps_bits,
        "operands": len(operands),
        "reads_output": any(_is_output(problem, operand) for operand in problem.expression.operands),
    }
    lowered = lower(problem.expression, problem.math, operand_field=operand_field)
    params = {
        "input": fields.pointer(problem.input.name, types[0], aligned[0]),
        "output": fields.pointer(problem.output.name, types[1], aligned[1], writable=True),
        **lowered.params,
    }
    return Conversion(config, params, lowered.function)


def _is_output(problem: CopyProblem, operand: Tensor) -> bool:
    return operand.broadcast() == replace(problem.output, dtype=operand.dtype).broadcast()
