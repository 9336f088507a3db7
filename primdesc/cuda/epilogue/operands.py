"""How the fast kernels read the operands of their expression: see kernels/epilogue/operands.cuh."""

from primdesc.cuda.plan import fields
from primdesc.cuda.plan.expression import may_be_number
from primdesc.cuda.plan.fields import Field
from primdesc.ir.expression import Expression
from primdesc.ir.tensor import Ints, Tensor


def lying_as(output: Tensor, expression: Expression) -> Tensor | None:
    """Return the first operand that has the output's offsets, so that threads can prefetch it as they store."""

    def layout(tensor: Tensor) -> tuple[object, ...]:
        read = tensor.broadcast()
        return read.dtype.itemsize, read.dims, read.strides, read.blocks

    return next((operand for operand in expression.operands if layout(operand) == layout(output)), None)


def operand_field(operand: Tensor, prefetched: Tensor | None) -> Field:
    """Return the member of `Params` that reads `operand` most cheaply. The kernel brings in `prefetched` itself."""
    if operand == prefetched:
        return Field(f"Prefetched<{operand.dtype}>", b"\0", 1)
    if may_be_number(operand):
        return fields.scalar(operand)
    if operand.blocks or operand.strides[1] > 1:
        return fields.tensor(operand)
    address, strides = fields.pointer(operand.name, operand.dtype), pixel_strides(operand)
    if operand.strides[1] == 1 and not any(strides):
        return address._replace(ctype=f"PerChannel<{operand.dtype}>")
    data = address.data + b"".join(fields.s64(stride).data for stride in strides)
    return address._replace(ctype=f"PerPixel<{operand.dtype}, {operand.strides[1]}>", data=data)


def pixel_strides(tensor: Tensor) -> Ints:
    """Return the strides of N, D, H and W."""
    return tensor.strides[:1] + tensor.strides[2:]
