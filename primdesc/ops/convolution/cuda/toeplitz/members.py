"""The members of `Config` and `Params` that both kernels read: see kernels/conv/toeplitz/params.cuh."""

import struct

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.toeplitz.boxes import Cover
from primdesc.ops.convolution.cuda.toeplitz.tilings import Tiling
from primdesc.ops.convolution.cuda.toeplitz.view import CHUNK, Axis, Moves, byte_steps, last_tap_bytes

HEADERS = ("conv/filter.cuh", "conv/toeplitz/params.cuh")
_MAX_SHARE_BYTES = 2**17


def shared_members(tiling: Tiling) -> tuple[dict[str, Constant], dict[str, Field]]:
    """What kernels/conv/toeplitz/tile.cuh and moves.cuh read."""
    view, box = tiling.view, tiling.box
    config: dict[str, Constant] = {
        "threads": 32 * tiling.warps,
        "resident_blocks": tiling.register_blocks,
        "Data": view.input.dtype,
        "border": f"Border::{view.border}",
        **dict(zip(("kernel_d", "kernel_h", "kernel_w"), view.kernel, strict=True)),
        "keeps_addresses": tiling.keeps_addresses,
        "reach": view.reach,
        "channels": tiling.channels,
        "rows": box.rows,
        "first_row": view.rows_read(box.rows).start,
        "end_row": view.rows_read(box.rows).stop,
        "least_run_rows": tiling.run_class.start,
        "most_run_rows": tiling.run_class[-1],
        "zeros_bytes": tiling.zeros_bytes,
        "table_bytes": tiling.table_bytes,
        "has_depth": not view.axes[0].is_trivial,
        "dilated": any(axis.dilation > 1 for axis in view.axes),
        "whole_octets": view.input.dims[1] % CHUNK == 0,
        "input_moves": f"Moves::{view.input_moves}",
        "output_moves": f"Moves::{view.output_moves}",
    }
    numbers = {
        "images": view.input.dims[0],
        "channels": view.input.dims[1],
        "tile_images": box.images,
        "skipped_columns": view.skipped_columns,
        "column_pitch": box.column_pitch[0],
        "slot_bytes": tiling.slot_bytes,
        "turn_bytes": tiling.turn_bytes,
        "strips_offset": tiling.strips_offset,
        "runs": box.plane_chunks // box.h.stored * tiling.column_runs,
        "run_rows": tiling.run_rows,
    }
    params = {
        **dict(zip("dhw", map(_axis, view.axes, (box.d, box.h, box.w)), strict=True)),
        "channel_tiles": fields.divisor(tiling.channel_tiles, 32),
        "column_runs": _small_divisor(tiling.column_runs),
        **{name: fields.s32(value) for name, value in numbers.items()},
        "input_steps": _integers("ByteSteps", *byte_steps(view.input)),
        "output_steps": _integers("ByteSteps", *byte_steps(view.output)),
        "input": moved(view.input, view.input_moves),
    }
    return config, params


def moved(tensor: Tensor, moves: Moves) -> Field:
    """`Tensor`, aligned for these moves."""
    width = {"octets": CHUNK, "pairs": 2, "elements": 0}[moves]
    return fields.tensor(tensor, min(width * tensor.dtype.itemsize, 16) or 1)


def taps(weights: Tensor, flip: bool) -> Field:
    """`TapSteps`, of a tensor whose last axes are (D, H, W)."""
    steps = (stride * weights.dtype.itemsize * (-1 if flip else 1) for stride in weights.strides[-3:])
    return _integers("TapSteps", last_tap_bytes(weights) if flip else 0, *steps)


def shares(tensor: Tensor, tiling: Tiling) -> Field:
    """`Shares`. They are empty unless the tensor is dense, and a wave of tiles reads whole images of it."""
    images, nbytes = tensor.dims[0], tensor.size * tensor.dtype.itemsize
    tiles, ahead = tiling.box.tiles * tiling.channel_tiles, tiling.device.sm_count * tiling.resident_blocks
    share = ceil_div(nbytes, 16 * tiles) * 16
    dense = tensor.strides[0] * images == tensor.size and all(s < tensor.strides[0] for s in tensor.strides[1:])
    useful = dense and tiles * tiling.box.images <= ahead * images and share <= _MAX_SHARE_BYTES
    values = (max(nbytes // 16 - 1, 0) * 16, share, ahead) if useful else (0, 0, 0)  # the kernel rounds its start up
    return Field("Shares", struct.pack("qii", *values))


def _integers(ctype: str, *values: int) -> Field:
    return Field(ctype, struct.pack(f"{len(values)}i", *values), 4)


def _small_divisor(value: int) -> Field:
    return _integers("SmallDivisor", value, -value, ceil_div(2**21, value))


def _axis(axis: Axis, cover: Cover) -> Field:
    members = [fields.divisor(cover.phases, 32), fields.divisor(cover.tiles, 32)]
    members += [_small_divisor(cover.strips), _small_divisor(cover.stored)]
    members += map(fields.s32, (cover.least_stored, cover.most_stored, axis.pad, axis.input_size, axis.output_size))
    return Field("TileAxis", b"".join(member.data for member in members), 4)
