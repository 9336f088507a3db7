"""What the fast kernels ask of a convolution."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from primdesc.base.dtypes import DataType
from primdesc.base.memo import cached_property
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.ir.implementation import Unsupported, require
from primdesc.ir.problem import math_type
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.problem import ConvProblem

HALF_TYPES = (DataType.f16, DataType.bf16)
_SCRATCHPAD_BYTES = 64 * 10**6


def require_dense(conv: ConvProblem) -> None:
    """Refuse groups, borders, and what `require_countable` does."""
    require(conv.groups == 1, f"there are {conv.groups} groups, and the kernel takes only 1")
    require_zero_padding(conv)
    require_countable(conv)


def require_zero_padding(conv: ConvProblem) -> None:
    """Refuse every border but zeros."""
    require(conv.border == "zeros", f"padding_mode is {conv.border}, and the kernel pads only with zeros")


def require_whole(conv: ConvProblem) -> None:
    """Refuse empty tensors and padded outputs."""
    for tensor in (conv.src, conv.dst):
        if 0 in tensor.dims:
            raise Unsupported(f"{tensor.name} has dims {tensor.dims}, and is empty")
    for tensor in conv.outputs:
        if tensor.padded_dims != tensor.dims:
            raise Unsupported(f"{tensor.name} has partly filled blocks; use a layout without")


@lru_cache(maxsize=8)  # most families ask
def require_countable(conv: ConvProblem) -> None:
    """Refuse sizes beyond 31 bits, and what `require_whole` does."""
    require_whole(conv)
    src, dst, window = conv.src, conv.dst, conv.window
    padded = map(sum, zip(src.dims[2:], window.pad_begin, window.strides, window.extents, strict=True))
    largest = max(src.size // src.dims[1], dst.size // dst.dims[1], *padded, *window.pad_end, conv.weights.size)
    require(largest < MAX_COUNT, f"there are {largest} pixels or weights, and the kernel counts them in 31 bits")


def factors(conv: ConvProblem) -> tuple[Tensor, Tensor]:
    """Return the two tensors that this direction multiplies."""
    return (conv.src, conv.dst) if conv.direction == "backward_weights" else (conv.input, conv.weights)


def require_half_types(conv: ConvProblem, or_else: str = "") -> None:
    """Refuse operands that are not both f16 or both bf16, and sums that f32 cannot hold."""
    a, b = factors(conv)
    if a.dtype != b.dtype or a.dtype not in HALF_TYPES:
        raise Unsupported(f"{a.name} is {a.dtype} and {b.name} is {b.dtype}; make both f16 or both bf16{or_else}")
    require_f32_sums(conv)


def require_f32_sums(conv: ConvProblem) -> None:
    """Refuse an output that asks for more than the tensor cores give."""
    if conv.accumulator == "f64":
        raise Unsupported(f"{conv.output.name} is {conv.output.dtype}, which needs f64 sums; use f32")


@lru_cache(maxsize=8)
def scratchpad_limit(conv: ConvProblem) -> int:
    """Return the scratchpad that a plan may ask for unless more makes it much faster: 64 MB, or the problem's size."""
    return max(_SCRATCHPAD_BYTES, sum(t.size * t.dtype.itemsize for t in (conv.src, conv.weights, conv.dst)))


@dataclass(frozen=True)
class ProblemOnCopies(ConvProblem):
    """A problem with temporaries among its tensors. Its plans need no fallback, as the caller's problem has one."""

    original_math: DataType | None = None

    __hash__ = ConvProblem.__hash__

    @classmethod
    def of(cls, conv: ConvProblem, **changes: Any) -> Self:
        """Return `conv` as a problem of this class, with other values for any fields in `changes`."""
        return cls(**{name: getattr(conv, name) for name in conv.__dataclass_fields__} | changes)

    @cached_property
    def math(self) -> DataType:
        """The type of the expression, which does not widen when int8 factors are copied to s32."""
        return self.original_math or math_type(self.src, self.weights, self.dst)
