"""The planner of kernels/conv/narrow_groups/data.cu and weights.cu."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace

from primdesc.base.dtypes import DataType
from primdesc.cuda.epilogue.operands import operand_field
from primdesc.cuda.epilogue.target import Target
from primdesc.cuda.gemm.split_k import Splits
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.implementation import Bound, require
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.bias import bias_gradient
from primdesc.ops.convolution.cuda.fallback import unaligned_fallback
from primdesc.ops.convolution.cuda.limits import require_dense, require_half_types
from primdesc.ops.convolution.cuda.narrow_groups.costs import microseconds
from primdesc.ops.convolution.cuda.narrow_groups.shapes import SIDE, Shape, data_crew, shapes, weights_crew
from primdesc.ops.convolution.cuda.narrow_groups.sheets import PIECE, SLOT_CHANNELS, Sheets, WeightsSteps
from primdesc.ops.convolution.cuda.repair import repair_params
from primdesc.ops.convolution.cuda.weights_sums import WeightsSums
from primdesc.ops.convolution.problem import ConvProblem

_MAX_STRIDE = 4
_MAX_INDEX = 2**30


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """A plan for each shape of tile, cheapest first."""
    sheets = Sheets(conv)
    _require_legal(sheets)
    crew = weights_crew(sheets) if sheets.for_weights else data_crew(sheets)
    require(
        crew,
        f"a group has {conv.group_ic} by {conv.group_oc} channels, and no number of groups fills whole pieces of "
        f"{PIECE} channels within {SLOT_CHANNELS}",
    )
    assert crew
    named = {shape.name: shape for shape in shapes(sheets, crew, device)}
    require(named, f"the kernel is {conv.window.kernel}, and its weights and sums do not fit in the registers")
    timed = [(microseconds(shape, device), shape) for shape in named.values()]
    kept = "sums" if sheets.for_weights else "weights"
    for estimate, shape in sorted(timed, key=lambda pair: pair[0]):
        yield Bound(estimate)
        summary = (
            f"tensor cores with the {kept} of narrow groups in registers, sliding down "
            f"strips of {PIECE * shape.runs} pixels by {crew.groups} groups, {shape.rows} rows at a time."
        )
        plan = Plan(summary, (), shape.name, {}, {}, unaligned_fallback(conv, device), estimate)
        yield (
            _with_weights(plan, shape, device) if sheets.for_weights else replace(plan, launches=(_data_launch(shape),))
        )


def _require_legal(sheets: Sheets) -> None:
    conv, window = sheets.conv, sheets.conv.window
    require(conv.groups > 1, "there is 1 group, and the kernel is for several")
    require(conv.group_ic * conv.group_oc > 1, "it is depthwise, where packs are mostly zeros; cuda:stencil is faster")
    require_half_types(conv)
    require_dense(replace(conv, groups=1))
    depths = conv.src.dims[2], conv.dst.dims[2], window.kernel[0]
    require(
        max(depths) == 1 and not window.pad_begin[0],
        f"src, dst and the filter have the depths {depths} with padding {window.pad_begin[0]}; the kernel is for 2-D",
    )
    require(max(window.strides[1:]) <= _MAX_STRIDE, f"strides are {window.strides}, and the limit is {_MAX_STRIDE}")
    for tensor in sheets.tensors:
        batch, channel, _, row, pixel = tensor.strides
        require(
            channel == 1 and not tensor.blocks and not any(n % PIECE for n in (tensor.dims[1], batch, row, pixel)),
            f"{tensor.name} has strides {tensor.strides}; use channels last, in multiples of {PIECE}",
        )
    weights = conv.weights
    require(not weights.blocks, f"{weights.name} has a blocked layout; use a plain one")
    span = sum((dim + 2 * SLOT_CHANNELS) * stride for dim, stride in zip(weights.dims, weights.strides, strict=True))
    require(span < _MAX_INDEX, f"{weights.name} spans {span} elements, and the limit is 2**30")
    extent = max(conv.src.dims[0] * sheets.period, sheets.down.grid, *window.pad_begin) * max(window.strides[1:])
    require(extent < _MAX_INDEX, f"the images side by side reach {extent} pixels, and the limit is 2**30")


def _launch(
    path: str, shape: Shape, config: Mapping[str, Constant], params: Mapping[str, Field], *functions: str
) -> KernelLaunch:
    """With the members that both kernels have."""
    sheets, (inputs, outputs) = shape.sheets, shape.sheets.group_channels
    sizes = {"runs": shape.runs, "stages": shape.stages, "blocks_per_sm": shape.blocks_per_sm}
    counts = b"".join(fields.divisor(count, 32).data for count in (shape.sets, sheets.strips(shape.runs)))
    common = {
        "strips": Field("Strips", counts + struct.pack("2i", shape.rows, sheets.down.grid), 4),
        "group_outputs": fields.divisor(outputs, 32),
        "group_inputs": fields.s32(inputs),
    }
    return KernelLaunch(
        path,
        {"threads": 32 * shape.crew.warps, **sheets.config, **sizes, **config},
        {**repair_params(sheets.conv), **common, **params},
        shape.sets * shape.members,
        ("conv/narrow_groups/sheet.cuh", "conv/filter.cuh"),
        functions,
        max(shape.shared_bytes, shape.reserved_bytes),
    )


def _data_launch(shape: Shape) -> KernelLaunch:
    sheets, crew, conv, output = shape.sheets, shape.crew, shape.sheets.conv, shape.sheets.conv.output
    prefetched = sheets.prefetched
    operands = conv.expression.operands
    held = next((operand for operand in operands if operand.strides == (0, 1, 0, 0, 0) and not operand.blocks), None)

    def field(operand: Tensor) -> Field:
        return Field("Held", bytes(1), 1) if operand == held else operand_field(operand, prefetched)

    lowered = lower(conv.expression, conv.math, operand_field=field)
    vector_inputs, vector_outputs = sheets.weights_vectors
    config: dict[str, Constant] = {
        "Dst": conv.output.dtype,
        "Staged": sheets.staged,
        "prefetches": bool(prefetched),
        "holds": bool(held),
        "depth": crew.products,
        "warp_outputs": crew.warp_outputs,
        "vector_inputs": vector_inputs,
        "vector_outputs": vector_outputs,
        "repairs": sheets.group_channels[0] != SIDE * crew.products,
    }
    params = {
        **dict(zip(("input", "output"), sheets.fields(crew.groups), strict=True)),
        "weights_steps": WeightsSteps.of(conv).field,
        "weights": fields.tensor(conv.weights, aligned=2 * vector_inputs * vector_outputs),
        **lowered.params,
        "prefetched": fields.pointer((prefetched or output).name, output.dtype, aligned=16 if prefetched else 1),
        "held": fields.pointer((held or output).name, (held or output).dtype),
    }
    return _launch("conv/narrow_groups/data.cu", shape, config, params, lowered.function)


def _with_weights(plan: Plan, shape: Shape, device: DeviceInfo) -> Plan:
    """Through partial sums, unless each set has one block."""
    conv, crew = shape.sheets.conv, shape.crew
    target, second, temporaries = conv, [], {}
    if shape.members > 1 and shape.sheets.has_flat_sums:
        dims = (1, conv.weights.size, 1, 1, 1)
        flat = Tensor(conv.weights.name, conv.weights.dtype, dims, dims, (0, 1, 0, 0, 0))
        splits = Splits(Target(flat, DataType.f32, DataType.f32), shape.members)
        target = replace(conv, weights=replace(conv.weights, name=splits.name, dtype=DataType.f32))
        second, temporaries = [splits.sum_launch(device)], {splits.name: splits.nbytes}
    elif shape.members > 1:
        sums = WeightsSums(conv, shape.members)
        target = replace(conv, weights=sums.tensor, flip=False)
        second, temporaries = [sums.sum_launch(device)], {sums.name: sums.nbytes}
    strides, dtype = WeightsSteps.of(target), target.weights.dtype
    vector = strides.vector("input", conv.group_ic, 2)
    squares = sum((4 * outputs + inputs) << 4 * warp for warp, (outputs, inputs) in enumerate(crew.squares))
    params = {
        **dict(zip(("src", "dst"), shape.sheets.fields(crew.groups), strict=True)),
        "weights_steps": strides.field,
        "sums": fields.pointer(target.weights.name, dtype, aligned=vector * dtype.itemsize, writable=True),
        "split_stride": fields.s64(conv.weights.size),
        "squares": Field("u64", struct.pack("Q", squares)),
        "tiles": fields.s32(shape.tiles),
        "members": fields.s32(shape.members),
    }
    launch = _launch("conv/narrow_groups/weights.cu", shape, {"Dst": dtype, "vector_inputs": vector}, params)
    plan = replace(plan, launches=(launch, *second), temporaries=temporaries)
    return plan.then(bias_gradient(conv, device)) if conv.diff_bias else plan
