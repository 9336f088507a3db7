"""The launches of a tiling. kernels/conv/stencil/params.cuh has the structs, and a table of `Config` and `Params`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower, may_be_number
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.repair import repair_params
from primdesc.ops.convolution.cuda.split_plans import fuses_bias
from primdesc.ops.convolution.cuda.stencil.geometry import Stencil
from primdesc.ops.convolution.cuda.stencil.patches import Patch, PatchAxis
from primdesc.ops.convolution.cuda.stencil.tiles import require_offset, struct_of, vector_tensor
from primdesc.ops.convolution.cuda.stencil.tilings import Tiling
from primdesc.ops.convolution.cuda.weights_sums import WeightsSums
from primdesc.ops.convolution.problem import ConvProblem

_HEADERS = ("conv/stencil/params.cuh", "conv/stencil/tiles.cuh", "conv/filter.cuh")


def data_launch(tiling: Tiling) -> KernelLaunch:
    """Return the launch of fprop or dgrad."""
    patch, stencil, conv = tiling.patch, tiling.patch.stencil, tiling.patch.stencil.conv

    def operand_field(tensor: Tensor) -> Field:
        if may_be_number(tensor):
            return fields.scalar(tensor)
        return _patch_view(patch, tensor, tiling.aligned and math.prod(tensor.dims[2:]) > 1)

    expression = conv.expression.rounded_to(conv.output.dtype)
    lowered = lower(expression, conv.math, operand_field=operand_field)
    config, params = _mainloop(tiling)
    config |= {"row_weights": patch.row_weights, "set_weights": patch.set_weights, "whole_planes": patch.whole_planes}
    weights_byte = tiling.stages * tiling.stage_bytes
    if patch.whole_planes:
        output = tiling.all_tiles[1].field(tiling.threads, weights_byte + tiling.weights_bytes, stencil.has_depth)
    else:
        output = _patch_view(patch, conv.output, tiling.aligned)
    flip = conv.flip != (conv.direction == "backward_data")
    params |= {
        "output": output,
        "weights": _filters(conv, conv.weights, conv.weights_group_steps, flip),
        "weights_byte": fields.s32(weights_byte),
        **lowered.params,
    }
    path = "conv/stencil/data.cu"
    return KernelLaunch(path, config, params, tiling.blocks, _HEADERS, (lowered.function,), tiling.shared_bytes)


def wgrad_launch(tiling: Tiling, sums: list[WeightsSums]) -> KernelLaunch:
    """Return the launch of wgrad, which writes to `sums` if there are any."""
    patch, conv, gradient = tiling.patch, tiling.patch.stencil.conv, tiling.all_tiles[1]
    config, params = _mainloop(tiling)
    config |= {"has_bias": fuses_bias(conv), "gradient_load_width": gradient.load_width}
    if sums:
        weights = _filters(conv, sums[0].tensor, (1, 0, 0), False)._replace(address_alignment=sums[0].dtype.itemsize)
    else:
        weights = _filters(conv, conv.weights, conv.weights_group_steps, conv.flip)
    overhangs = patch.on_tensor_cores or any(a.axis.end % (a.outputs * a.axis.spacing) for a in patch.axes)
    params |= {
        "gradient": gradient.field(tiling.threads, tiling.input.nbytes, patch.stencil.has_depth),
        "weights": weights,
        "split_stride": fields.s32(conv.weights.size),
        "task_blocks": fields.divisor(tiling.task_blocks, 32),
        "block_tasks": fields.s32(tiling.block_tasks),
        "tile_patches": fields.s32(math.prod(tiling.shape)),
        "overhangs": fields.s32(overhangs),
        **repair_params(conv),
    }
    if conv.diff_bias and fuses_bias(conv):
        params["bias"] = fields.tensor(sums[1].tensor.pick((0,)) if sums else conv.diff_bias)
    path = "conv/stencil/weights_mma.cu" if patch.on_tensor_cores else "conv/stencil/weights.cu"
    return KernelLaunch(path, config, params, tiling.blocks, _HEADERS, (), tiling.shared_bytes)


def rim_launches(stencil: Stencil, device: DeviceInfo) -> Iterator[KernelLaunch]:
    """Yield a launch for each axis of diff_src whose ends a border repeats, and which the main kernel leaves out."""
    conv, window = stencil.conv, stencil.conv.window
    sizes, first_skipped, skipped = list(stencil.output.dims[2:]), [0, 0, 0], [0, 0, 0]
    for index, axis in enumerate(stencil.axes):
        interior = axis.end - axis.first
        if interior == sizes[index]:
            continue
        sizes[index], first_skipped[index], skipped[index] = sizes[index] - interior, axis.first, interior
        dims = (*stencil.output.dims[:2], *sizes)
        geometry = {"kernel": window.kernel, "strides": window.strides, "dilations": window.dilations}
        config = {name: f"Dhw{{{d}, {h}, {w}}}" for name, (d, h, w) in geometry.items()}
        config |= {"border": f"Border::{conv.border}", "Accumulator": stencil.accumulator, "Math": conv.math}
        params = {
            "walk": fields.walk(replace(conv.src, dims=dims, padded_dims=dims)),
            "input": fields.tensor(conv.dst),
            "weights": _filters(conv, conv.weights, conv.weights_group_steps, conv.flip),
            "output": fields.tensor(conv.src),
            "group_outputs": fields.divisor(stencil.group_outputs, 32),
            "group_inputs": fields.s32(stencil.group_inputs),
            "sizes": fields.dhw(conv.src.dims[2:]),
            "dst_sizes": fields.dhw(conv.dst.dims[2:]),
            "before": fields.dhw(window.pad_begin),
            "after": fields.dhw(tuple(max(pad, 0) for pad in window.pad_end)),
            "first_skipped": fields.dhw(tuple(first_skipped)),
            "skipped": fields.dhw(tuple(skipped)),
        }
        lowered = (lower(conv.expression, conv.math),)
        yield from grid_stride.launch("conv/stencil/rim.cu", device, math.prod(dims), config, params, _HEADERS, lowered)
        sizes[index], first_skipped[index], skipped[index] = interior, 0, axis.first  # later axes keep to the interior


def _mainloop(tiling: Tiling) -> tuple[dict[str, Constant], dict[str, Field]]:
    """Return the parts of `Config` and `Params` that all directions have."""
    patch, stencil, axes = tiling.patch, tiling.patch.stencil, tiling.input.axes
    config: dict[str, Constant] = {
        "Accumulator": stencil.accumulator,
        "Math": stencil.math,
        "threads": tiling.threads,
        "occupancy": tiling.register_occupancy,
        **{name: _patch_axis(axis) for name, axis in zip("dhw", axes, strict=True)},
        "has_depth": stencil.has_depth,
        "set_size": 1 if patch.on_tensor_cores else patch.channels,
        "depthwise": stencil.depthwise,
        "group_inputs": stencil.group_inputs,
        "input_load_width": tiling.input.load_width,
    }
    return config, {
        "input": tiling.input.field(tiling.threads, 0, stencil.has_depth, stencil.border),
        **{name: _tile_axis(axis, n) for name, axis, n in zip("dhw", axes, tiling.shape[1:], strict=True)},
        "channel_tiles": fields.divisor(tiling.channel_tiles, 32),
        "group_outputs": fields.divisor(stencil.group_outputs, 32),
        "inner_sets": fields.divisor(tiling.inner_sets, 32),
        "parallel_patches": fields.divisor(tiling.parallel_patches, 32),
        "outputs": fields.s32(stencil.output.dims[1]),
        "block_outputs": fields.s32(tiling.channels),
        "tile_images": fields.s32(tiling.shape[0]),
        "tiles": fields.s32(tiling.tiles),
        "splits": fields.s32(tiling.splits),
        "stage_bytes": fields.s32(tiling.stage_bytes),
    }


def _patch_axis(axis: PatchAxis) -> str:
    a = axis.axis
    arguments = a.kernel, axis.chunk, axis.outputs, a.stride, a.dilation, a.upsampling, axis.shift
    return f"PatchAxis<{', '.join(map(str, arguments))}>{{}}"


def _tile_axis(axis: PatchAxis, patches: int) -> Field:
    divisors = (fields.divisor(value, 32) for value in (axis.tiles(patches), axis.axis.spacing, patches))
    return struct_of("TileAxis", next(divisors), *divisors, axis.axis.first, axis.axis.end, axis.first_input)


def _patch_view(patch: Patch, tensor: Tensor, in_vectors: bool) -> Field:
    channels, columns = patch.access(tensor) if in_vectors else (1, 1)
    tensor, axes = tensor.broadcast(), patch.axes
    pitches = [stride * a.axis.spacing * (a.outputs > 1) for stride, a in zip(tensor.strides[2:], axes, strict=True)]
    require_offset(tensor, sum(pitch * a.outputs for pitch, a in zip(pitches, axes, strict=True)))
    head, per_pixel = vector_tensor(tensor, channels * columns), str(any(tensor.strides[2:])).lower()
    return struct_of(f"PatchView<{head.ctype}, {channels}, {columns}, {per_pixel}>", head, *pitches)


def _filters(conv: ConvProblem, weights: Tensor, group_steps: Sequence[int], flip: bool) -> Field:
    """Return the struct `Filters` for `weights`, which are (G, O, I, D, H, W) as those of `conv` are."""
    order = (0, 2, 1) if conv.direction == "backward_data" else (0, 1, 2)
    last_tap = sum((size - 1) * stride for size, stride in zip(weights.dims[3:], weights.strides[3:], strict=True))
    require_offset(weights, last_tap)
    head = fields.tensor(weights.pick(order))
    pitches = (-stride if flip else stride for stride in weights.strides[3:])
    return struct_of(f"Filters<{head.ctype}>", head, *(group_steps[axis] for axis in order), last_tap * flip, *pitches)
