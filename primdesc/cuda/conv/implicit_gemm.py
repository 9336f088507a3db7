"""The planner of kernels/conv/implicit_gemm.cu: forward convolution by TMA and wgmma."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from primdesc.backend import require
from primdesc.cuda import direct, fields, tensor_map
from primdesc.cuda.conv.epilogue import SLAB_BYTES, SLAB_CHANNELS, Epilogue, plan_epilogue
from primdesc.cuda.conv.limits import require_dense_forward
from primdesc.cuda.conv.tilings import TILINGS, Gemm, Tiling, estimated_cycles
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import KernelLaunch, Plan
from primdesc.cuda.tensor_map import ITEMSIZE, ROW, Im2colMap, TiledMap, map_axes
from primdesc.cuda.wgmma import wgmma_function
from primdesc.problems import ConvProblem, Ints, ReorderProblem, Tensor

_MIN_STAGES, _MAX_STAGES = 3, 8
_BARRIER_BYTES = 256


class _Operand(NamedTuple):
    """src or weights as TMA reads them: the caller's tensor, or a copy in the scratchpad that `launches` make."""

    name: str
    dims: Ints
    stride_bytes: Ints
    launches: tuple[KernelLaunch, ...] = ()
    scratchpad_bytes: int = 0


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan]:
    """A plan for each tiling that fits, cheapest first."""
    require_dense_forward(conv, device)
    axes = _spatial_axes(conv)
    _require_im2col(conv, axes)
    src = _operand(conv.src, [(1,), *((2 + axis,) for axis in axes), (0,)], device)
    weights = _operand(conv.weights, [(2,), (3, 4, 5), (1,)], device)
    epilogue = plan_epilogue(conv, line_axes=(), pixel_axes=(0, 2, 3, 4))

    gemm = _gemm(conv, epilogue)
    fitting = {tiling: stages for tiling in TILINGS if (stages := _stages(tiling, epilogue, device)) >= _MIN_STAGES}
    require(fitting, f"the device has {device.shared_bytes} bytes of shared memory, too few for {_MIN_STAGES} stages")
    copies = [operand for operand in (src, weights) if operand.launches]
    notes = [_copy_note(operand, operand is src) for operand in copies] + [epilogue.summary]
    fallback = next(direct.convolution(conv, device))

    for tiling in sorted(fitting, key=lambda tiling: estimated_cycles(gemm, tiling, fitting[tiling], device)):
        launch = _launch(conv, gemm, tiling, fitting[tiling], src, weights, axes, epilogue, device)
        summary = (
            f"an implicit GEMM on tensor cores, in {'pingpong' if tiling.pingpong else 'cooperative'} tiles of "
            f"{tiling.m} pixels by {tiling.n} channels, with {fitting[tiling]} stages, on {launch.blocks} SMs."
        )
        yield Plan(
            " ".join([summary, *filter(None, notes)]),
            (*src.launches, *weights.launches, launch),
            tiling.name,
            temporaries={operand.name: operand.scratchpad_bytes for operand in copies},
            fallback=fallback,
        )


def _spatial_axes(conv: ConvProblem) -> Ints:
    """The axes of (D, H, W) that the tensor map has, W first. Its limits tighten with its rank, so idle ones go."""
    window = conv.window

    def is_idle(axis: int) -> bool:
        sizes = conv.src.dims[2 + axis], conv.dst.dims[2 + axis], window.kernel[axis]
        return sizes == (1, 1, 1) and window.pad_begin[axis] == 0

    if not is_idle(0):
        return 2, 1, 0
    # A 1-D problem shares the 2-D kernel unless it needs the wider limits.
    return (2,) if is_idle(1) and not _within_corners(conv, (2, 1)) else (2, 1)


def _corners(conv: ConvProblem, axes: Ints) -> tuple[Ints, Ints]:
    """The first base pixel, and the last one counted from the tensor's last pixel."""
    window = conv.window
    last = [
        (conv.dst.dims[2 + a] - 1) * window.strides[a] - window.pad_begin[a] - conv.src.dims[2 + a] + 1 for a in axes
    ]
    # Up to a stride beyond the last base pixel means the same, and is nearer to 0 where pixels go unused.
    upper = (max(end, min(end + window.strides[a] - 1, 0)) for end, a in zip(last, axes, strict=True))
    return tuple(-window.pad_begin[axis] for axis in axes), tuple(upper)


def _within_corners(conv: ConvProblem, axes: Ints) -> bool:
    lower, upper = _corners(conv, axes)
    half = 2 ** (tensor_map.CORNER_BITS[len(axes)] - 1)
    return all(-half <= corner < half for corner in lower + upper) and max(conv.window.extents) < 2 * half


def _require_im2col(conv: ConvProblem, axes: Ints) -> None:
    window = conv.window
    require(
        all(window.strides[axis] <= tensor_map.MAX_STEP for axis in axes),
        f"strides are {window.strides}, and TMA steps by at most {tensor_map.MAX_STEP}",
    )
    half = 2 ** (tensor_map.CORNER_BITS[len(axes)] - 1)
    require(
        _within_corners(conv, axes),
        f"the kernel spans {window.extents} with padding {window.pad_begin} and {window.pad_end}, and in {len(axes)}-D "
        f"TMA takes padding below {half}, and a span up to {half} more than the end padding",
    )


def _operand(tensor: Tensor, groups: list[Ints], device: DeviceInfo) -> _Operand:
    """`groups` are the axes of its tensor map. A layout that TMA cannot read is reordered to one that it can."""
    if readable := map_axes(tensor, groups):
        return _Operand(tensor.name, *readable)
    strides, size = [0] * len(tensor.dims), 1
    for group in groups:
        for axis in reversed(group):
            strides[axis] = size if tensor.dims[axis] > 1 else 0
            size *= tensor.dims[axis]
        size += -size % (tensor_map.ALIGNMENT // ITEMSIZE)  # the gap after the channels is outside the map
    copy = replace(tensor, name=f"copy of {tensor.name}", padded_dims=tensor.dims, strides=tuple(strides), blocks=())
    readable = map_axes(copy, groups)
    require(readable, f"{tensor.name} has dims {tensor.dims}, which is more than a tensor map can describe")
    assert readable
    reorder = next(direct.reorder(ReorderProblem(tensor, copy), device))
    return _Operand(copy.name, *readable, reorder.launches, size * ITEMSIZE)


def _copy_note(operand: _Operand, is_src: bool) -> str:
    layout = "channels last (nhwc)" if is_src else "as 'any' or ohwi"
    return f"Each call first makes a {operand.name}; to avoid that, give it {layout}, with channels in multiples of 8."


def _gemm(conv: ConvProblem, epilogue: Epilogue) -> Gemm:
    dst = conv.dst
    pixels = dst.size // dst.dims[1]
    src_elements = min(conv.src.size, pixels * conv.window.taps * conv.group_ic)
    memory_bytes = (src_elements + conv.weights.size + epilogue.prefetches * dst.size) * ITEMSIZE
    steps = conv.window.taps * -(-conv.group_ic // ROW)
    return Gemm(pixels, dst.dims[1], steps, memory_bytes + dst.size * dst.dtype.itemsize)


def _slabs_per_warp(tiling: Tiling, epilogue: Epilogue) -> int:
    return epilogue.slabs_per_warp(tiling.group_rows // 64 * tiling.n // SLAB_CHANNELS)


def _shared_bytes(tiling: Tiling, epilogue: Epilogue, stages: int) -> int:
    slabs = 4 * tiling.consumers * _slabs_per_warp(tiling, epilogue)
    return stages * (tiling.m + tiling.n) * ROW * ITEMSIZE + slabs * SLAB_BYTES + _BARRIER_BYTES


def _stages(tiling: Tiling, epilogue: Epilogue, device: DeviceInfo) -> int:
    return max(n for n in range(_MAX_STAGES + 1) if n == 0 or _shared_bytes(tiling, epilogue, n) <= device.shared_bytes)


def _launch(
    conv: ConvProblem,
    gemm: Gemm,
    tiling: Tiling,
    stages: int,
    src: _Operand,
    weights: _Operand,
    axes: Ints,
    epilogue: Epilogue,
    device: DeviceInfo,
) -> KernelLaunch:
    window = conv.window
    channel_tiles = math.ceil(gemm.channels / tiling.n)
    tiles = math.ceil(gemm.pixels / tiling.m) * channel_tiles
    require(max(tiles, gemm.steps) < 2**30, f"there are {tiles} tiles of {gemm.steps} steps, and the limit is 2**30")
    shared_bytes = _shared_bytes(tiling, epilogue, stages)
    config = {
        "threads": 128 * (tiling.consumers + 1),
        "consumers": tiling.consumers,
        "pingpong": tiling.pingpong,
        "group_rows": tiling.group_rows,
        "tile_n": tiling.n,
        "stages": stages,
        "slabs_per_warp": _slabs_per_warp(tiling, epilogue),
        "shared_bytes": shared_bytes,
        "spatial_rank": len(axes),
    }
    steps = tuple(window.strides[axis] for axis in axes)
    params = {
        "src_map": fields.tensor_map(Im2colMap(*src[:3], *_corners(conv, axes), steps, tiling.m)),
        "weights_map": fields.tensor_map(TiledMap(*weights[:3], (ROW, 1, tiling.n))),
        **epilogue.params,
        "tiles": fields.s32(tiles),
        "channel_tiles": fields.divisor(channel_tiles, 32),
        "steps": fields.s32(gemm.steps),
        "src_channels": fields.s32(conv.group_ic),
        "strides": fields.dhw(window.strides),
        "pad_begin": fields.dhw(window.pad_begin),
        "dilations": fields.dhw(window.dilations),
        "extents": fields.dhw(window.extents),
        "first_tap": fields.s32(window.taps - 1 if conv.flip else 0),
        "tap_step": fields.s32(-1 if conv.flip else 1),
    }
    return KernelLaunch(
        "conv/implicit_gemm.cu",
        {**config, **epilogue.config},
        params,
        min(tiles, device.sm_count),
        ("conv/output.cuh", "ptx/wgmma.cuh"),
        (wgmma_function(conv.src.dtype, tiling.n), *epilogue.functions),
        shared_bytes,
    )
