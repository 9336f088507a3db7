"""The few tilings of a stencil that are worth an estimate."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.cuda.stencil import costs
from primdesc.ops.convolution.cuda.stencil.axes import PatchAxis, even_share
from primdesc.ops.convolution.cuda.stencil.patch import Patch
from primdesc.ops.convolution.cuda.stencil.patches import patches, whole_plane_patches
from primdesc.ops.convolution.cuda.stencil.stencil import Stencil
from primdesc.ops.convolution.cuda.stencil.tilings import Tiling
from primdesc.ops.convolution.cuda.stencil.warp_patches import WarpPatch, warp_patch
from primdesc.ops.convolution.cuda.stencil.whole_planes import fewest_planes, suits_whole_planes

# Chosen on an H200.
_PATCHES = 2  # that are tiled
_WARP, _THREADS, _MANY_THREADS = 32, 128, 256
_RUN_BYTES = (64, 96)  # of a pixel's channels in a tile: shorter runs are slow to fetch, and longer leave more halo
_NARROW_BYTES = 16
_TILE_BYTES = 288  # for a thread; with more, too few blocks share an SM to hide each other's waits
# Over a long stream, blocks that share lines of memory drift apart, and each fetches them for itself.
_LONG_STREAM_BYTES, _LONG_RUN_BYTES, _MAX_TURNS = 200e6, (128, 96, 64), 48
_SHORT_PLANE = 256  # positions; neighbouring planes of this size share many sectors of memory
_LARGE_FILTER = 49  # taps
_ONE_BLOCK_POSITIONS = 4096  # the most for which one block might sum a channel sooner than a second launch starts


def candidates(stencil: Stencil, device: DeviceInfo) -> list[Tiling]:
    """Only those that fit. There may be none."""
    ranked = _ranked(patches(stencil), device)
    tiled = filter(None, (_tilings(patch, device) for patch in ranked))
    found = list(itertools.chain.from_iterable(itertools.islice(tiled, _PATCHES)))
    if by_warps := warp_patch(stencil):
        found += _warp_tilings(by_warps, device)
    if stencil.in_planes and suits_whole_planes(stencil):
        for patch in _ranked(whole_plane_patches(stencil), device)[:_PATCHES]:
            found += _whole_plane_tilings(patch, device)
    positions = stencil.output.size // stencil.output.dims[1]
    if stencil.for_weights and not stencil.in_planes and positions <= _ONE_BLOCK_POSITIONS:
        for patch in ranked[:_PATCHES]:
            channels = _channels_in(patch, _NARROW_BYTES)
            found += _fitting(patch, device, _MANY_THREADS, channels, positions, "one")
    return found


def _ranked(options: Iterable[Patch], device: DeviceInfo) -> list[Patch]:
    return sorted(options, key=lambda p: (max(p.tile_bytes, _TILE_BYTES), costs.rough_estimate(p, device)))


def _tilings(patch: Patch, device: DeviceInfo) -> list[Tiling]:
    """With the usual channels, or the most that fit. A large filter's halo makes it worth trying fewer."""
    stencil = patch.stencil
    is_large = stencil.conv.window.taps > _LARGE_FILTER
    narrow = [] if stencil.in_planes else [_channels_in(patch, n * _NARROW_BYTES) for n in (2, 1)]
    usual = _planes(patch) if stencil.in_planes else _run(patch)
    found: list[Tiling] = []
    for index, channels in enumerate(dict.fromkeys([usual, *narrow, patch.lanes])):
        if found and index > is_large:
            break
        team = channels // patch.lanes * (patch.chunks if stencil.for_weights else 1)
        for threads in (_THREADS, _MANY_THREADS)[team > _THREADS // 2 : 1 + (is_large or team > _THREADS // 2)]:
            found += _fitting(patch, device, threads, channels, max(threads // team, 1), "even")
    return found


def _fitting(patch: Patch, device: DeviceInfo, threads: int, channels: int, budget: int, sharing: str) -> list[Tiling]:
    """The one with the most patches in a tile, up to `budget`, if any fits."""
    stencil = patch.stencil
    budget = min(budget, stencil.output.dims[0] * math.prod(a.patches for a in patch.axes))
    while budget and channels // patch.lanes <= threads:
        shape = _shape(patch.axes, stencil.output.dims[0], budget, stencil.in_planes)
        tiling = Tiling(patch, device, threads, channels, shape, sharing)
        if not stencil.for_weights and (tiling.resident < 2 or tiling.tiles > _MAX_TURNS * tiling.sharers):
            tiling = replace(tiling, sharing="each")
        if tiling.fits:
            return [tiling]
        budget //= 2
    return []


def _warp_tilings(patch: WarpPatch, device: DeviceInfo) -> Iterator[Tiling]:
    """A tile has 16 rows: of one image if that wastes no more, or else 8 each of two slices, columns or images."""
    d, h, w = patch.axes
    if -h.patches % 16 == -h.patches % 8:
        shape = 1, 1, 16, 1
    else:
        shape = (1, 2, 8, 1) if d.patches > 1 else (1, 1, 8, 2) if w.patches % 2 == 0 else (2, 1, 8, 1)
    narrow = [_channels_in(patch, 2 * _NARROW_BYTES)] * (patch.chunks > 1)
    for channels in dict.fromkeys([_run(patch), *narrow]):
        warps = channels // patch.lanes
        threads = warps * even_share(patch.chunks, _MANY_THREADS // _WARP // warps) * _WARP
        if (tiling := Tiling(patch, device, threads, channels, shape, "even")).fits:
            yield tiling


def _whole_plane_tilings(patch: Patch, device: DeviceInfo) -> Iterator[Tiling]:
    """As many planes as a block has threads for: of one image, up to a warp's worth, and then of more images."""
    stencil, unit = patch.stencil, fewest_planes(patch.stencil)
    images, channels = stencil.output.dims[:2]
    shape = tuple(a.patches for a in patch.axes)
    work = math.prod(shape) * (patch.chunks if stencil.for_weights else 1)
    threads = _THREADS if work * unit <= _THREADS else _MANY_THREADS
    if work * unit <= threads:
        planes = even_share(ceil_div(channels, unit), min(threads // work, _WARP) // unit) * unit
        tiling = Tiling(patch, device, threads, planes, (even_share(images, threads // work // planes), *shape), "even")
        if tiling.fits:
            yield tiling


def _channels_in(patch: Patch, nbytes: int) -> int:
    """The output channels that read about so many bytes of a pixel: whole groups, or an even part of one."""
    stencil = patch.stencil
    groups = min(max(nbytes // (stencil.input.dtype.itemsize * stencil.group_inputs), 1), stencil.conv.groups)
    if stencil.depthwise:
        return ceil_div(groups, patch.lanes) * patch.lanes
    sets = stencil.group_outputs // patch.lanes
    most = _THREADS // 4
    if sets > most:
        return max(n for n in range(1, most + 1) if sets % n == 0) * patch.lanes
    return min(groups, most // sets) * stencil.group_outputs


def _run(patch: Patch) -> int:
    """The channels of the run that leaves the fewest lanes idle."""
    stencil = patch.stencil
    is_long = sum(t.size * t.dtype.itemsize for t in (stencil.input, stencil.output)) > _LONG_STREAM_BYTES
    options = (_channels_in(patch, nbytes) for nbytes in (_LONG_RUN_BYTES if is_long else _RUN_BYTES))
    return min(options, key=lambda channels: -stencil.output.dims[1] % channels)


def _planes(patch: Patch) -> int:
    """The output channels of enough groups to keep a block busy."""
    stencil = patch.stencil
    work = stencil.output.dims[0] * math.prod(a.patches for a in patch.axes) * stencil.group_outputs // patch.lanes
    least = 4 if math.prod(stencil.input.dims[2:]) <= _SHORT_PLANE else 1
    groups = max(_THREADS // (work * (patch.chunks if stencil.for_weights else 1)), least)
    return _channels_in(patch, groups * stencil.input.dtype.itemsize * stencil.group_inputs)


@functools.lru_cache(maxsize=1024)
def _shape(axes: tuple[PatchAxis, ...], images: int, budget: int, in_planes: bool) -> Ints:
    """At most `budget` patches, with few tiles and little halo."""
    d, h, w = axes

    def options(axis: PatchAxis, room: int) -> set[int]:
        count = axis.patches
        return {even_share(count, min(1 << shift, room)) for shift in range(min(room, count).bit_length() + 1)}

    def cost(shape: Ints) -> float:
        tiles = ceil_div(images, shape[0]) * d.tiles(shape[1]) * h.tiles(shape[2]) * w.tiles(shape[3])
        row = w.span(w.axis.kernel, shape[3]) + (16 if in_planes else 0)  # short rows waste parts of sectors
        inputs = shape[0] * d.span(d.axis.kernel, shape[1]) * h.span(h.axis.kernel, shape[2]) * row
        return tiles * (inputs + budget * d.advance * h.advance * w.advance)

    shapes = []
    for columns in options(w, budget):
        for slices in options(d, budget // columns):
            rows = even_share(h.patches, budget // columns // slices)
            shapes.append((even_share(images, budget // columns // slices // rows), slices, rows, columns))
    return min(sorted(shapes), key=cost)
