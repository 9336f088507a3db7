"""The planner of `cuda:toeplitz`."""

import math
import struct
from collections.abc import Iterator
from dataclasses import replace

from primdesc.backend import require
from primdesc.cuda import fields
from primdesc.cuda.conv.bias import bias_gradient
from primdesc.cuda.conv.limits import MAX_COUNT
from primdesc.cuda.conv.toeplitz import costs
from primdesc.cuda.conv.toeplitz.tilings import Cover, Tiling, tilings
from primdesc.cuda.conv.toeplitz.view import CHUNK, Axis, byte_steps, in_octets, last_tap_offset, view_of
from primdesc.cuda.conv.weights_sums import WeightsSums
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.fields import Field
from primdesc.cuda.plan import Constant, KernelLaunch, Plan
from primdesc.cuda.steps import any_operand, chain
from primdesc.dtypes import DataType
from primdesc.problems import ConvProblem, Tensor, math_type

_HEADERS = ("common/window.cuh", "conv/toeplitz_params.cuh")
_NO_BIAS = fields.tensor(Tensor("", DataType.f32, (1, 1), (1, 1), (0, 0)))._replace(argument=None)
MODE = 0
_BRANCHING_KERNEL_H = 10  # from here on, rows of padding are skipped


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan]:
    """One plan for each tiling that fits."""
    require(device.sm >= 80, f"mma.sync needs sm_80, and the device is sm_{device.sm}")
    view = view_of(conv)
    found = [tiling for tiling in tilings(view, device) if tiling.box.tiles * tiling.channel_tiles < MAX_COUNT]
    require(found, f"no tile for a filter of {conv.window.kernel} fits an SM's registers and shared memory")
    for tiling in sorted(found, key=lambda tiling: costs.microseconds(tiling, device)):
        yield _first_that_fits(_choices(conv, tiling, device))


def _choices(conv: ConvProblem, tiling: Tiling, device: DeviceInfo) -> Iterator[Plan]:
    """Plans that ask ever less of the addresses."""
    estimate = costs.microseconds(tiling, device)
    named = Plan(_summary(tiling), (), tiling.name, microseconds=estimate)
    if not tiling.view.for_weights:
        yield from (replace(named, launches=(_data_launch(tiling, aligned),)) for aligned in (True, False))
        return
    splits = costs.splits(tiling, device)
    for aligned, count in ((True, splits), (False, splits), (False, 1)):
        plan = named.then(_weights_plan(conv, tiling, device, aligned, count))
        if conv.diff_bias and not _fuses_bias(conv):
            bias = bias_gradient(conv, device)
            plan = plan.then(bias if aligned or count > 1 else bias.fallback or bias)
        yield plan


def _first_that_fits(choices: Iterator[Plan]) -> Plan:
    plan = next(choices)
    return replace(plan, fallback=_first_that_fits(choices)) if plan.alignments else plan


def _summary(tiling: Tiling) -> str:
    box = tiling.box
    summary = (
        f"each row of taps is a banded matrix on tensor cores, over tiles of {tiling.channels} channels by "
        f"{box.images} images of {box.d.strips}x{box.h.strips * box.rows}x{box.w.strips * CHUNK} pixels."
    )
    if in_octets(tiling.view.input) and in_octets(tiling.view.output):
        return summary
    return f"{summary} It moves single elements; channels last, in multiples of {CHUNK}, would go in vectors."


def _data_launch(tiling: Tiling, aligned: bool) -> KernelLaunch:
    view = tiling.view

    def operand_field(operand: Tensor) -> Field:
        if view.finishes_early or not (aligned and in_octets(operand)):
            return any_operand(operand)
        member = _tensor_field(operand, aligned)
        return member._replace(ctype=f"InOctets<{member.ctype}>")

    steps = chain(view.steps, DataType.f32, operand_field=operand_field)
    config, params = _shared_members(tiling, aligned)
    config |= {
        "Dst": view.output.dtype,
        "loops": costs.LOOPS,
        "finishes_early": view.finishes_early,
        "store_rows": 1 if view.finishes_early else 4,
    }
    params |= {
        "output": _tensor_field(view.output, aligned),
        "weights": fields.tensor(view.weights.pick((0,))),
        "taps": _taps_field(view.weights, view.flip),
        "splits": fields.s32(costs.splits(tiling, tiling.device)),
        **steps.params,
    }
    blocks = costs.splits(tiling, tiling.device) * tiling.channel_tiles
    return KernelLaunch("conv/toeplitz.cu", config, params, blocks, _HEADERS, (steps.function,), tiling.shared_bytes)


def _fuses_bias(conv: ConvProblem) -> bool:
    """A deconvolution's bias goes with the other tensor."""
    return conv.diff_bias is not None and conv.bias_source == conv.dst and math_type(conv.diff_bias) == DataType.f32


def _weights_plan(conv: ConvProblem, tiling: Tiling, device: DeviceInfo, aligned: bool, splits: int) -> Plan:
    """With one split, the gradients are written in place. With more, they are added up by further launches."""
    view, problems = tiling.view, [conv]
    if conv.diff_bias and _fuses_bias(conv):  # it is summed as the weights of a filter with one tap
        weights = conv.diff_bias.pick((0, None, None, None, None, None))
        problems.append(replace(conv, weights=weights, window=replace(conv.window, kernel=(1, 1, 1))))
    sums = [WeightsSums(problem, splits) for problem in problems if splits > 1]

    outputs = [
        replace(each.tensor.pick((None, *range(6))), strides=(each.tensor.size, *each.tensor.strides)) for each in sums
    ]
    weights = (
        outputs[0].pick((0, 1, *(axis and axis + 1 for axis in view.tap_axes)))
        if sums
        else view.weights.pick((None, 0, 1, 2, 3))
    )
    bias = None if len(problems) == 1 else outputs[1].pick((0, 1)) if sums else problems[1].weights.pick((None, 0))
    config, params = _shared_members(tiling, aligned)
    config |= {"first_group": view.diagonal_groups.start, "groups": len(view.diagonal_groups)}
    config |= {"has_bias": len(problems) > 1}
    params |= {
        "diff_dst": _tensor_field(view.output, aligned),
        "output": fields.tensor(weights.pick((0, 1))),
        "taps": _taps_field(weights, view.flip and not sums),
        "bias": fields.tensor(bias) if bias else _NO_BIAS,
        "splits": fields.s32(splits),
    }
    blocks = splits * tiling.channel_tiles
    first = KernelLaunch("conv/toeplitz_weights.cu", config, params, blocks, _HEADERS, (), tiling.shared_bytes)
    return Plan(
        "",
        (first, *(partials.launch(device) for partials in sums)),
        temporaries={partials.name: partials.nbytes for partials in sums},
        microseconds=sum(partials.microseconds for partials in sums),
    )


def _shared_members(tiling: Tiling, aligned: bool) -> tuple[dict[str, Constant], dict[str, Field]]:
    """What kernels/conv/toeplitz_tile.cuh and toeplitz_moves.cuh read."""
    view, box = tiling.view, tiling.box
    vectors = aligned and in_octets(view.input)
    column_runs, _ = tiling.runs(vectors)
    config: dict[str, Constant] = {
        "threads": 32 * tiling.warps,
        "resident_blocks": tiling.register_blocks,
        "Data": view.input.dtype,
        "border": f"Border::{view.border}",
        **dict(zip(("kernel_d", "kernel_h", "kernel_w"), view.kernel, strict=True)),
        "reach": view.reach,
        "mode": MODE,
        "channels": tiling.channels,
        "rows": box.rows,
        "run_rows": tiling.most_run_rows(vectors),
        "zeros_bytes": tiling.zeros_bytes,
        "table_bytes": tiling.table_bytes,
        "has_depth": view.axes[0][:5] != Axis(1, 1)[:5],
        "dilated": any(axis.dilation > 1 for axis in view.axes),
        "skips_rows": view.kernel[1] >= _BRANCHING_KERNEL_H,
        "whole_octets": view.input.dims[1] % CHUNK == 0,
        "input_vectors": vectors,
        "output_vectors": aligned and in_octets(view.output),
    }
    numbers = {
        "images": view.input.dims[0],
        "channels": view.input.dims[1],
        "tiles": box.tiles,
        "wave": max(tiling.device.sm_count * tiling.resident_blocks // tiling.channel_tiles, 1),
        "tile_images": box.images,
        "skipped_columns": view.skipped_columns,
        "column_pitch": box.column_pitch[0],
        "slot_bytes": tiling.slot_bytes,
        "strips_offset": tiling.strips_offset,
        "runs": box.plane_chunks // box.h.stored * column_runs,
        "run_rows": math.ceil(box.h.stored / column_runs),
    }
    params = {
        **dict(zip("dhw", map(_axis_field, view.axes, (box.d, box.h, box.w)), strict=True)),
        "channel_tiles": fields.divisor(tiling.channel_tiles, 32),
        "column_runs": fields.divisor(column_runs, 32),
        **{name: fields.s32(value) for name, value in numbers.items()},
        "input_steps": _steps_field(view.input),
        "output_steps": _steps_field(view.output),
        "input": _tensor_field(view.input, aligned),
    }
    return config, params


def _axis_field(axis: Axis, cover: Cover) -> Field:
    """`TileAxis`."""
    members = [fields.divisor(value, 32) for value in (cover.phases, cover.tiles, cover.strips, cover.stored)]
    members += map(fields.s32, (cover.first_inside, cover.end_inside, axis.pad, axis.input_size, axis.output_size))
    return Field("TileAxis", b"".join(member.data for member in members), 4)


def _steps_field(tensor: Tensor) -> Field:
    """`ByteSteps`."""
    return Field("ByteSteps", struct.pack("2i", *byte_steps(tensor)), 4)


def _taps_field(weights: Tensor, flip: bool) -> Field:
    """`TapSteps`, of a tensor whose last axes are (D, H, W)."""
    steps = [-stride if flip else stride for stride in weights.strides[-3:]]
    first = last_tap_offset(weights) if flip else 0
    return Field("TapSteps", struct.pack("4i", first, *steps), 4)


def _tensor_field(tensor: Tensor, aligned: bool) -> Field:
    return fields.tensor(tensor, min(CHUNK * tensor.dtype.itemsize, 16) if aligned and in_octets(tensor) else 1)
