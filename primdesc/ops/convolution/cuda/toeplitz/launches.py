"""The launch of a tiling. kernels/conv/toeplitz/params.cuh has the structs, and a table of `Config` and `Params`."""

import struct
from dataclasses import replace

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP
from primdesc.cuda.plan.expression import lower, may_be_number
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.ir.tensor import Tensor
from primdesc.ir.window import Window
from primdesc.ops.convolution.cuda.repair import repair_params
from primdesc.ops.convolution.cuda.split_plans import fuses_bias
from primdesc.ops.convolution.cuda.toeplitz.boxes import TileAxis
from primdesc.ops.convolution.cuda.toeplitz.geometry import (
    CHUNK,
    Axis,
    CopyMode,
    byte_steps,
    in_vectors,
    last_tap_bytes,
)
from primdesc.ops.convolution.cuda.toeplitz.tilings import Tiling
from primdesc.ops.convolution.cuda.weights_sums import WeightsSums

_HEADERS = ("conv/filter.cuh", "conv/toeplitz/params.cuh")
_RUN_CLASSES = (range(1, 5), range(5, 8), range(8, 12), range(12, 15))  # a kernel is compiled for one of these rows
_MAX_PREFETCH_BYTES = 2**17
_NO_BIAS = fields.tensor(Tensor("", DataType.f32, (1, 1), (1, 1), (0, 0)))._replace(argument=None)


def data_launch(tiling: Tiling) -> KernelLaunch:
    """Return the launch of fprop or dgrad."""
    layer = tiling.layer

    def operand_field(operand: Tensor) -> Field:
        if may_be_number(operand):
            return fields.scalar(operand)
        if operand.size == operand.dims[1]:
            field, kind = fields.tensor(operand), "ByChannel"
        elif layer.output_mode == "vectors" and in_vectors(operand) and operand.dtype.itemsize > 1:
            field, kind = _tensor(operand, "vectors"), "InVectors"
        else:
            return fields.tensor(operand)
        return field._replace(ctype=f"{kind}<{field.ctype}>")

    lowered = lower(layer.expression.rounded_to(layer.output.dtype), DataType.f32, operand_field=operand_field)
    config, params = _mainloop(tiling)
    config |= {"Dst": layer.output.dtype, "finishes_early": layer.strip_sets == 1}
    params |= {
        "input_prefetch": _prefetch(layer.input, tiling),
        "taps": _tap_steps(layer.weights, layer.flip),
        "weights": fields.tensor(layer.weights.pick((0,))),
        "output": _tensor(layer.output, layer.output_mode),
        **lowered.params,
    }
    path = "conv/toeplitz/data.cu"
    return KernelLaunch(path, config, params, tiling.blocks, _HEADERS, (lowered.function,), tiling.shared_bytes)


def wgrad_launch(tiling: Tiling, sums: list[WeightsSums]) -> KernelLaunch:
    """Return the launch of wgrad, which writes to `sums` if there are any."""
    layer, conv, groups = tiling.layer, tiling.layer.conv, tiling.layer.diagonal_groups
    weights = _by_split(sums[0].tensor.pick((0, *layer.tap_axes)) if sums else layer.weights, bool(sums))
    bias = _NO_BIAS
    if conv.diff_bias and fuses_bias(conv):
        bias = fields.tensor(_by_split(sums[1].tensor.pick((0,)) if sums else conv.diff_bias, bool(sums)))
    dilations, pads = tuple(axis.dilation for axis in layer.axes), tuple(axis.pad for axis in layer.axes)
    window = Window(layer.kernel, (1, 1, 1), dilations, pads, (0, 0, 0))  # in the kernel's order of axes

    config, params = _mainloop(tiling)
    config |= {"first_group": groups.start, "groups": len(groups), "has_bias": fuses_bias(conv)}
    config |= {"overlaps": tiling.overlaps}
    params |= {
        "tiles": fields.s32(tiling.box.tiles),
        "output_prefetch": _prefetch(layer.output, tiling),
        "splits": fields.s32(tiling.splits),
        "taps": _tap_steps(weights, layer.flip and not sums),
        "diff_dst": _tensor(layer.output, layer.output_mode),
        "output": fields.tensor(weights.pick((0, 1))),
        "bias": bias,
        **repair_params(replace(conv, src=layer.input, dst=layer.output, window=window)),
    }
    return KernelLaunch("conv/toeplitz/weights.cu", config, params, tiling.blocks, _HEADERS, (), tiling.shared_bytes)


def _mainloop(tiling: Tiling) -> tuple[dict[str, Constant], dict[str, Field]]:
    """Return the parts of `Config` and `Params` that all directions have."""
    layer, box = tiling.layer, tiling.box
    run_rows = ceil_div(box.h.stored, tiling.column_runs)
    run_class = next(rows for rows in _RUN_CLASSES if run_rows in rows or layer.input_mode == "pairs")
    # A thread keeps the address of each row if it has the registers, and channels enough to use them again.
    is_small = layer.kernel[0] == 1 and box.rows + layer.kernel[1] <= 17 and layer.reach <= 2
    keeps_addresses = is_small and tiling.registers > 64 and tiling.channels > tiling.warps and not tiling.overlaps
    config: dict[str, Constant] = {
        "threads": WARP * tiling.warps,
        "occupancy": tiling.register_occupancy,
        "Data": layer.input.dtype,
        "border": f"Border::{layer.conv.border}",
        **dict(zip(("kernel_d", "kernel_h", "kernel_w"), layer.kernel, strict=True)),
        "keeps_addresses": keeps_addresses,
        "reach": layer.reach,
        "channels": tiling.channels,
        "rows": box.rows,
        "first_row": box.input_rows.start,
        "end_row": box.input_rows.stop,
        "least_run_rows": run_class.start,
        "most_run_rows": run_class[-1],
        "zeros_bytes": tiling.zeros_bytes,
        "table_bytes": tiling.table_bytes,
        "has_depth": not layer.axes[0].is_trivial,
        "dilated": any(axis.dilation > 1 for axis in layer.axes),
        "whole_vectors": layer.input.dims[1] % CHUNK == 0,
        "input_mode": f"CopyMode::{layer.input_mode}",
        "output_mode": f"CopyMode::{layer.output_mode}",
    }
    return config, {
        **dict(zip("dhw", map(_tile_axis, layer.axes, (box.d, box.h, box.w)), strict=True)),
        "channel_tiles": fields.divisor(tiling.channel_tiles, 32),
        "column_runs": _small_divisor(tiling.column_runs),
        "images": fields.s32(layer.input.dims[0]),
        "channels": fields.s32(layer.input.dims[1]),
        "tile_images": fields.s32(box.images),
        "skipped_columns": fields.s32(layer.skipped_columns),
        "column_pitch": fields.s32(box.column_pitch),
        "slot_bytes": fields.s32(tiling.slot_bytes),
        "turn_bytes": fields.s32(tiling.turn_bytes),
        "strips_offset": fields.s32(tiling.strips_offset),
        "runs": fields.s32(tiling.columns * tiling.column_runs),
        "run_rows": fields.s32(run_rows),
        "input_steps": _integers("ByteSteps", *byte_steps(layer.input)),
        "output_steps": _integers("ByteSteps", *byte_steps(layer.output)),
        "input": _tensor(layer.input, layer.input_mode),
    }


def _by_split(tensor: Tensor, is_split: bool) -> Tensor:
    """Return a tensor with a new first axis, which steps from one dense copy of it to the next."""
    stacked = tensor.pick((None, *range(len(tensor.dims))))
    return replace(stacked, strides=(tensor.size * is_split, *tensor.strides))


def _tensor(tensor: Tensor, mode: CopyMode) -> Field:
    width = {"vectors": CHUNK, "pairs": 2, "elements": 0}[mode]
    return fields.tensor(tensor, aligned=min(width * tensor.dtype.itemsize, 16) or 1)


def _tap_steps(weights: Tensor, flip: bool) -> Field:
    steps = (stride * weights.dtype.itemsize * (-1 if flip else 1) for stride in weights.strides[-3:])
    return _integers("TapSteps", last_tap_bytes(weights) if flip else 0, *steps)


def _prefetch(tensor: Tensor, tiling: Tiling) -> Field:
    """Return the struct `Prefetch`. It is empty unless the tensor is dense, and a wave of tiles reads whole images."""
    images, nbytes = tensor.dims[0], tensor.size * tensor.dtype.itemsize
    tiles, wave = tiling.box.tiles * tiling.channel_tiles, tiling.device.sm_count * tiling.occupancy
    tile_bytes = ceil_div(nbytes, 16 * tiles) * 16
    dense = tensor.strides[0] * images == tensor.size and all(s < tensor.strides[0] for s in tensor.strides[1:])
    useful = dense and tiles * tiling.box.images <= wave * images and tile_bytes <= _MAX_PREFETCH_BYTES
    usable_bytes = max(nbytes // 16 - 1, 0) * 16  # the kernel rounds its start up
    return Field("Prefetch", struct.pack("qii", *((usable_bytes, tile_bytes, wave) if useful else (0, 0, 0))))


def _integers(ctype: str, *values: int) -> Field:
    return Field(ctype, struct.pack(f"{len(values)}i", *values), 4)


def _small_divisor(value: int) -> Field:
    return _integers("SmallDivisor", value, -value, ceil_div(2**21, value))


def _tile_axis(axis: Axis, tiles: TileAxis) -> Field:
    parts = [fields.divisor(tiles.phases, 32), fields.divisor(tiles.tiles, 32)]
    parts += [_small_divisor(tiles.strips), _small_divisor(tiles.stored)]
    parts += map(fields.s32, (tiles.least_stored, tiles.most_stored, axis.pad, axis.input_size, axis.output_size))
    return Field("TileAxis", b"".join(part.data for part in parts), 4)
