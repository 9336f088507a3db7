"""The planner of kernels/conv/narrow_groups/data.cu and weights.cu."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from primdesc.base.dtypes import DataType
from primdesc.cuda.epilogue.operands import operand_field
from primdesc.cuda.epilogue.target import Target
from primdesc.cuda.gemm.split_k import Splits
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.implementation import Bound, require
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.bias import bias_gradient
from primdesc.ops.convolution.cuda.fallback import unaligned_fallback
from primdesc.ops.convolution.cuda.limits import require_countable, require_half_types, require_zero_padding
from primdesc.ops.convolution.cuda.narrow_groups.costs import NarrowGroupsCosts, Workload, workload
from primdesc.ops.convolution.cuda.narrow_groups.geometry import PIECE, SLOT_CHANNELS, Geometry, WeightsStrides
from primdesc.ops.convolution.cuda.narrow_groups.tilings import SIDE, tilings, warp_layouts
from primdesc.ops.convolution.cuda.repair import repair_params
from primdesc.ops.convolution.cuda.weights_sums import WeightsSums
from primdesc.ops.convolution.problem import ConvProblem

_MAX_STRIDE = 4
_MAX_INDEX = 2**30


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield a plan for each tiling, cheapest first."""
    _require_legal(conv)
    geometry, window, costs = Geometry(conv), conv.window, NarrowGroupsCosts.on(device.profile)
    extent = max(conv.src.dims[0] * geometry.period, geometry.h.grid, *window.pad_begin) * max(window.strides[1:])
    require(extent < _MAX_INDEX, f"the images side by side reach {extent} pixels, and the limit is 2**30")
    layouts = warp_layouts(geometry)
    require(
        layouts,
        f"a group has {conv.group_ic} by {conv.group_oc} channels, and no number of groups fills whole pieces of "
        f"{PIECE} channels within {SLOT_CHANNELS}",
    )
    named = {each.name: workload(geometry, layouts[0], each, device) for each in tilings(geometry, layouts[0], device)}
    require(named, f"the kernel is {window.kernel}, and its weights and sums do not fit in the registers")
    for estimate in sorted(map(costs.estimate, named.values()), key=lambda each: each.microseconds):
        yield Bound(estimate.microseconds)
        work, tiling = estimate.work, estimate.work.tiling
        sums = _partial_sums(work)
        launches, temporaries = partial(_launches, work, sums, device), {each.name: each.nbytes for each in sums}
        summary = (
            f"tensor cores with the {'sums' if geometry.for_weights else 'weights'} of narrow groups in registers, "
            f"sliding down strips of {PIECE * tiling.runs} pixels by {work.layout.groups} groups, {tiling.rows} rows "
            "at a time."
        )
        plan = Plan(summary, launches, tiling.name, temporaries, {}, None, estimate.microseconds, (estimate,))
        yield plan.then(bias_gradient(conv, device)).but(fallback=unaligned_fallback(conv, device))


def _require_legal(conv: ConvProblem) -> None:
    window = conv.window
    require(conv.groups > 1, "there is 1 group, and the kernel is for several")
    require(conv.group_ic * conv.group_oc > 1, "it is depthwise, where packs are mostly zeros; cuda:stencil is faster")
    require_half_types(conv)
    require_zero_padding(conv)
    require_countable(conv)
    depths = conv.src.dims[2], conv.dst.dims[2], window.kernel[0]
    require(
        max(depths) == 1 and not window.pad_begin[0],
        f"src, dst and the filter have the depths {depths} with padding {window.pad_begin[0]}; the kernel is for 2-D",
    )
    require(max(window.strides[1:]) <= _MAX_STRIDE, f"strides are {window.strides}, and the limit is {_MAX_STRIDE}")
    for tensor in (conv.src, conv.dst):
        batch, channel, _, row, pixel = tensor.strides
        require(
            channel == 1 and not tensor.blocks and not any(n % PIECE for n in (tensor.dims[1], batch, row, pixel)),
            f"{tensor.name} has strides {tensor.strides}; use channels last, in multiples of {PIECE}",
        )
    weights = conv.weights
    require(not weights.blocks, f"{weights.name} has a blocked layout; use a plain one")
    span = sum((dim + 2 * SLOT_CHANNELS) * stride for dim, stride in zip(weights.dims, weights.strides, strict=True))
    require(span < _MAX_INDEX, f"{weights.name} spans {span} elements, and the limit is 2**30")


def _partial_sums(work: Workload) -> list[Splits | WeightsSums]:
    """Return those of backward weights, which has a second pass unless each set has one block."""
    conv, splits = work.geometry.conv, work.tiling.set_blocks
    if not work.geometry.for_weights or splits == 1:
        return []
    if not work.geometry.has_flat_sums:
        return [WeightsSums(conv, splits)]
    dims = (1, conv.weights.size, 1, 1, 1)
    flat = Tensor(conv.weights.name, conv.weights.dtype, dims, dims, (0, 1, 0, 0, 0))
    return [Splits(Target(flat, DataType.f32, DataType.f32), splits)]


def _launches(work: Workload, sums: list[Splits | WeightsSums], device: DeviceInfo) -> tuple[KernelLaunch, ...]:
    first = _weights_launch(work, *sums) if work.geometry.for_weights else _data_launch(work)
    return first, *(each.sum_launch(device) for each in sums)


def _launch(
    path: str, work: Workload, config: Mapping[str, Constant], params: Mapping[str, Field], *functions: str
) -> KernelLaunch:
    """Return a launch, after adding the members that both kernels have."""
    geometry, tiling, conv = work.geometry, work.tiling, work.geometry.conv
    axes = {"taps": conv.window.kernel, "stride": conv.window.strides, "dilation": conv.window.dilations}
    config = {
        "threads": WARP * work.layout.warps,
        "Input": geometry.input.dtype,
        "backward": conv.direction == "backward_data",
        **{f"{name}_{axis}": values[i] for name, values in axes.items() for i, axis in ((1, "h"), (2, "w"))},
        "runs": tiling.runs,
        "stages": tiling.stages,
        "blocks_per_sm": tiling.blocks_per_sm,
        **config,
    }
    counts = b"".join(fields.divisor(count, 32).data for count in (tiling.sets, geometry.strips(tiling.runs)))
    params = {
        **repair_params(conv),
        "strips": Field("Strips", counts + struct.pack("2i", tiling.rows, geometry.h.grid), 4),
        "group_outputs": fields.divisor(geometry.group_outputs, 32),
        "group_inputs": fields.s32(geometry.group_inputs),
        **params,
    }
    headers = "conv/narrow_groups/params.cuh", "conv/filter.cuh"
    return KernelLaunch(path, config, params, tiling.sets * tiling.set_blocks, headers, functions, tiling.shared_bytes)


def _data_launch(work: Workload) -> KernelLaunch:
    geometry, layout, conv = work.geometry, work.layout, work.geometry.conv
    output, prefetched, operands = conv.output, geometry.prefetched, conv.expression.operands
    held = next((operand for operand in operands if operand.strides == (0, 1, 0, 0, 0) and not operand.blocks), None)

    def field(operand: Tensor) -> Field:
        return Field("Held", bytes(1), 1) if operand == held else operand_field(operand, prefetched)

    expression = conv.expression.rounded_to(conv.output.dtype)
    lowered = lower(expression, conv.math, operand_field=field)
    config: dict[str, Constant] = {
        "Dst": output.dtype,
        "Staged": geometry.staged,
        "prefetches": bool(prefetched),
        "holds": bool(held),
        "depth": layout.depth,
        "warp_outputs": layout.warp_outputs,
        "vector_inputs": geometry.vector_inputs,
        "vector_outputs": geometry.vector_outputs,
        "repairs": geometry.group_inputs != SIDE * layout.depth,
    }
    params = {
        **dict(zip(("input", "output"), geometry.images(layout.groups), strict=True)),
        "weights_strides": geometry.strides.field,
        "weights": fields.tensor(conv.weights, aligned=2 * geometry.vector_inputs * geometry.vector_outputs),
        **lowered.params,
        "prefetched": fields.pointer((prefetched or output).name, output.dtype, aligned=16 if prefetched else 1),
        "held": fields.pointer((held or output).name, (held or output).dtype),
    }
    return _launch("conv/narrow_groups/data.cu", work, config, params, lowered.function)


def _weights_launch(work: Workload, sums: Splits | WeightsSums | None = None) -> KernelLaunch:
    target = conv = work.geometry.conv
    if isinstance(sums, WeightsSums):
        target = replace(conv, weights=sums.tensor, flip=False)
    elif sums:
        target = replace(conv, weights=replace(conv.weights, name=sums.name, dtype=DataType.f32))
    strides, dtype = WeightsStrides.of(target), target.weights.dtype
    vector = strides.vector("input", conv.group_ic, 2)
    squares = sum((4 * outputs + inputs) << 4 * warp for warp, (outputs, inputs) in enumerate(work.layout.squares))
    params = {
        **dict(zip(("src", "dst"), work.geometry.images(work.layout.groups), strict=True)),
        "weights_strides": strides.field,
        "sums": fields.pointer(target.weights.name, dtype, aligned=vector * dtype.itemsize, writable=True),
        "split_stride": fields.s64(conv.weights.size),
        "squares": Field("u64", struct.pack("Q", squares)),
        "tiles": fields.s32(work.tiling.tiles),
        "splits": fields.s32(work.tiling.set_blocks),
    }
    return _launch("conv/narrow_groups/weights.cu", work, {"Dst": dtype, "vector_inputs": vector}, params)
