"""The tensor map that unfolds a convolution's input, and its limits."""

from collections.abc import Sequence
from typing import NamedTuple

from primdesc.backend import require
from primdesc.cuda.conv.phases import AxisTaps
from primdesc.cuda.conv.staging import Operand
from primdesc.cuda.tensor_map import CORNER_BITS, MAX_STEP, Im2colMap
from primdesc.problems import Ints, Tensor


class Unfolding(NamedTuple):
    """For each of (D, H, W): the first base pixel, the last one counted from the input's last pixel, and the step.

    The map has only the last `rank` of the three, as its limits tighten with its rank.
    """

    lower: Ints
    upper: Ints
    steps: Ints
    rank: int

    @property
    def groups(self) -> list[Ints]:
        """The axes of the input, in the order of the map."""
        return [(1,), *((4 - axis,) for axis in range(self.rank)), (0,)]

    def tensor_map(self, operand: Operand, channels: int, pixels: int, rounds_to_tf32: bool = False) -> Im2colMap:
        """The map that loads `channels` of `pixels` base pixels."""
        lower, upper, steps = (values[::-1][: self.rank] for values in (self.lower, self.upper, self.steps))
        return Im2colMap(*operand.map_fields, (channels, pixels), lower, upper, steps, rounds_to_tf32=rounds_to_tf32)


def unfolding(tensor: Tensor, axes: Sequence[AxisTaps]) -> Unfolding:
    """How TMA reads `tensor` for these taps. Refuses what it cannot."""
    lower, highest = zip(*(axis.offset_range for axis in axes), strict=True)
    steps = tuple(axis.step if axis.grid > 1 else 1 for axis in axes)
    require(max(steps) <= MAX_STEP, f"strides are {steps}, and TMA steps by at most {MAX_STEP}")
    upper, reach, idle = [], [], []
    for size, axis, step, low, high in zip(tensor.dims[2:], axes, steps, lower, highest, strict=True):
        last = (axis.grid - 1) * step + low - (size - 1)
        upper.append(max(last, min(last + step - 1, 0)))  # short of a step beyond the last means the same
        reach.append(high - low)
        idle.append((size, axis.grid, low, high) == (1, 1, 0, 0))

    def fits(rank: int) -> bool:
        half = 2 ** (CORNER_BITS[rank] - 1)
        return all(-half <= corner < half for corner in (*lower, *upper)) and max(reach) < 2 * half - 1

    # A 1-D problem shares the 2-D kernel unless it needs the wider limits.
    rank = 3 if not idle[0] else 1 if idle[1] and not fits(2) else 2
    require(
        fits(rank),
        f"the taps reach from {lower} to {highest} around a pixel and the window ends {tuple(upper)} from the edge, "
        f"and in {rank}-D TMA takes margins below {2 ** (CORNER_BITS[rank] - 1)}; use less padding or dilation",
    )
    return Unfolding(lower, tuple(upper), steps, rank)
