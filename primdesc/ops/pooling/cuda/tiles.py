"""The planner of kernels/pooling/tiles.cu: pooling through tiles in shared memory."""

import bisect
import math
import operator
import statistics
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo, bank_passes
from primdesc.cuda.plan.modes import dense_strides
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.pooling.cuda.patches import Axis, Patch, patches_of, require_small_window
from primdesc.ops.pooling.cuda.views import MAX_COUNT, View, adjacent_channels, dhw_divisors, tensors, view
from primdesc.ops.pooling.problem import PoolingProblem

_MAX_TILE_BYTES = 84 * 1024
_MIN_TILE_BYTES = 8 * 1024

# Measured on an H200.
_MAX_INNER = 15  # with more adjacent channels, even narrow vectors are faster
_THREADS = 128
_BLOCKS_PER_SM = 4
_TILE_BYTES = 56 * 1024
_WAVES = 3
_LANE_BYTES, _NARROW_LANE_BYTES = 8, 16  # of registers for one position in all lanes; planes of narrow types get more
_ROWS = 4, 6, 3, 2  # of windows in a patch
_RUN_COST_BYTES = 256  # what the bookkeeping of a run, or of a tile, takes as long as
_TILE_COST_BYTES = 4096
_PATCH_COST_BYTES = 150  # likewise for a warp's patches, and for one pass of a warp over the banks
_PASS_COST_BYTES = 16


class _Work(NamedTuple):
    """A problem as all its tiles see it. `views` are its input, output and workspace."""

    views: list[View]
    images: int
    groups: int
    lanes: int


class _Stage(NamedTuple):
    """The layout of one tensor's tile in shared memory."""

    pitches: Ints
    lane_pitch: int
    runs: int
    nbytes: int
    margin_bytes: int = 0  # of those, the ones before the tile
    is_read: bool = False


_NO_STAGE = _Stage((0, 0, 0), 0, 0, 0)


def plans(pool: PoolingProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield a plan for each shape of patch, best first."""
    require_small_window(pool)
    inner = adjacent_channels(*tensors(pool))
    require(
        inner == 1 or (inner <= _MAX_INNER and inner * pool.src.dtype.itemsize % 8),
        f"{inner} channels lie side by side, which is enough to load them without shared memory",
    )
    views = [_dense_view(tensor, inner) for tensor in tensors(pool)]
    images, groups = pool.src.dims[0], views[0].groups
    if images == 1 or all(v.image_stride == groups * v.group_stride for v in views):
        images, groups = 1, images * groups
    require(groups < 2**29, f"there are {groups} images times groups of channels; expected under 2**29")
    lane_bytes = _NARROW_LANE_BYTES if pool.src.dtype.itemsize <= 2 and inner == 1 else _LANE_BYTES
    lanes = min(lane_bytes // pool.math.itemsize, 1 << groups.bit_length() - 1)
    work = _Work(views, images, groups, lanes)
    smallest = [_Tile(work, patch, (1, 1, 1)) for patch in patches_of(pool, *((rows, 1) for rows in _ROWS))]
    least = min(tile.nbytes for tile in smallest)
    require(least <= _MAX_TILE_BYTES, f"the least tile has {least} bytes; expected at most {_MAX_TILE_BYTES}")
    tiles = [_grown(tile, device) for tile in smallest if tile.nbytes <= _MAX_TILE_BYTES]
    return (_plan(tile, device) for tile in sorted(tiles, key=_total_cost))


def _dense_view(tensor: Tensor, inner: int) -> View:
    """Return the view of a dense tensor, with the strides of its axes of size 1 filled in."""
    given = view(tensor, inner)
    d, h, w = given.sizes
    require(
        (given.group_stride, *given.strides) == dense_strides((given.groups, d, h, w, inner), range(5))[:4],
        f"{tensor.name} has the strides {tensor.strides}; expected each image to be dense, and one layout for all",
    )
    require(h * w * inner < MAX_COUNT, f"a slice of {tensor.name} has {h * w * inner} elements; expected under 2**30")
    return given._replace(group_stride=d * h * w * inner, strides=(h * w * inner, w * inner, inner))


class _Tile:
    """The work of a block in one iteration: `patches` along D, H and W, of `groups` groups for each of its lanes."""

    def __init__(self, work: _Work, patch: Patch, patches: Ints, groups: int = 1) -> None:
        self.work, self.patch, self.patches, self.groups = work, patch, patches, groups
        self.counts = tuple(map(ceil_div, patch.counts, patches))  # of tiles in an image
        self.run_for_each_row = self.counts[2] > 1
        self.run_for_each_slice = self.run_for_each_row or self.counts[1] > 1
        source, target, workspace = work.views
        taps = self._stage(workspace, patch.pool.backward) if patch.pool.workspace else _NO_STAGE
        self.stages = self._stage(source, is_read=True), self._stage(target, is_read=False), taps
        self.nbytes = sum([stage.nbytes * (1 + stage.is_read) for stage in self.stages])

    @property
    def sets(self) -> int:
        """The tiles that cover the groups of an image."""
        return ceil_div(self.work.groups, self.work.lanes * self.groups)

    @property
    def blocks(self) -> int:
        """The tiles of the whole problem."""
        return self.work.images * self.sets * math.prod(self.counts)

    @property
    def items(self) -> int:
        """The patches that the threads of a block share out."""
        return self.groups * math.prod(self.patches) * self.work.views[0].inner

    @property
    def cost(self) -> int:
        """The time to copy all the tiles, counted in bytes."""
        copying = sum(stage.nbytes + stage.runs * _RUN_COST_BYTES for stage in self.stages)
        return self.blocks * (copying + _TILE_COST_BYTES)

    def _stage(self, v: View, is_read: bool) -> _Stage:
        piece, lanes, patch = VECTOR_BYTES // v.tensor.dtype.itemsize, self.work.lanes, self.patch

        def apart(length: int, stride: int) -> int:
            """Return a pitch that keeps runs of `length` in separate pieces, and equals `stride` modulo a piece."""
            return length + piece + (stride - length) % piece

        box = map(Axis.reach, patch.axes, self.patches) if is_read else map(operator.mul, patch.shape, self.patches)
        d, h, w = map(min, box, v.sizes)
        pitch_h = apart(w * v.inner, v.strides[1]) if self.run_for_each_row else v.strides[1]
        pitch_d = apart(h * pitch_h, v.strides[0]) if self.run_for_each_slice else v.strides[0]
        lane_pitch = apart((self.groups - 1) * v.group_stride + d * pitch_d, self.groups * v.group_stride)
        runs = lanes * (d if self.run_for_each_slice else 1) * (h if self.run_for_each_row else 1)
        pitches = pitch_d, pitch_h, v.inner
        # Patches load from before and after the input, and ignore it. Margins keep that in shared memory.
        before = sum(map(operator.mul, patch.margins[0], pitches)) if is_read else 0
        after = sum(map(operator.mul, patch.margins[1], pitches)) if is_read else 0
        margin = ceil_div(before, piece)
        pieces = margin + ceil_div(lanes * lane_pitch + after, piece) + 1
        return _Stage(pitches, lane_pitch, runs, pieces * VECTOR_BYTES, margin * VECTOR_BYTES, is_read)


def _grown(smallest: _Tile, device: DeviceInfo) -> _Tile:
    """Return the cheapest tile that leaves room for several blocks on an SM, and work for every SM."""
    work, patch = smallest.work, smallest.patch
    total = sum(tensor.size * tensor.dtype.itemsize for tensor in (patch.pool.src, patch.pool.dst))
    fair_share = max(total // (device.sm_count * _BLOCKS_PER_SM), _MIN_TILE_BYTES)
    budget = max(min(_TILE_BYTES, device.shared_bytes // 3, fair_share), smallest.nbytes * 3 // 2)
    budget = min(budget, _MAX_TILE_BYTES)

    def longest(size: int, tile: Callable[[int], _Tile]) -> list[_Tile]:
        """Return `tile(n)` for the longest even part of `size` that fits the budget, if any does."""
        most = bisect.bisect_right(range(1, min(size, budget) + 1), budget, key=lambda n: tile(n).nbytes)
        return [tile(_evenly(size, most))] if most else []

    def along(axis: int, *outer: int) -> list[_Tile]:
        return longest(patch.counts[axis], lambda n: _Tile(work, patch, (*outer, n, *patch.counts[axis + 1 :])))

    if _Tile(work, patch, patch.counts).nbytes <= budget:
        return longest(smallest.sets, lambda groups: _Tile(work, patch, patch.counts, groups))[0]
    candidates = along(0)
    for depth in dict.fromkeys(_evenly(patch.counts[0], most) for most in (1, 4)):
        candidates += along(1, depth)
        for rows in dict.fromkeys(_evenly(patch.counts[1], most) for most in (1, 2, 4, 8)):
            candidates += along(2, depth, rows)
    return min(candidates, key=lambda tile: tile.cost)


def _evenly(total: int, most: int) -> int:
    """Return the size of the fewest equal parts of `total` that are at most `most`."""
    return ceil_div(total, ceil_div(total, most))


def _total_cost(tile: _Tile) -> float:
    """Return the cost of copying and pooling. Patches differ in shared loads, idle rows and bank conflicts."""

    def passes(v: View, stage: _Stage, steps: list[int]) -> float:
        """Return the mean passes over the banks for an access by the first warps, if patches lie `steps` apart."""
        pitches = (v.group_stride, *map(operator.mul, steps, stage.pitches), 1)
        words = (np.dot(pitches, items) * v.tensor.dtype.itemsize // 4).tolist()
        return statistics.fmean([bank_passes(words[first : first + WARP]) for first in range(0, len(words), WARP)])

    patch, views = tile.patch, tile.work.views
    items = np.unravel_index(np.arange(min(tile.items, _THREADS)), (tile.groups, *tile.patches, views[0].inner))
    read_steps = [(axis.first_input(axis.stride) - axis.first_input(0)) // axis.stride for axis in patch.axes]
    loads = patch.loads * passes(views[0], tile.stages[0], read_steps)
    stores = patch.outputs * passes(views[1], tile.stages[1], patch.shape)
    warps = tile.blocks * ceil_div(tile.items, WARP)
    return tile.cost / 2 + warps * (_PATCH_COST_BYTES + tile.work.lanes * (loads + stores) * _PASS_COST_BYTES)


def _plan(tile: _Tile, device: DeviceInfo) -> Plan:
    (views, _, groups, lanes), patch = tile.work, tile.patch
    inner = views[0].inner
    require(tile.blocks < 2**31, f"there are {tile.blocks} tiles; expected under 2**31")
    iterations = ceil_div(tile.blocks, device.sm_count * _BLOCKS_PER_SM * _WAVES)
    # Blocks that share a box take its sets in rotation. Those of one block must be a multiple of 16 bytes apart.
    unit = VECTOR_BYTES // math.gcd(VECTOR_BYTES, *(lanes * tile.groups * v.group_stride for v in views))
    box_blocks = min(ceil_div(tile.sets, iterations * unit) * unit, tile.sets)
    params = {}
    first_byte = 0
    for name, v, stage in zip(("input", "output", "workspace"), views, tile.stages, strict=True):
        buffer_bytes = stage.nbytes * (stage.is_read and box_blocks < tile.sets)
        pitches = *stage.pitches, v.group_stride if tile.groups > 1 else 0, stage.lane_pitch
        iteration_stride = box_blocks * lanes * tile.groups * v.group_stride
        layout = struct.pack("7i4xq", *pitches, first_byte + stage.margin_bytes, buffer_bytes, iteration_stride)
        params[name] = v.field()._replace(ctype=f"Staged<{v.tensor.dtype}>", data=v.field().data + layout)
        first_byte += stage.nbytes + buffer_bytes
    params |= {
        "channels": fields.divisor(patch.pool.src.dims[1]),
        "groups": fields.s32(groups),
        "lane_groups": fields.s32(tile.groups),
        "box_blocks": fields.divisor(box_blocks, 32),
        "tiles": dhw_divisors(tile.counts),
        "patches": dhw_divisors(tile.patches),
        "inner": fields.divisor(inner, 32),
        "items": fields.s32(tile.items),
    }
    needs_more_registers = patch.pool.backward and patch.loads * patch.outputs > 160
    config = {
        "threads": _THREADS,
        "blocks_per_sm": _BLOCKS_PER_SM - needs_more_registers,
        "lanes": lanes,
        "staged": True,
        "has_inner": inner > 1,
        "run_for_each_row": tile.run_for_each_row,
        "run_for_each_slice": tile.run_for_each_slice and patch.has_depth,
    }
    launch = patch.launch("pooling/tiles.cu", device, config, params, tile.blocks // tile.sets * box_blocks, first_byte)
    summary = (
        f"a thread computes {patch.name} positions of {lanes} channels, and a block takes "
        f"{'x'.join(map(str, tile.patches))} such patches of {tile.groups * lanes * inner} channels at a time."
    )
    return Plan(summary, (launch,), patch.name)
