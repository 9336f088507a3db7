"""The planner of kernels/pooling/tiles.cu: pooling through tiles in shared memory."""

import bisect
import functools
import math
import operator
import statistics
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, Plan
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.pooling.cuda.patches import Patch, require_small_window
from primdesc.ops.pooling.cuda.views import MAX_COUNT, View, adjacent_channels, dhw_divisors, tensors, view
from primdesc.ops.pooling.problem import PoolingProblem

_MAX_TILE_BYTES = 84 * 1024
_MIN_TILE_BYTES = 8 * 1024
_BANKS = 32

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


class _Tile(NamedTuple):
    """The work of a block in one iteration: `patches` along D, H and W, of `groups` groups for each of its lanes."""

    patches: Ints
    groups: int = 1


class _Stage(NamedTuple):
    """The layout of one tensor's tile in shared memory."""

    pitches: Ints
    lane_pitch: int
    runs: int
    nbytes: int
    margin_bytes: int = 0  # of those, the ones before the tile
    is_read: bool = False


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
    patches = dict.fromkeys(Patch.of(pool, rows, 1) for rows in _ROWS)
    tilers = [_Tiler(patch, views, images, groups, lanes, device) for patch in patches]
    least = min(tiler.least_bytes for tiler in tilers)
    require(least <= _MAX_TILE_BYTES, f"the least tile has {least} bytes; expected at most {_MAX_TILE_BYTES}")
    for tiler in sorted((t for t in tilers if t.least_bytes <= _MAX_TILE_BYTES), key=_Tiler.total_cost):
        yield tiler.plan()


def _dense_view(tensor: Tensor, inner: int) -> View:
    """Return the view of a dense tensor, with the strides of its axes of size 1 filled in."""
    given = view(tensor, inner)
    d, h, w = given.sizes
    dense = given._replace(group_stride=d * h * w * inner, strides=(h * w * inner, w * inner, inner))
    sizes = (given.groups, d, h, w)
    pairs = zip((given.group_stride, *given.strides), (dense.group_stride, *dense.strides), sizes, strict=True)
    require(
        all(stride == expected for stride, expected, size in pairs if size > 1),
        f"{tensor.name} has the strides {tensor.strides}; expected each image to be dense, and one layout for all",
    )
    require(h * w * inner < MAX_COUNT, f"a slice of {tensor.name} has {h * w * inner} elements; expected under 2**30")
    return dense


class _Tiler:
    """Sizes the tiles of one problem. `views` are its input, output and workspace."""

    def __init__(
        self, patch: Patch, views: list[View], images: int, groups: int, lanes: int, device: DeviceInfo
    ) -> None:
        self.patch, self.views, self.images, self.groups, self.lanes = patch, views, images, groups, lanes
        self.device, self.counts = device, patch.counts
        # Patches load from this far before and after the input, and ignore it. Margins keep that in shared memory.
        axes = zip(patch.axes, self.counts, views[0].sizes, strict=True)
        self.overhangs = (
            [max(-axis.first_input(0), 0) for axis in patch.axes],
            [max(axis.first_input(count - 1) + axis.span - size, 0) for axis, count, size in axes],
        )
        self.least_bytes = self._bytes(_Tile((1, 1, 1)))

    @functools.cached_property
    def tile(self) -> _Tile:
        """The cheapest tile that leaves room for several blocks on an SM, and work for every SM."""
        pool, device = self.patch.pool, self.device
        total = sum(tensor.size * tensor.dtype.itemsize for tensor in (pool.src, pool.dst))
        fair_share = max(total // (device.sm_count * _BLOCKS_PER_SM), _MIN_TILE_BYTES)
        budget = max(min(_TILE_BYTES, device.shared_bytes // 3, fair_share), self.least_bytes * 3 // 2)
        return min(self._candidates(min(budget, _MAX_TILE_BYTES)), key=self._cost)

    def total_cost(self) -> float:
        """Return the cost of copying and pooling. Patches differ in shared loads, idle rows and bank conflicts."""
        tile, axes = self.tile, self.patch.axes
        reads, writes, _ = self._stages(tile)
        read_steps = [axis.first_input(axis.stride) - axis.first_input(0) for axis in axes]
        loads = self.patch.loads * self._passes(
            self.views[0], reads, [step // axis.stride for step, axis in zip(read_steps, axes, strict=True)]
        )
        stores = self.patch.outputs * self._passes(self.views[1], writes, [axis.outputs for axis in axes])
        warps = self._blocks(tile) * ceil_div(self._items(tile), WARP)
        return self._cost(tile) / 2 + warps * (_PATCH_COST_BYTES + self.lanes * (loads + stores) * _PASS_COST_BYTES)

    def _passes(self, v: View, stage: _Stage, steps: list[int]) -> float:
        """Return the mean passes over the banks for an access by the first warps, if patches lie `steps` apart."""
        shape = (self.tile.groups, *self.tile.patches, v.inner)
        pitches = (v.group_stride, *map(operator.mul, steps, stage.pitches), 1)
        items = np.arange(min(math.prod(shape), _THREADS))
        words = np.dot(pitches, np.unravel_index(items, shape)) * v.tensor.dtype.itemsize // 4
        warps = (np.unique(words[first : first + WARP]) for first in range(0, len(words), WARP))
        return statistics.fmean(np.bincount(warp % _BANKS).max() for warp in warps)

    def _items(self, tile: _Tile) -> int:
        return tile.groups * math.prod(tile.patches) * self.views[0].inner

    def plan(self) -> Plan:
        """Return the plan that uses `self.tile`."""
        pool, device, tile, lanes, inner = self.patch.pool, self.device, self.tile, self.lanes, self.views[0].inner
        blocks = self._blocks(tile)
        require(blocks < 2**31, f"there are {blocks} tiles; expected under 2**31")

        sets = ceil_div(self.groups, lanes * tile.groups)
        iterations = ceil_div(blocks, device.sm_count * _BLOCKS_PER_SM * _WAVES)
        # Blocks that share a box take its sets in rotation. Those of one block must be a multiple of 16 bytes apart.
        set_strides = [lanes * tile.groups * v.group_stride for v in self.views]
        unit = VECTOR_BYTES // math.gcd(VECTOR_BYTES, *set_strides)
        box_blocks = min(ceil_div(sets, iterations * unit) * unit, sets)
        blocks = blocks // sets * box_blocks
        staged, first_byte = {}, 0
        for name, v, stage in zip(("input", "output", "workspace"), self.views, self._stages(tile), strict=True):
            buffer_bytes = stage.nbytes * (stage.is_read and box_blocks < sets)
            staged[name] = _staged(v, stage, tile, first_byte + stage.margin_bytes, buffer_bytes, box_blocks * lanes)
            first_byte += stage.nbytes + buffer_bytes
        params = {
            **staged,
            "channels": fields.divisor(pool.src.dims[1]),
            "groups": fields.s32(self.groups),
            "lane_groups": fields.s32(tile.groups),
            "box_blocks": fields.divisor(box_blocks, 32),
            "tiles": dhw_divisors(self._tiles(tile)),
            "patches": dhw_divisors(tile.patches),
            "inner": fields.divisor(inner, 32),
            "items": fields.s32(self._items(tile)),
        }
        needs_more_registers = pool.backward and self.patch.loads * self.patch.outputs > 160
        config: dict[str, Constant] = {
            "threads": _THREADS,
            "blocks_per_sm": _BLOCKS_PER_SM - needs_more_registers,
            "lanes": lanes,
            "staged": True,
            "has_inner": inner > 1,
            "run_for_each_row": self._splits(tile)[1],
            "run_for_each_slice": self._splits(tile)[0] and self.patch.has_depth,
        }
        launch = self.patch.launch("pooling/tiles.cu", device, config, params, blocks, first_byte)
        summary = (
            f"a thread computes {self.patch.name} positions of {lanes} channels, and a block takes "
            f"{'x'.join(map(str, tile.patches))} such patches of {tile.groups * lanes * inner} channels at a time."
        )
        return Plan(summary, (launch,), self.patch.name)

    def _candidates(self, budget: int) -> Iterator[_Tile]:
        """Yield tiles that fit the budget, each grown along one axis as far as it goes."""

        def grown(total: int, patches: tuple[int | None, ...]) -> Iterator[_Tile]:
            def tile(n: int) -> _Tile:
                return _Tile(tuple(n if size is None else size for size in patches), 1 if None in patches else n)

            most = bisect.bisect_right(range(1, min(total, budget) + 1), budget, key=lambda n: self._bytes(tile(n)))
            if most:
                yield tile(_evenly(total, most))

        d, h, w = self.counts
        if self._bytes(_Tile(self.counts)) <= budget:
            yield from grown(ceil_div(self.groups, self.lanes), self.counts)
            return
        yield from grown(d, (None, h, w))
        for depth in dict.fromkeys(_evenly(d, most) for most in (1, 4)):
            yield from grown(h, (depth, None, w))
            for rows in dict.fromkeys(_evenly(h, most) for most in (1, 2, 4, 8)):
                yield from grown(w, (depth, rows, None))

    def _stages(self, tile: _Tile) -> list[_Stage]:
        axes, pool = self.patch.axes, self.patch.pool
        reads = [axis.reach(n) for axis, n in zip(axes, tile.patches, strict=True)]
        writes = [axis.outputs * n for axis, n in zip(axes, tile.patches, strict=True)]
        read = (True, False, pool.backward)
        stages = [self._stage(v, reads if r else writes, tile, r) for v, r in zip(self.views, read, strict=True)]
        return stages if pool.workspace else [*stages[:2], _Stage((0, 0, 0), 0, 0, 0)]

    def _stage(self, v: View, box: list[int], tile: _Tile, is_read: bool) -> _Stage:
        piece = VECTOR_BYTES // v.tensor.dtype.itemsize

        def apart(length: int, stride: int) -> int:
            """Return a pitch that keeps runs of `length` in separate pieces, and equals `stride` modulo a piece."""
            return length + piece + (stride - length) % piece

        d, h, w = map(min, box, v.sizes)
        split_d, split_h = self._splits(tile)
        pitch_h = apart(w * v.inner, v.strides[1]) if split_h else v.strides[1]
        pitch_d = apart(h * pitch_h, v.strides[0]) if split_d else v.strides[0]
        lane_pitch = apart((tile.groups - 1) * v.group_stride + d * pitch_d, tile.groups * v.group_stride)
        runs = self.lanes * (d if split_d else 1) * (h if split_h else 1)
        pitches = pitch_d, pitch_h, v.inner
        before, after = (sum(map(operator.mul, side, pitches)) * is_read for side in self.overhangs)
        margin = ceil_div(before, piece)
        pieces = margin + ceil_div(self.lanes * lane_pitch + after, piece) + 1
        return _Stage(pitches, lane_pitch, runs, pieces * VECTOR_BYTES, margin * VECTOR_BYTES, is_read)

    def _splits(self, tile: _Tile) -> tuple[bool, bool]:
        """Return whether each slice of a tile is a run of its own, and whether each row is."""
        rows = tile.patches[2] < self.counts[2]
        return rows or tile.patches[1] < self.counts[1], rows

    def _bytes(self, tile: _Tile) -> int:
        return sum(stage.nbytes * (1 + stage.is_read) for stage in self._stages(tile))

    def _tiles(self, tile: _Tile) -> Ints:
        return tuple(ceil_div(count, n) for count, n in zip(self.counts, tile.patches, strict=True))

    def _blocks(self, tile: _Tile) -> int:
        return self.images * ceil_div(self.groups, self.lanes * tile.groups) * math.prod(self._tiles(tile))

    def _cost(self, tile: _Tile) -> int:
        copying = sum(stage.nbytes + stage.runs * _RUN_COST_BYTES for stage in self._stages(tile))
        return self._blocks(tile) * (copying + _TILE_COST_BYTES)


def _evenly(total: int, most: int) -> int:
    """Return the size of the fewest equal parts of `total` that are at most `most`."""
    return ceil_div(total, ceil_div(total, most))


def _staged(v: View, stage: _Stage, tile: _Tile, first_byte: int, buffer_bytes: int, rotation_lanes: int) -> Field:
    """Return the kernel's `Staged` for one tensor."""
    viewed, group_pitch = v.field(), v.group_stride if tile.groups > 1 else 0
    layout = *stage.pitches, group_pitch, stage.lane_pitch, first_byte, buffer_bytes
    data = viewed.data + struct.pack("7i4xq", *layout, rotation_lanes * tile.groups * v.group_stride)
    return viewed._replace(ctype=f"Staged<{v.tensor.dtype}>", data=data)
