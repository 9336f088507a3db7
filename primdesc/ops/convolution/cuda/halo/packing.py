"""How the channels are shared out: narrow groups go side by side in packs, and packs make up a block's set."""

import math
import struct
from functools import lru_cache
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.ops.convolution.cuda.halo.halos import PIECE

_STEP_CHANNELS = 16
_MAX_PACK_CHANNELS = 48  # beyond that, the zeros between the groups cost more than narrow loads do
_SET_CHANNELS = 64  # a cache line of each pixel


class Packing(NamedTuple):
    """`groups` groups of `group_inputs` by `group_outputs` channels, `pack` to a product, and `packs` to a set."""

    groups: int
    group_inputs: int
    group_outputs: int
    pack: int
    packs: int
    inputs: int  # of a pack
    outputs: int
    sets: int  # of which the last may be short

    def field(self, input_cut: int, output_cut: int, over_inputs: bool) -> Field:
        """Return the `Slices` with cuts of this many channels. Unless `over_inputs`, a block takes all input cuts."""
        data, cuts = b"", []
        for group, cut in ((self.group_inputs, input_cut), (self.group_outputs, output_cut)):
            in_set = self.packs * self.pack * group
            cuts.append(ceil_div(in_set, cut))
            data += struct.pack("3i", self.groups * group, in_set, cut) + fields.divisor(cuts[-1], 32).data
        return Field("Slices", data + fields.divisor(self.sets * math.prod(cuts[not over_inputs :]), 32).data, 4)

    @property
    def note(self) -> str:
        """A sentence for `explain()`, if groups are packed."""
        return f" Groups go {self.pack} to a product." if self.pack > 1 else ""


@lru_cache(maxsize=256)
def packings(groups: int, inputs: int, outputs: int) -> list[Packing]:
    """Return packs that fill a step of K and start at whole pieces: in sets of a cache line, and then alone."""
    widest = max(inputs, outputs)
    aligned = PIECE // math.gcd(PIECE, inputs, outputs)
    unit = aligned if aligned * widest <= _MAX_PACK_CHANNELS else 1
    pack = min(unit * max(_STEP_CHANNELS // (unit * widest), 1), groups)
    count = ceil_div(groups, pack)
    most = max(_SET_CHANNELS // (pack * widest), 1) if pack % aligned == 0 == pack * inputs % _STEP_CHANNELS else 1
    return [
        Packing(groups, inputs, outputs, pack, packs, pack * inputs, pack * outputs, ceil_div(count, packs))
        for packs in dict.fromkeys((ceil_div(count, ceil_div(count, most)), 1))
    ]
