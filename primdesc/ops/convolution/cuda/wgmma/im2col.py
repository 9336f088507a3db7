"""The two ways to unfold a convolution's input as it is loaded: a tensor map, within its limits, or copies."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.cuda.gemm.wgmma.pipeline import SLICE
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.sliced import Sliced, sliced
from primdesc.cuda.plan.tensor_map import ALIGNMENT, CORNER_BITS, MAX_STEP, Im2colMap, Operand, in_place
from primdesc.ir.implementation import Unsupported, require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda.limits import require_zero_padding
from primdesc.ops.convolution.cuda.phases import AxisTaps
from primdesc.ops.convolution.problem import ConvProblem

_PIXEL_AXES = (4,), (3,), (2,)


class Unfolding(NamedTuple):
    """The base pixels of an im2col map along (D, H, W): the first, the last counted from the input's end, and the step.

    The map has only the last `rank` of the three axes, as its limits tighten with its rank.
    """

    lower: Ints
    upper: Ints
    steps: Ints
    rank: int

    def field(self, source: Operand | Sliced, channels: int, pixels: int) -> fields.Field:
        """Return the member of `Params` that loads `channels` of `pixels` base pixels."""
        if isinstance(source, Sliced):
            return source.field
        corners = (values[::-1][: self.rank] for values in (self.lower, self.upper, self.steps))
        is_f32 = source.tensor.dtype == DataType.f32
        return fields.tensor_map(Im2colMap(*source.map_fields, (channels, pixels), *corners, rounds_to_tf32=is_f32))


def unshared_rows(other_channels: int, taps: int, depth: int) -> float:
    """Return what an unfolded row costs beyond a plain one, counted in those.

    Where one slice holds all channels of the other operand, no other SM asks L2 for the same rows at the same time.
    With a `depth` of taps, they also lie far apart.
    """
    return (other_channels <= SLICE and taps > 1) * (1.5 if depth > 1 else 1.0)


def reader(conv: ConvProblem, tensor: Tensor, axes: Sequence[AxisTaps]) -> tuple[Operand | Sliced, Unfolding]:
    """Return how to read `tensor` for these taps: by TMA if it can, else by copies, else refuse."""
    try:
        require_zero_padding(conv)
        unfolded, channels = unfolding(tensor, axes), tensor.dims[1] // conv.groups
        operand = in_place(tensor, [(1,), *_PIXEL_AXES[: unfolded.rank], (0,)])
        if operand is None:
            raise Unsupported(f"TMA needs {tensor.name} channels last, with pixels aligned to {ALIGNMENT} bytes")
        require(
            conv.groups == 1 or channels * tensor.dtype.itemsize % ALIGNMENT == 0,
            f"a group of {tensor.name} has {channels} channels, and TMA needs a multiple of {ALIGNMENT} bytes",
        )
    except Unsupported:
        if slices := _by_copies(conv, tensor, axes):
            return slices, Unfolding((0, 0, 0), (0, 0, 0), (1, 1, 1), 3)
        raise
    return operand, unfolded


def _by_copies(conv: ConvProblem, tensor: Tensor, axes: Sequence[AxisTaps]) -> Sliced | None:
    """A border is read through one reflection or period at most, and its adjoint is no such read."""
    sizes = tensor.dims[2:]
    if conv.border != "zeros":
        margins = zip(conv.window.pad_begin, conv.window.pad_end, sizes, strict=True)
        if conv.direction == "backward_data" or any(max(begin, end) >= size for begin, end, size in margins):
            return None
    unmoved = [(a.grid, a.step, a.offset_range) == (size, 1, (0, 0)) for a, size in zip(axes, sizes, strict=True)]
    slices = sliced(tensor, tensor.dims[1] // conv.groups, unmoved)
    return slices and slices._replace(border=conv.border)


def unfolding(tensor: Tensor, axes: Sequence[AxisTaps]) -> Unfolding:
    """Return how TMA reads `tensor` for these taps, or refuse."""
    return _unfolding(tensor.dims[2:], tuple(axes))


@lru_cache(maxsize=256)
def _unfolding(sizes: Ints, axes: tuple[AxisTaps, ...]) -> Unfolding:
    ranges = [axis.offset_range for axis in axes]
    lower, highest = tuple(low for low, _ in ranges), tuple(high for _, high in ranges)
    steps = tuple(axis.step if axis.grid > 1 else 1 for axis in axes)
    require(max(steps) <= MAX_STEP, f"strides are {steps}, and TMA steps by at most {MAX_STEP}")
    upper, reach, idle = [], [], []
    for size, axis, step, low, high in zip(sizes, axes, steps, lower, highest, strict=True):
        last = (axis.grid - 1) * step + low - (size - 1)
        upper.append(max(last, min(last + step - 1, 0)))  # short of a step beyond the last means the same
        reach.append(high - low)
        idle.append((size, axis.grid, low, high) == (1, 1, 0, 0))

    def fits(rank: int) -> bool:
        half = 1 << CORNER_BITS[rank] - 1
        return -half <= min(*lower, *upper) and max(*lower, *upper) < half and max(reach) < 2 * half - 1

    # A 1-D problem shares the 2-D kernel unless it needs the wider limits.
    rank = 3 if not idle[0] else 1 if idle[1] and not fits(2) else 2
    if not fits(rank):
        raise Unsupported(
            f"the taps reach from {lower} to {highest} around a pixel and the window ends {tuple(upper)} from the edge"
            f", and in {rank}-D TMA takes margins below {2 ** (CORNER_BITS[rank] - 1)}; use less padding or dilation"
        )
    return Unfolding(lower, tuple(upper), steps, rank)
