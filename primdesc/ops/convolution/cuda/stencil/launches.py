"""The launches of a tiling: kernels/conv/stencil/data.cu, or a weights kernel and what adds its partial sums."""

import math

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.expression import lower, may_be_number
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.repair import repair_params
from primdesc.ops.convolution.cuda.stencil import views
from primdesc.ops.convolution.cuda.stencil.tilings import Tiling
from primdesc.ops.convolution.cuda.weights_sums import WeightsSums, bias_as_weights
from primdesc.ops.convolution.problem import ConvProblem

_HEADERS = ("conv/stencil/axis.cuh", "conv/stencil/whole_planes.cuh", "conv/stencil/views.cuh")
# Orders of partial sums. In that of plain weights they are added in vectors, which the other order does not ask for.
_AS_WEIGHTS, _CHANNELS_LAST = (0, 1, 2, 3, 4, 5), (3, 4, 5, 2, 0, 1)


def data_launch(tiling: Tiling) -> KernelLaunch:
    """The forward or backward-data pass."""
    patch, conv = tiling.patch, tiling.patch.stencil.conv

    def view(tensor: Tensor, in_vectors: bool) -> Field:
        access = views.patch_access(tensor, patch.lanes, patch.axes[2]) if in_vectors and tiling.aligned else (1, 1)
        return views.patch_view(tensor, patch.axes, access)

    def operand(tensor: Tensor) -> Field:
        return fields.scalar(tensor) if may_be_number(tensor) else view(tensor, math.prod(tensor.dims[2:]) > 1)

    lowered = lower(conv.expression, conv.math, operand_field=operand)
    config, params = _shared_by_both(tiling)
    config |= {"row_weights": patch.row_weights, "set_weights": patch.set_weights, "whole_planes": patch.whole_planes}
    weights_byte = tiling.buffers * tiling.buffer_bytes
    if patch.whole_planes:
        output = tiling.output.field(
            tiling.threads, weights_byte + tiling.weights_bytes, patch.stencil.has_depth, "zeros"
        )
    else:
        output = view(conv.output, True)
    flip = conv.flip != (conv.direction == "backward_data")
    params |= {
        "output": output,
        "weights": views.filters(conv, conv.weights, conv.weights_group_steps, flip),
        "weights_byte": fields.s32(weights_byte),
        **lowered.params,
    }
    return KernelLaunch(
        "conv/stencil/data.cu",
        config,
        params,
        tiling.blocks,
        _HEADERS,
        (lowered.function,),
        tiling.shared_bytes,
    )


def fuses_bias(conv: ConvProblem) -> bool:
    """Whether the weights' kernel also sums diff_bias. A deconvolution's is the sum of the other tensor."""
    return conv.bias_source is not None and conv.bias_source.name == conv.dst.name


def partial_sums(tiling: Tiling) -> tuple[WeightsSums, ...]:
    """Those of diff_weights, and of diff_bias. One block alone needs none."""
    conv = tiling.patch.stencil.conv
    if tiling.sharers == 1:
        return ()
    problems = [conv, bias_as_weights(conv)] if fuses_bias(conv) else [conv]
    order = _AS_WEIGHTS if tiling.aligned else _CHANNELS_LAST
    return tuple(WeightsSums(problem, tiling.sharers, order, conv.accumulator) for problem in problems)


def weights_launch(tiling: Tiling, sums: tuple[WeightsSums, ...]) -> KernelLaunch:
    """The backward-weights pass, into `sums` if there are any."""
    stencil, conv = tiling.patch.stencil, tiling.patch.stencil.conv
    config, params = _shared_by_both(tiling)
    config |= {"has_bias": fuses_bias(conv), "gradient_run": tiling.output.run}
    if sums:
        weights = views.filters(conv, sums[0].tensor, (1, 0, 0), flip=False)._replace(
            address_alignment=conv.accumulator.itemsize
        )
    else:
        weights = views.filters(conv, conv.weights, conv.weights_group_steps, conv.flip)
    params |= {
        "gradient": tiling.output.field(tiling.threads, tiling.input.nbytes, stencil.has_depth, "zeros"),
        "weights": weights,
        "sharer_stride": fields.s32(conv.weights.size),
        "parts": fields.divisor(tiling.parts, 32),
        "part_shares": fields.s32(ceil_div(tiling.shares, tiling.parts)),
        "tile_patches": fields.s32(math.prod(tiling.shape)),
        "overhangs": fields.s32(tiling.overhangs),
        **repair_params(conv),
    }
    if conv.diff_bias and fuses_bias(conv):
        params["bias"] = fields.tensor(sums[1].tensor.pick((0,)) if sums else conv.diff_bias)
    path = "conv/stencil/weights_mma.cu" if tiling.patch.by_warps else "conv/stencil/weights.cu"
    return KernelLaunch(
        path,
        config,
        params,
        tiling.blocks,
        (*_HEADERS, "conv/filter.cuh"),
        (),
        tiling.shared_bytes,
    )


def _shared_by_both(tiling: Tiling) -> tuple[dict[str, Constant], dict[str, Field]]:
    patch, stencil, axes = tiling.patch, tiling.patch.stencil, tiling.input.axes
    config: dict[str, Constant] = {
        "Accumulator": stencil.accumulator,
        "Math": stencil.conv.math,
        "threads": tiling.threads,
        "blocks_per_sm": tiling.blocks_by_registers,
        **{name: axis.constant for name, axis in zip("dhw", axes, strict=True)},
        "has_depth": stencil.has_depth,
        "lanes": 1 if patch.by_warps else patch.lanes,
        "depthwise": stencil.depthwise,
        "group_inputs": stencil.group_inputs,
        "input_run": tiling.input.run,
    }
    divisors = {
        "channel_tiles": tiling.channel_tiles,
        "group_outputs": stencil.group_outputs,
        "inner_sets": tiling.inner_sets,
        "teams": tiling.teams,
    }
    numbers = {
        "outputs": stencil.output.dims[1],
        "block_outputs": tiling.channels,
        "tile_images": tiling.shape[0],
        "tiles": tiling.tiles,
        "sharers": tiling.sharers,
        "buffer_bytes": tiling.buffer_bytes,
    }
    return config, {
        "input": tiling.input.field(tiling.threads, 0, stencil.has_depth, stencil.border),
        **{name: axis.tile_field(n) for name, axis, n in zip("dhw", axes, tiling.shape[1:], strict=True)},
        **{name: fields.divisor(value, 32) for name, value in divisors.items()},
        **{name: fields.s32(value) for name, value in numbers.items()},
    }
