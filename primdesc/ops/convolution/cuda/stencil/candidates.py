"""The few tilings of a stencil that are worth an estimate."""

import itertools
import math
from collections.abc import Iterable, Iterator

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.cuda.stencil.costs import patch_microseconds
from primdesc.ops.convolution.cuda.stencil.geometry import Stencil, even_share
from primdesc.ops.convolution.cuda.stencil.patches import Patch, PatchAxis, mma_patch, thread_patches
from primdesc.ops.convolution.cuda.stencil.tiles import suits_whole_planes
from primdesc.ops.convolution.cuda.stencil.tilings import Schedule, Tiling

# All of these were chosen on an H200.
_PATCHES = 2  # of each kind that are tiled
_THREADS, _MANY_THREADS = 128, 256
_RUN_BYTES = (64, 96)  # of a pixel's channels in a tile: shorter runs are slow to fetch, and longer leave more halo
# Over a long stream, blocks that share lines of memory drift apart, and each fetches them for itself.
_LONG_STREAM_BYTES, _LONG_RUN_BYTES = 200e6, (128, 96, 64)
_TILE_BYTES = 288  # for a thread; with more, too few blocks share an SM to hide each other's waits
_SHORT_PLANE = 256  # positions; neighbouring planes of this size share many sectors of memory
_LARGE_FILTER = 49  # taps
_ONE_BLOCK_POSITIONS = 4096  # the most for which one block might sum a channel sooner than a second launch starts


def candidates(stencil: Stencil, device: DeviceInfo) -> list[Tiling]:
    """Return the tilings that fit the device. There may be none."""
    ranked = _ranked(thread_patches(stencil), device)
    tiled = filter(None, (_halo_tilings(patch, device) for patch in ranked))
    found = list(itertools.chain.from_iterable(itertools.islice(tiled, _PATCHES)))
    if on_tensor_cores := mma_patch(stencil):
        found += _mma_tilings(on_tensor_cores, device)
    if suits_whole_planes(stencil):
        for patch in _ranked(thread_patches(stencil, whole_planes=True), device)[:_PATCHES]:
            found += _whole_plane_tilings(patch, device)
    positions = stencil.output.size // stencil.output.dims[1]
    if stencil.is_wgrad and not stencil.in_planes and positions <= _ONE_BLOCK_POSITIONS:
        for patch in ranked[:_PATCHES]:
            found += _largest(patch, device, _MANY_THREADS, _channels_in(patch, VECTOR_BYTES), positions, "one")
    return found


def _ranked(patches: Iterable[Patch], device: DeviceInfo) -> list[Patch]:
    return sorted(patches, key=lambda patch: (max(patch.tile_bytes, _TILE_BYTES), patch_microseconds(patch, device)))


def _halo_tilings(patch: Patch, device: DeviceInfo) -> list[Tiling]:
    """Return tilings with the usual channels, or the most that fit. A large filter's halo makes fewer worth a try."""
    is_large = patch.stencil.conv.window.taps > _LARGE_FILTER
    if patch.stencil.in_planes:
        options = [_plane_channels(patch)]
    else:
        options = [_run_channels(patch), _channels_in(patch, 2 * VECTOR_BYTES), _channels_in(patch, VECTOR_BYTES)]
    found: list[Tiling] = []
    for index, channels in enumerate(dict.fromkeys([*options, patch.channels])):
        if found and index > is_large:
            break
        patch_threads = channels // patch.channels * patch.tasks
        blocks = [_MANY_THREADS] if patch_threads > _THREADS // 2 else [_THREADS, _MANY_THREADS][: 1 + is_large]
        for threads in blocks:
            found += _largest(patch, device, threads, channels, max(threads // patch_threads, 1), "even")
    return found


def _largest(patch: Patch, device: DeviceInfo, threads: int, channels: int, most: int, how: Schedule) -> list[Tiling]:
    """Return the tiling with the most patches in a tile, up to `most`, if any fits."""
    most = min(most, patch.stencil.output.dims[0] * patch.per_image)
    while most and channels // patch.channels <= threads:
        if (tiling := Tiling(patch, device, threads, channels, _shape(patch, most), how)).fits:
            return [tiling]
        most //= 2
    return []


def _mma_tilings(patch: Patch, device: DeviceInfo) -> Iterator[Tiling]:
    """Yield tiles of 16 rows: of one image if that wastes no more, or else 8 each of two slices, columns or images."""
    d, h, w = patch.axes
    if -h.patches % 16 == -h.patches % 8:
        shape = 1, 1, 16, 1
    else:
        shape = (1, 2, 8, 1) if d.patches > 1 else (1, 1, 8, 2) if w.patches % 2 == 0 else (2, 1, 8, 1)
    narrow = [_channels_in(patch, 2 * VECTOR_BYTES)] * (patch.chunks > 1)
    for channels in dict.fromkeys([_run_channels(patch), *narrow]):
        warps = channels // patch.channels
        threads = warps * even_share(patch.chunks, _MANY_THREADS // WARP // warps) * WARP
        if (tiling := Tiling(patch, device, threads, channels, shape)).fits:
            yield tiling


def _whole_plane_tilings(patch: Patch, device: DeviceInfo) -> Iterator[Tiling]:
    """Yield a tile with as many planes as there are threads for: up to a warp's worth of each of several images."""
    s, plane_threads = patch.stencil, patch.per_image * patch.tasks
    plane_bytes = (math.prod(tensor.dims[2:]) * tensor.dtype.itemsize for tensor in (s.input, s.output))
    unit = VECTOR_BYTES // math.gcd(VECTOR_BYTES, *plane_bytes)  # the fewest planes that fill whole vectors
    threads = _THREADS if plane_threads * unit <= _THREADS else _MANY_THREADS
    if (room := threads // plane_threads) >= unit:
        planes = even_share(ceil_div(s.output.dims[1], unit), min(room, WARP) // unit) * unit
        shape = even_share(s.output.dims[0], room // planes), *(a.patches for a in patch.axes)
        if (tiling := Tiling(patch, device, threads, planes, shape)).fits:
            yield tiling


def _channels_in(patch: Patch, nbytes: int) -> int:
    """Return the output channels that read about so many bytes of a pixel: whole groups, or an even part of one."""
    s = patch.stencil
    groups = min(max(nbytes // (s.input.dtype.itemsize * s.group_inputs), 1), s.conv.groups)
    if s.depthwise:
        return round_up(groups, patch.channels)
    sets, most = s.group_outputs // patch.channels, _THREADS // 4
    if sets > most:
        return max(n for n in range(1, most + 1) if sets % n == 0) * patch.channels
    return min(groups, most // sets) * s.group_outputs


def _run_channels(patch: Patch) -> int:
    """Return the channels of the run of a pixel that leaves the fewest threads idle."""
    s = patch.stencil
    is_long = sum(tensor.size * tensor.dtype.itemsize for tensor in (s.input, s.output)) > _LONG_STREAM_BYTES
    options = (_channels_in(patch, nbytes) for nbytes in (_LONG_RUN_BYTES if is_long else _RUN_BYTES))
    return min(options, key=lambda channels: -s.output.dims[1] % channels)


def _plane_channels(patch: Patch) -> int:
    """Return the output channels of enough groups to keep a block busy."""
    s = patch.stencil
    group_threads = s.output.dims[0] * patch.per_image * s.group_outputs // patch.channels * patch.tasks
    groups = max(_THREADS // group_threads, 4 if math.prod(s.input.dims[2:]) <= _SHORT_PLANE else 1)
    return _channels_in(patch, groups * s.input.dtype.itemsize * s.group_inputs)


def _shape(patch: Patch, most: int) -> Ints:
    """Return the shape of a tile of at most `most` patches that makes few tiles and little halo."""
    (d, h, w), images = patch.axes, patch.stencil.output.dims[0]

    def options(axis: PatchAxis, room: int) -> set[int]:
        shifts = range(min(room, axis.patches).bit_length() + 1)
        return {even_share(axis.patches, min(1 << shift, room)) for shift in shifts}

    def cost(shape: Ints) -> float:
        tiles = ceil_div(images, shape[0]) * d.tiles(shape[1]) * h.tiles(shape[2]) * w.tiles(shape[3])
        row = w.span(w.axis.kernel, shape[3]) + 16 * patch.stencil.in_planes  # short rows waste parts of sectors
        inputs = shape[0] * d.span(d.axis.kernel, shape[1]) * h.span(h.axis.kernel, shape[2]) * row
        return tiles * (inputs + most * d.advance * h.advance * w.advance)

    shapes = []
    for columns in options(w, most):
        for slices in options(d, most // columns):
            rows = even_share(h.patches, most // columns // slices)
            shapes.append((even_share(images, most // columns // slices // rows), slices, rows, columns))
    return min(sorted(shapes), key=cost)
