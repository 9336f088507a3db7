"""An expression in the fast kernels: how they read its operands (kernels/epilogue/operands.cuh), and unroll it."""

from functools import lru_cache

from primdesc.base.dtypes import DataType
from primdesc.cuda.epilogue.target import Target
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.expression import function_of, may_be_number
from primdesc.cuda.plan.fields import Field
from primdesc.ir.expression import Expression, Node
from primdesc.ir.tensor import Ints, Tensor

# Repeated for every accumulator, a long expression would cost compile time and instruction cache. These are rough
# counts; any other node counts 2.
_INSTRUCTIONS = {"logistic": 4, "swish": 5, "gelu_tanh": 8, "mish": 9, "gelu_erf": 15, "exp": 8, "sqrt": 12, "div": 12}
_INSTRUCTIONS |= {"tanh": 16, "erf": 22, "elu": 26, "log": 24, "log1p": 29, "expm1": 28, "soft_relu": 50}
_INSTRUCTIONS |= {"reciprocal": 12, "rsqrt": 24, "trunc_div": 13, "sign": 6, "wrap": 30, "pow": 70, "power": 70}
_INSTRUCTIONS |= {"sin": 85, "cos": 85, "fmod": 70, "remainder": 75, "floor_div": 140}
_INSTRUCTIONS |= {"constant": 0, "gelu_erf_slope": 17, "gelu_tanh_slope": 14, "mish_slope": 13}
_APPROXIMATE_INSTRUCTIONS = {"exp": 3, "sqrt": 4, "rsqrt": 4, "tanh": 7, "expm1": 7, "div": 8, "reciprocal": 8}
_APPROXIMATE_INSTRUCTIONS |= {"gelu_erf": 9, "erf": 11, "soft_relu": 11, "elu": 9, "log": 11, "log1p": 11, "pow": 12}
_PER_PIXEL_INSTRUCTIONS = 16  # such an operand also takes registers, of which there are enough for one
_RAGGED_INSTRUCTIONS = 16  # so do addresses that are clamped channel by channel
_MAX_LIGHT_INSTRUCTIONS, _MAX_UNROLLED_INSTRUCTIONS = 16, 36


def lying_as(output: Tensor, expression: Expression) -> Tensor | None:
    """Return the first operand that has the output's offsets, so that threads can prefetch it as they store."""

    def layout(tensor: Tensor) -> tuple[object, ...]:
        read = tensor.broadcast()
        return read.dtype.itemsize, read.dims, read.strides, read.blocks

    for operand in expression.operands:
        if operand.dims == output.dims and layout(operand) == layout(output):
            return operand
    return None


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


def why_rolled(target: Target, loaded: list[Tensor]) -> str:
    """Return advice if the expression cannot be unrolled. `loaded` are the operands that are not prefetched."""
    for operand in loaded:
        if operand.blocks or operand.strides[1] > 1:
            return f"give {operand.name} channels last"
    in_f64 = target.math.itemsize > target.accumulator.itemsize and target.expression
    costly = in_f64 or _instructions(target, loaded) > _MAX_UNROLLED_INSTRUCTIONS
    return "use fewer or cheaper post-ops" if costly else ""


def is_heavy(target: Target, loaded: list[Tensor], ragged: bool = False) -> bool:
    """Return whether the unrolled expression needs the registers that the largest tilings fill with sums."""
    return _instructions(target, loaded) + ragged * _RAGGED_INSTRUCTIONS > _MAX_LIGHT_INSTRUCTIONS


def _instructions(target: Target, loaded: list[Tensor]) -> int:
    per_pixel = int(bool(target.sum_offsets))
    for operand in loaded:
        per_pixel += any(pixel_strides(operand))
    return _arithmetic(target.expression, target.tensor.dtype, target.math) + per_pixel * _PER_PIXEL_INSTRUCTIONS


@lru_cache(maxsize=256)  # every epilogue asks
def _arithmetic(expression: Expression, dtype: DataType, math: DataType) -> int:
    return sum(_instructions_of(node, math) for node in expression.rounded_to(dtype).operations)


def _instructions_of(node: Node, math: DataType) -> int:
    namespace, _, function = function_of(node, math).rpartition("::")
    return (_APPROXIMATE_INSTRUCTIONS if namespace else _INSTRUCTIONS).get(function, 2)
