"""How blocks share out a stencil: the channels that each owns, the shape of its tiles, and which tiles it takes."""

import math
from typing import Literal, Self

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda.limits import scratchpad_limit
from primdesc.ops.convolution.cuda.stencil.geometry import Axis, has_planes
from primdesc.ops.convolution.cuda.stencil.patches import Patch, PatchAxis
from primdesc.ops.convolution.cuda.stencil.tiles import HaloTile, PlanesTile

# The tiles of a range of channels are split evenly among the resident blocks, get a block each, or all go to one.
Schedule = Literal["even", "each", "one"]

_SM_REGISTERS, _MAX_SM_THREADS = 65536, 1024
_MAX_PERSISTENT_TILES = 48  # over a longer stream, blocks that share lines of memory drift apart


class Tiling:
    """A block owns `channels` output channels. A tile has `shape`: images, then patches along D, H and W.

    One that stands in for another copies by elements. kernels/conv/stencil/mainloop.cuh shows how threads are dealt.
    """

    def __init__(
        self,
        patch: Patch,
        device: DeviceInfo,
        threads: int,
        channels: int,
        shape: Ints,
        schedule: Schedule = "even",
        stands_in_for: "Tiling | None" = None,
    ) -> None:
        s, (d, h, w) = patch.stencil, patch.axes
        self.patch, self.device, self.threads, self.channels = patch, device, threads, channels
        self.shape, self.aligned = shape, stands_in_for is None
        self.channel_tiles = ceil_div(s.output.dims[1], channels)
        self.tiles = ceil_div(s.output.dims[0], shape[0]) * d.tiles(shape[1]) * h.tiles(shape[2]) * w.tiles(shape[3])

        # A set is the channels of one patch. The inner ones go to neighbouring workers, and the rest are outer tasks.
        self.sets = channels // patch.channels
        self.inner_sets = 1 if s.in_planes and has_planes(s.output) and not patch.whole_planes else self.sets
        tasks, room = self.sets // self.inner_sets * patch.tasks, threads // patch.threads // self.inner_sets
        self.task_blocks = ceil_div(tasks, room)
        self.block_tasks = ceil_div(tasks, self.task_blocks)
        self.parallel_patches = min(room // self.block_tasks, math.prod(shape) // patch.batch)

        # The output has a tile in wgrad, which loads diff_dst, and where whole planes are put together.
        self.input = self._tile(s.input, patch.axes, max(channels // s.group_outputs, 1) * s.group_inputs)
        self.all_tiles = [self.input]
        if s.is_wgrad or patch.whole_planes:
            axes = (PatchAxis(Axis(1, 1, 1, a.axis.spacing, 1, 0, 0, a.axis.end), a.outputs, 1) for a in patch.axes)
            self.all_tiles.append(self._tile(s.output, tuple(axes), channels))
        self.stage_bytes = sum(tile.nbytes for tile in self.all_tiles) if s.is_wgrad else self.input.nbytes
        self.weights_bytes = self.sets * patch.set_weights * s.accumulator.itemsize

        self.register_occupancy = min(_SM_REGISTERS // round_up(patch.registers, 8), _MAX_SM_THREADS) // threads
        self._follow(schedule, stands_in_for.splits if stands_in_for else self.tiles)
        is_tight = self.occupancy < 2 or self.tiles > _MAX_PERSISTENT_TILES * self.splits
        if is_tight and self.aligned and not s.is_wgrad and not patch.whole_planes:
            self._follow("each", self.tiles)

    def _tile(self, tensor: Tensor, axes: tuple[PatchAxis, ...], channels: int) -> HaloTile | PlanesTile:
        if self.patch.whole_planes:
            return PlanesTile(tensor, axes, self.shape[0], channels)
        return HaloTile(self.patch, tensor, axes, self.shape, channels, self.aligned)

    def _follow(self, schedule: Schedule, most_splits: int) -> None:
        """Settle the grid, in which `splits` blocks share the tiles of each range of channels."""
        ranges = self.channel_tiles * self.task_blocks
        even = min(max(self._occupancy(stages=2) * self.device.sm_count // ranges, 1), most_splits)
        self.schedule, self.splits = schedule, {"even": even, "each": self.tiles, "one": 1}[schedule]
        self.blocks = self.splits * ranges
        self.stages = 2 if self.splits < self.tiles else 1
        self.shared_bytes, self.occupancy = self._shared_bytes(self.stages), self._occupancy(self.stages)

    def _shared_bytes(self, stages: int) -> int:
        patch = self.patch
        if patch.stencil.is_wgrad:  # at the end, the sums of all threads take over the stages
            sums = self.threads * (patch.sums + patch.channels + 3)
            return max(stages * self.stage_bytes, sums * patch.stencil.accumulator.itemsize)
        return stages * self.stage_bytes + self.weights_bytes + sum(tile.nbytes for tile in self.all_tiles[1:])

    def _occupancy(self, stages: int) -> int:
        return min(self.device.blocks_that_fit(self._shared_bytes(stages) + 256), self.register_occupancy)

    @property
    def name(self) -> str:
        """The name of its variant."""
        shape = "x".join(map(str, self.shape))
        return f"{self.patch.name}-c{self.channels}-{shape}-t{self.threads}-{self.schedule}"

    @property
    def fits(self) -> bool:
        """Whether the device can run it, with partial sums that fit the scratchpad."""
        s = self.patch.stencil
        if not self.occupancy or max(self.tiles, self.blocks) >= 2**30:
            return False
        nbytes = self.splits * s.conv.weights.size * s.accumulator.itemsize
        return not s.is_wgrad or self.splits == 1 or 2 * nbytes < scratchpad_limit(s.conv)

    def by_elements(self) -> Self | None:
        """Return the same tiling for tensors at any address, if it fits."""
        patch = self.patch
        if patch.whole_planes:
            patch = Patch(patch.stencil, patch.channels, patch.axes, whole_planes=False)
        tiling = type(self)(patch, self.device, self.threads, self.channels, self.shape, self.schedule, self)
        return tiling if tiling.fits else None
