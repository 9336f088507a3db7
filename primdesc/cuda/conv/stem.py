"""The planner of kernels/conv/stem.cu: forward convolution of a few input channels by wgmma."""

import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from primdesc.backend import require
from primdesc.cuda import fields
from primdesc.cuda.conv.epilogue import SLAB_CHANNELS, SLAB_PIXELS, Epilogue, fastest_epilogue
from primdesc.cuda.conv.phases import gemm_weights
from primdesc.cuda.conv.target import Target
from primdesc.cuda.conv.wgmma_gemm import require_half_types, require_hopper
from primdesc.cuda.conv.wgmma_instruction import wgmma_function
from primdesc.cuda.conv.wgmma_plans import unaligned_fallback
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import KernelLaunch, Plan
from primdesc.problems import ConvProblem

_MAX_CHANNELS = 15  # from 16 on, the implicit GEMM fills at least a quarter of each stage
_MAX_K_QUADS = 256  # the main loop is unrolled
_QUAD_BYTES = 8
_RESERVED_BYTES = 1024  # of shared memory, by the system, for each block
_MAX_TILE_SLABS = 64


class _Shape(NamedTuple):
    """How a block is built. None of it depends on the batch or image size."""

    threads: int
    blocks_per_sm: int
    batch_steps: int  # wgmmas whose operands are gathered before the first is issued
    loads_in_flight: int


_SHAPES = (_Shape(256, 2, 7, 6), _Shape(256, 1, 7, 6))  # the second has room for larger kernels


class _Tile(NamedTuple):
    """A tile of dst, and the halo of src that it reads."""

    lines: int
    slabs: int  # along a line
    down: int  # tiles in a plane of dst
    across: int
    halo_rows: int
    halo_columns: int
    halo_quads: int


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan]:
    """The plan with the first shape of block that leaves room for a halo."""
    require_hopper(conv, device)
    original, conv = conv, _as_forward(conv)
    require_half_types(conv, conv.src, conv.weights)
    src, channels = conv.src, conv.group_ic
    require(
        channels <= _MAX_CHANNELS, f"{src.name} has {channels} channels, and the kernel is for up to {_MAX_CHANNELS}"
    )
    k_quads = conv.window.taps * _quads(conv)
    require(k_quads <= _MAX_K_QUADS, f"taps times quads of channels are {k_quads}, and the limit is {_MAX_K_QUADS}")
    for tensor in (src, conv.weights):
        require(not tensor.blocks, f"{tensor.name} has blocks; use a layout without")
    image = max(sum(map(operator.mul, tensor.dims[1:], tensor.strides[1:])) for tensor in (src, conv.weights))
    reach = max(size + begin for size, begin in zip(src.dims[2:], conv.window.pad_begin, strict=True))
    extent = max(image, reach + max(conv.window.pad_end), *conv.window.strides, *conv.window.extents)
    require(extent < 2**30, f"the weights, or one padded image, span {extent} elements, and the limit is 2**30")
    epilogue = fastest_epilogue(Target(conv.dst, conv.accumulator, conv.math, conv.steps, line_rank=1))
    fallback = unaligned_fallback(original, device)

    for shape in _SHAPES:
        room = (device.shared_bytes + _RESERVED_BYTES) // shape.blocks_per_sm - _RESERVED_BYTES
        room -= _halo_at(conv, shape, epilogue)
        if tiles := [tile for tile in _tiles(conv) if tile.halo_quads * _QUAD_BYTES <= room]:
            break
    require(tiles, f"a kernel that spans {conv.window.extents} at strides {conv.window.strides} needs too large a halo")
    tile = min(tiles, key=lambda tile: _microseconds(conv, shape, tile, device))
    summary = (
        f"tensor cores fed from a halo in shared memory, in tiles of {tile.lines} by {tile.slabs * SLAB_PIXELS} "
        f"pixels, {shape.blocks_per_sm} to an SM. {epilogue.summary}"
    )
    launches, estimate = (_launch(conv, shape, tile, epilogue, device),), _microseconds(conv, shape, tile, device)
    yield Plan(
        summary.strip(), launches, fallback=fallback, microseconds=estimate * (1 + 2 * bool(epilogue.slow_because))
    )


def _as_forward(conv: ConvProblem) -> ConvProblem:
    """Backward data with strides of 1 is a forward pass over diff_dst, with the weights turned round."""
    if conv.direction == "forward":
        return conv
    window = conv.window
    require(conv.direction == "backward_data", "the pass is backward weights, and the kernel computes only data")
    require(max(window.strides) == 1, f"strides are {window.strides}, and backward the kernel takes only 1")
    begin, end = (
        tuple(e - 1 - pad for e, pad in zip(window.extents, pads, strict=True))
        for pads in (window.pad_begin, window.pad_end)
    )
    window = replace(window, pad_begin=begin, pad_end=end)
    return replace(
        conv,
        direction="forward",
        src=conv.dst,
        weights=gemm_weights(conv),
        dst=conv.src,
        window=window,
        flip=not conv.flip,
    )


def _quads(conv: ConvProblem) -> int:
    return math.ceil(conv.group_ic / 4)


def _halo_at(conv: ConvProblem, shape: _Shape, epilogue: Epilogue) -> int:
    """The size of `Shared` in the kernel."""
    k_rows, warps = math.ceil(conv.window.taps * _quads(conv) / 16), shape.threads // 32
    return k_rows * (SLAB_CHANNELS * 128 + 64) + warps * (epilogue.warp_bytes(1) + 8)


def _tiles(conv: ConvProblem) -> Iterator[_Tile]:
    """Those whose slabs are a multiple of four, one for each warp of a wgmma."""
    window, (height, width) = conv.window, conv.dst.dims[3:]
    line_slabs = math.ceil(width / SLAB_PIXELS)
    for slabs in range(1, min(line_slabs + 3, _MAX_TILE_SLABS) + 1):
        for lines in range(1, min(height + 3, _MAX_TILE_SLABS // slabs) + 1):
            if lines * slabs % 4 == 0:
                rows = (lines - 1) * window.strides[1] + window.extents[1]
                columns = (slabs * SLAB_PIXELS - 1) * window.strides[2] + window.extents[2]
                quads = window.kernel[0] * rows * columns * _quads(conv)
                yield _Tile(
                    lines, slabs, math.ceil(height / lines), math.ceil(line_slabs / slabs), rows, columns, quads
                )


def _grid(conv: ConvProblem, shape: _Shape, tile: _Tile, device: DeviceInfo) -> tuple[int, int, int]:
    """The tiles of pixels, the tiles of channels, and the blocks for each tile of channels."""
    tiles = conv.dst.dims[0] * conv.dst.dims[2] * tile.down * tile.across
    channel_tiles = math.ceil(conv.group_oc / SLAB_CHANNELS)
    return tiles, channel_tiles, max(min(tiles, device.sm_count * shape.blocks_per_sm // channel_tiles), 1)


def _microseconds(conv: ConvProblem, shape: _Shape, tile: _Tile, device: DeviceInfo) -> float:
    """The time of the busiest block on an H200: rounds of loads, each a trip to memory, and then rounds of slabs."""
    tiles, _, blocks = _grid(conv, shape, tile, device)
    k_quads = conv.window.taps * _quads(conv)
    loads = 0.9 * math.ceil(tile.halo_quads / (shape.threads * shape.loads_in_flight)) + tile.halo_quads / 3500
    slabs = math.ceil(tile.lines * tile.slabs / (shape.threads // 32)) * (0.55 + 0.022 * k_quads)
    return 2.5 + k_quads / 50 + math.ceil(tiles / blocks) * (loads + slabs)


def _weights_params(conv: ConvProblem) -> dict[str, fields.Field]:
    """A flipped kernel starts at its last tap and steps backwards."""
    _, oc_stride, ic_stride, *tap_strides = conv.weights.strides
    last_tap = sum((size - 1) * stride for size, stride in zip(conv.window.kernel, tap_strides, strict=True))
    return {
        "weights": fields.pointer(conv.weights.name, "u16"),
        "oc_stride": fields.s32(oc_stride),
        "ic_stride": fields.s32(ic_stride),
        "first_tap": fields.s32(last_tap if conv.flip else 0),
        "tap_strides": fields.dhw(tuple(-stride if conv.flip else stride for stride in tap_strides)),
    }


def _launch(conv: ConvProblem, shape: _Shape, tile: _Tile, epilogue: Epilogue, device: DeviceInfo) -> KernelLaunch:
    src, window, halo_at = conv.src, conv.window, _halo_at(conv, shape, epilogue)
    tiles, channel_tiles, blocks = _grid(conv, shape, tile, device)
    config = {
        "threads": shape.threads,
        "blocks_per_sm": shape.blocks_per_sm,
        "batch_steps": shape.batch_steps,
        "loads_in_flight": shape.loads_in_flight,
        "warp_bytes": epilogue.warp_bytes(1),
        "channels": conv.group_ic,
        "channels_adjacent": conv.group_ic == 1 or src.strides[1] == 1,
        "quads": _quads(conv),
        "k_quads": window.taps * _quads(conv),
        "halo_at": halo_at,
    }
    params = {
        **epilogue.params,
        **_weights_params(conv),
        "src": fields.pointer(src.name, "u16"),
        "image_stride": fields.s64(src.strides[0]),
        "channel_stride": fields.s32(src.strides[1]),
        "src_strides": fields.dhw(src.strides[2:]),
        "src_sizes": fields.dhw(src.dims[2:]),
        "strides": fields.dhw(window.strides),
        "pad_begin": fields.dhw(window.pad_begin),
        "dilations": fields.dhw(window.dilations),
        "planes": fields.s32(window.kernel[0]),
        "kernel_h": fields.divisor(window.kernel[1], 32),
        "kernel_w": fields.divisor(window.kernel[2], 32),
        "tiles": fields.s32(tiles),
        "channel_tiles": fields.divisor(channel_tiles, 32),
        "tiles_down": fields.divisor(tile.down, 32),
        "tiles_across": fields.divisor(tile.across, 32),
        "tile_lines": fields.s32(tile.lines),
        "tile_slabs": fields.divisor(tile.slabs, 32),
        "halo_rows": fields.divisor(tile.halo_rows, 32),
        "halo_columns": fields.divisor(tile.halo_columns, 32),
        "halo_quads": fields.s32(tile.halo_quads),
    }
    return KernelLaunch(
        "conv/stem.cu",
        {**config, **epilogue.config},
        params,
        blocks * channel_tiles,
        ("conv/output.cuh", "ptx/tma.cuh", "ptx/wgmma.cuh"),
        (wgmma_function(src.dtype, src.dtype, SLAB_CHANNELS, a_in_registers=True), *epilogue.functions),
        halo_at + tile.halo_quads * _QUAD_BYTES,
    )
