"""Running an f32 model in 16 bits: which operators round their operands or their results, and which go back to f32.

All others follow their operands, by `values.common_type`. Kernels sum and take statistics in f32 whatever they read.
"""

from collections.abc import Sequence

from primdesc.base.dtypes import DataType
from primdesc.network.traced import Traced
from primdesc.onnx.values import fits

# The number of first inputs that are the factors of a product. A bias or a mask stays as it is.
_FACTORS = {"Attention": 3, "Conv": 2, "ConvTranspose": 2, "Gemm": 2, "MatMul": 2}
# Their results may be far larger than their operands.
_GROWING = {"Exp", "Pow", "Reciprocal", "ReduceL1", "ReduceL2", "ReduceProd", "ReduceSum", "ReduceSumSquare"}
# Their results are small, whatever their operands.
_BOUNDED = {"GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization", "Softmax"}


def operands(op_type: str, inputs: Sequence[Traced | None], half: DataType) -> list[Traced | None]:
    """Return an operator's inputs in the types in which it is to read them."""
    is_square = op_type == "Mul" and inputs[0] is inputs[1]
    if op_type in _GROWING or is_square or op_type == "CastLike":
        return [None if each is None else _converted(each, half, DataType.f32) for each in inputs]
    count = _FACTORS.get(op_type, 0)
    if op_type == "Gather" and inputs[0] is not None and fits(inputs[0], half):  # a table of embeddings
        count = 1
    return [*(None if x is None else _converted(x, DataType.f32, half) for x in inputs[:count]), *inputs[count:]]


def result(op_type: str, inputs: Sequence[Traced | None], value: Traced, half: DataType) -> Traced:
    """Return an operator's first output in the type in which it is to be kept."""
    divisor = inputs[1] if op_type == "Div" else None
    is_normalized = divisor is not None and divisor.node.op == "sqrt" and not divisor.node.is_constant
    if is_normalized and value.node.dtype == DataType.f32:  # the end of a normalization that is spelled out
        return Traced(value.node.but(dtype=half), is_scalar=not value.shape)
    return _converted(value, DataType.f32, half) if op_type in _BOUNDED else value


def _converted(value: Traced, old: DataType, new: DataType) -> Traced:
    if value.node.dtype != old:
        return value
    if old == DataType.f32 and value.node.op == "convert" and value.node.src.dtype == new:  # it was only widened
        return Traced(value.node.src, is_scalar=not value.shape)
    return value.astype(new)
