"""How blocks share out a stencil: the channels that each owns, the shape of its tiles, and which tiles it takes."""

import functools
import math
from dataclasses import dataclass

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda.limits import scratchpad_limit
from primdesc.ops.convolution.cuda.stencil.axes import Axis, PatchAxis
from primdesc.ops.convolution.cuda.stencil.patch import Patch
from primdesc.ops.convolution.cuda.stencil.staged import Staged, staged
from primdesc.ops.convolution.cuda.stencil.stencil import has_planes
from primdesc.ops.convolution.cuda.stencil.whole_planes import WholePlanes

Stage = Staged | WholePlanes

_REGISTERS_PER_SM = 65536
_MAX_THREADS_PER_SM = 1024


@dataclass(frozen=True)
class Tiling:
    """A block owns `channels` output channels. A tile has `shape`: images, then patches along D, H and W."""

    patch: Patch
    device: DeviceInfo
    threads: int
    channels: int
    shape: Ints
    sharing: str  # of the tiles of a range of channels: "even" among resident blocks, a block "each", or "one" for all
    aligned: bool = True

    @property
    def name(self) -> str:
        """That of its variant."""
        shape = "x".join(map(str, self.shape))
        return f"{self.patch.name}-c{self.channels}-{shape}-t{self.threads}-{self.sharing}"

    def _stage(self, tensor: Tensor, axes: tuple[PatchAxis, ...], channels: int) -> Stage:
        patch = self.patch
        if patch.whole_planes:
            return WholePlanes(tensor, axes, self.shape[0], channels)
        return staged(tensor, axes, self.shape, channels, self.aligned, patch.stencil.for_weights, patch.by_warps)

    @functools.cached_property
    def input(self) -> Stage:
        """The tile of the input."""
        s = self.patch.stencil
        return self._stage(s.input, self.patch.axes, s.input_channels(self.channels))

    @functools.cached_property
    def output(self) -> Stage:
        """The tile of diff_dst in backward weights, or the one in which whole planes are put together."""
        axes = (PatchAxis(Axis(1, 1, 1, a.axis.spacing, 1, 0, 0, a.axis.end), a.outputs, 1) for a in self.patch.axes)
        return self._stage(self.patch.stencil.output, tuple(axes), self.channels)

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The tiles of a buffer."""
        return (self.input, self.output) if self.patch.stencil.for_weights else (self.input,)

    @property
    def sets(self) -> int:
        """The sets of lanes that a block has."""
        return self.channels // self.patch.lanes

    @property
    def inner_sets(self) -> int:
        """Those that go to neighbouring threads."""
        s = self.patch.stencil
        return 1 if s.in_planes and has_planes(s.output) and not self.patch.whole_planes else self.sets

    @property
    def shares(self) -> int:
        """How many times `inner_sets` threads it takes to make a team, which does one patch."""
        return self.sets // self.inner_sets * (self.patch.chunks if self.patch.stencil.for_weights else 1)

    @property
    def parts(self) -> int:
        """The blocks over which a team is spread."""
        return ceil_div(self.shares, self.threads // self.patch.workers // self.inner_sets)

    @property
    def teams(self) -> int:
        """In a block."""
        return min(
            self.threads // self.patch.workers // self.inner_sets // ceil_div(self.shares, self.parts),
            math.prod(self.shape) // self.patch.batch,
        )

    @property
    def channel_tiles(self) -> int:
        """The ranges of channels."""
        return ceil_div(self.patch.stencil.output.dims[1], self.channels)

    @functools.cached_property
    def tiles(self) -> int:
        """For each range of channels."""
        along = (a.tiles(n) for a, n in zip(self.patch.axes, self.shape[1:], strict=True))
        return ceil_div(self.patch.stencil.output.dims[0], self.shape[0]) * math.prod(along)

    @property
    def overhangs(self) -> bool:
        """Whether a patch that is summed can reach past the end of the output."""
        return self.patch.by_warps or any(a.axis.end % (a.outputs * a.axis.spacing) for a in self.patch.axes)

    @functools.cached_property
    def buffer_bytes(self) -> int:
        """Of one of the two."""
        return sum(stage.nbytes for stage in self.stages)

    @property
    def weights_bytes(self) -> int:
        """Outside backward weights, they follow the buffers."""
        return self.sets * self.patch.set_weights * self.patch.stencil.accumulator.itemsize

    def _shared_bytes(self, buffers: int) -> int:
        if self.patch.stencil.for_weights:
            sums = self.threads * (self.patch.sums + self.patch.lanes + 3)
            return max(buffers * self.buffer_bytes, sums * self.patch.stencil.accumulator.itemsize)
        return buffers * self.buffer_bytes + self.weights_bytes + (self.output.nbytes if self.patch.whole_planes else 0)

    @property
    def blocks_by_registers(self) -> int:
        """On an SM."""
        return min(_REGISTERS_PER_SM // (ceil_div(self.patch.registers, 8) * 8), _MAX_THREADS_PER_SM) // self.threads

    def _resident(self, buffers: int) -> int:
        return min(self.device.blocks_that_fit(self._shared_bytes(buffers) + 256), self.blocks_by_registers)

    @functools.cached_property
    def sharers(self) -> int:
        """The blocks that share the tiles of a range of channels."""
        if self.sharing != "even":
            return self.tiles if self.sharing == "each" else 1
        places = self._resident(2) * self.device.sm_count
        return min(max(places // (self.channel_tiles * self.parts), 1), self.tiles)

    @property
    def buffers(self) -> int:
        """A block that has one tile needs no second."""
        return 2 if self.sharers < self.tiles else 1

    @property
    def resident(self) -> int:
        """The blocks that fit on an SM."""
        return self._resident(self.buffers)

    @property
    def fits(self) -> bool:
        """Whether the device can run it, with partial sums that fit the scratchpad."""
        stencil = self.patch.stencil
        if not self.resident or max(self.tiles, self.blocks) >= 2**30:
            return False
        has_sums = stencil.for_weights and self.sharers > 1
        nbytes = self.sharers * stencil.conv.weights.size * stencil.accumulator.itemsize
        return not has_sums or 2 * nbytes < scratchpad_limit(stencil.conv)

    @property
    def shared_bytes(self) -> int:
        """Of a block."""
        return self._shared_bytes(self.buffers)

    @property
    def blocks(self) -> int:
        """Of the grid."""
        return self.sharers * self.channel_tiles * self.parts
