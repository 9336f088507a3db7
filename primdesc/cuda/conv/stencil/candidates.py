"""The few tilings of a stencil that are worth an estimate."""

import functools
import itertools
import math
from collections.abc import Iterator

from primdesc.cuda.conv.stencil import costs
from primdesc.cuda.conv.stencil.axes import PatchAxis, ceil_div, even_share
from primdesc.cuda.conv.stencil.patches import Patch, patches
from primdesc.cuda.conv.stencil.stencil import Stencil
from primdesc.cuda.conv.stencil.tilings import Tiling
from primdesc.cuda.conv.stencil.warp_patches import WarpPatch, warp_patch
from primdesc.cuda.device import DeviceInfo
from primdesc.problems import Ints

_PATCHES = 2  # that are tiled
_THREADS, _MANY_THREADS = 128, 256
_RUN_BYTES = (64, 96)  # of a pixel's channels in a tile: shorter runs are slow to fetch, and longer leave more halo
_WHOLE_PIXEL_BYTES, _NARROW_BYTES = 192, 16
_SHORT_PLANE = 256  # positions; neighbouring planes of this size share many sectors of memory
_LARGE_FILTER = 49  # taps
_ONE_BLOCK_POSITIONS = 4096  # the most for which one block might sum a channel sooner than a second launch starts
_WARP_COLUMNS = (14, 8, 4)


def candidates(stencil: Stencil, device: DeviceInfo) -> list[Tiling]:
    """Only those that fit. There may be none."""
    ranked = sorted(patches(stencil), key=lambda patch: costs.rough_estimate(patch, device))
    tiled = filter(None, (list(_tilings(patch, device)) for patch in ranked))
    found = list(itertools.chain.from_iterable(itertools.islice(tiled, _PATCHES)))
    for patch in filter(None, (warp_patch(stencil, columns) for columns in _WARP_COLUMNS)):
        found += _warp_tilings(patch, device)
    positions = stencil.output.size // stencil.output.dims[1]
    if stencil.for_weights and not stencil.in_planes and positions <= _ONE_BLOCK_POSITIONS:
        for patch in ranked[:_PATCHES]:
            channels = _channels_in(patch, _NARROW_BYTES)
            found += _fitting(patch, device, _MANY_THREADS, channels, positions, ("one",))
    return found


def _tilings(patch: Patch, device: DeviceInfo) -> Iterator[Tiling]:
    stencil = patch.stencil
    is_large = stencil.conv.window.taps > _LARGE_FILTER
    narrow = [] if stencil.in_planes else [_channels_in(patch, n * _NARROW_BYTES) for n in (2, 1)]
    wanted = [_planes(patch)] if stencil.in_planes else _runs(patch) + narrow[:is_large]
    fitted = False
    for channels in dict.fromkeys([*wanted, *narrow, patch.lanes]):
        if fitted and channels not in wanted:
            return
        team = channels // patch.lanes * (patch.chunks if stencil.for_weights else 1)
        for threads in (_THREADS, _MANY_THREADS)[team > _THREADS // 2 : 1 + (is_large or team > _THREADS // 4)]:
            sharings = ("even",) if stencil.for_weights else ("even", "each")
            for tiling in _fitting(patch, device, threads, channels, max(threads // team, 1), sharings):
                fitted = True
                yield tiling


def _fitting(
    patch: Patch, device: DeviceInfo, threads: int, channels: int, budget: int, sharings: tuple[str, ...]
) -> list[Tiling]:
    """With the most patches in a tile, up to `budget`, for which any fits."""
    stencil = patch.stencil
    budget = min(budget, stencil.output.dims[0] * math.prod(a.patches for a in patch.axes))
    while budget and channels // patch.lanes <= threads:
        shape = _shape(patch.axes, stencil.output.dims[0], budget, stencil.in_planes)
        tilings = (Tiling(patch, device, threads, channels, shape, sharing) for sharing in sharings)
        if fitting := [tiling for tiling in tilings if tiling.fits]:
            return fitting[:1] if fitting[0].buffers == 1 else fitting
        budget //= 2
    return []


def _warp_tilings(patch: WarpPatch, device: DeviceInfo) -> Iterator[Tiling]:
    """A tile has 16 rows: of one image if that wastes no more, or else 8 each of two slices, columns or images."""
    d, h, w = patch.axes
    if -h.patches % 16 == -h.patches % 8:
        shape = 1, 1, 16, 1
    else:
        shape = (1, 2, 8, 1) if d.patches > 1 else (1, 1, 8, 2) if w.patches % 2 == 0 else (2, 1, 8, 1)
    channels = _runs(patch)[0]
    warps = channels // patch.lanes
    threads = warps * even_share(patch.chunks, _MANY_THREADS * 3 // 2 // patch.workers // warps) * patch.workers
    if (tiling := Tiling(patch, device, threads, channels, shape, "even")).fits:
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


def _runs(patch: Patch) -> list[int]:
    """The run that leaves the fewest lanes idle, and whole pixels if those are short."""
    source, outputs = patch.stencil.input, patch.stencil.output.dims[1]
    run = min((_channels_in(patch, nbytes) for nbytes in _RUN_BYTES), key=lambda channels: -outputs % channels)
    pixel_bytes = source.dims[1] * source.dtype.itemsize
    return [run, _channels_in(patch, pixel_bytes)] if pixel_bytes <= _WHOLE_PIXEL_BYTES else [run]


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
