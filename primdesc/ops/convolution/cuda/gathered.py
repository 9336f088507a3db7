"""The implementations cuda:mma and cuda:fma: each direction of a convolution as a gathered GEMM for each group."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.epilogue.operands import pixel_strides
from primdesc.cuda.epilogue.target import Target
from primdesc.cuda.gemm.gathered.costs import Shape, costs_for
from primdesc.cuda.gemm.gathered.gemm import MAX_PHASES, Gemm, Layout, Mode, Operand
from primdesc.cuda.gemm.gathered.planner import Planner
from primdesc.cuda.gemm.ranking import GAPS_BYTES, ranked
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Bound, Unsupported, require
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda import direct, limits
from primdesc.ops.convolution.cuda.bias import bias_gradient
from primdesc.ops.convolution.cuda.groups import group_inputs, with_groups_axis, with_groups_folded
from primdesc.ops.convolution.cuda.phases import axis_taps, gemm_weights, phase_counts
from primdesc.ops.convolution.cuda.targets import data_target, merged_target, zero_point_sums
from primdesc.ops.convolution.problem import ConvProblem

_FEWEST_COLUMNS = 8  # that a tile multiplies
_MAX_MERGED_CHANNELS = 8  # above this, one phase fills more than half the narrowest tile
_W, _H, _D = 4, 3, 2


def mma_plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the plans on tensor cores, by mma.sync, fastest first."""
    dtype = limits.factors(conv)[0].dtype
    require(
        _suits_tensor_cores(conv),
        f"the inputs are {dtype} with fpmath {conv.fpmath}; mma.sync takes f16, bf16, int8, or f32 with fpmath tf32",
    )
    yield from _plans(conv, device, tensor_cores=True)


def fma_plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the plans on CUDA cores, fastest first."""
    yield from _plans(conv, device, tensor_cores=False)


def unaligned_plan(conv: ConvProblem, device: DeviceInfo) -> Plan:
    """Return the fastest plan that asks no alignment of any tensor, for the fallback of another family."""
    # A fallback's scratchpad is reported with every plan, so only backward weights, which must, splits K.
    return _unaligned_plan(conv, device, _suits_tensor_cores(conv), conv.direction == "backward_weights")


@lru_cache(maxsize=8)
def _unaligned_plan(conv: ConvProblem, device: DeviceInfo, tensor_cores: bool, may_split: bool) -> Plan:
    with contextlib.suppress(Unsupported):
        for plan in _plans(conv, device, tensor_cores, aligned=False):
            if isinstance(plan, Plan) and (may_split or not plan.temporaries):
                return plan
    return direct.plan(conv, device)


def _plans(conv: ConvProblem, device: DeviceInfo, tensor_cores: bool, aligned: bool = True) -> Iterator[Plan | Bound]:
    _require_legal(conv, tensor_cores)
    dtype, share = limits.factors(conv)[0].dtype, _fewest_multiply_adds(conv) / device.sm_count
    costs = costs_for(dtype, tensor_cores, device)
    yield Bound(costs.lower_bound(share, dtype.itemsize))
    yield Bound(costs.close_bound(_least_shape(conv), device.sm_count))

    gemm, (offsets, table) = _as_gemm(conv), zero_point_sums(conv, device)
    if offsets:
        gemm = replace(gemm, target=replace(gemm.target, sum_offsets=offsets))
    planner = Planner(gemm, device, tensor_cores, aligned)
    bias, limit = bias_gradient(conv, device), limits.scratchpad_limit(conv)
    room = limit - table.scratchpad_bytes - bias.scratchpad_bytes - GAPS_BYTES
    needs_fallback = aligned and not isinstance(conv, limits.ProblemOnCopies)
    fallback = partial(_unaligned_plan, conv, device, tensor_cores, True)
    yield from ranked(planner.candidates(room, table, bias), device, limit, fallback if needs_fallback else None)


def _fewest_multiply_adds(conv: ConvProblem) -> float:
    """Count those that any tiling does, without making the GEMM."""
    if conv.direction == "backward_weights":
        return conv.flops / 2
    phases = math.prod(conv.window.strides) if conv.direction == "backward_data" else 1
    idle = max(_FEWEST_COLUMNS * conv.groups / conv.output.dims[1] / phases, 1)
    return conv.output.size * group_inputs(conv) * conv.window.taps / phases * idle


def _least_shape(conv: ConvProblem) -> Shape:
    """Count the sizes of the GEMM without making it. Phases are taken to be merged, which gives the least work."""
    groups, itemsize, taps = conv.groups, limits.factors(conv)[0].dtype.itemsize, conv.window.taps
    if conv.direction == "backward_weights":
        pixels = conv.dst.size // conv.dst.dims[1]
        read = conv.dst.size + min(conv.src.size, pixels * taps * conv.src.dims[1])
        return Shape(groups, conv.group_oc, conv.group_ic * taps, pixels, itemsize, read * itemsize)
    output, phases = conv.output, math.prod(conv.window.strides) if conv.direction == "backward_data" else 1
    rows, terms = output.size / output.dims[1] / phases, group_inputs(conv) * taps / phases
    nbytes = min(conv.input.size, groups * rows * terms) * itemsize + output.size * output.dtype.itemsize
    residuals = sum(each.size == output.size and any(pixel_strides(each)) for each in conv.expression.operands)
    return Shape(groups, rows, output.dims[1] // groups * phases, terms, itemsize, nbytes, residuals)


def _suits_tensor_cores(conv: ConvProblem) -> bool:
    dtype = limits.factors(conv)[0].dtype
    is_tf32 = dtype == DataType.f32 and conv.fpmath in ("tf32", "any")
    return dtype in limits.HALF_TYPES or is_tf32 or conv.weights.dtype == DataType.s8


def _require_legal(conv: ConvProblem, tensor_cores: bool) -> None:
    a, b = limits.factors(conv)
    require(
        tensor_cores or a.dtype in (DataType.f32, DataType.f64) or b.dtype == DataType.s32,
        f"{a.name} is {a.dtype}, and the kernel takes f32 or f64",
    )
    is_int8 = b.dtype == DataType.s8
    require(a.dtype == b.dtype or is_int8, f"{a.name} is {a.dtype} and {b.name} is {b.dtype}; give both one type")
    sums = DataType.s32 if is_int8 else DataType.f32 if tensor_cores else a.dtype
    require(conv.accumulator == sums, f"{conv.output.name} needs sums in {conv.accumulator}, and these are in {sums}")
    limits.require_zero_padding(conv)
    limits.require_countable(conv)
    for tensor in (a, b):
        require(not tensor.blocks, f"{tensor.name} has a blocked layout; use a plain one")


def _as_gemm(conv: ConvProblem) -> Gemm:
    if conv.direction == "backward_weights":
        return _weights_gemm(conv)
    conv = with_groups_axis(conv)
    return _merged_gemm(conv) if _merges_phases(conv) else _data_gemm(conv)


def _spatial(sizes: Sequence[int], steps: Sequence[int] = (1, 1, 1)) -> Layout:
    """Make the modes W, H and D, from values in the order (D, H, W)."""
    return tuple(Mode(sizes[axis - _D], axis, steps[axis - _D]) for axis in (_W, _H, _D))


def _terms(conv: ConvProblem, taps: Layout) -> Layout:
    """Lay out K. Channels count first, unless neither operand has them next to each other."""
    channel = Mode(group_inputs(conv), 1)
    tap_strides = [stride for stride in conv.weights.strides[3:] if stride]
    taps_first = conv.input.strides[1] > 1 and any(stride < gemm_weights(conv).strides[2] for stride in tap_strides)
    return (*taps, channel) if taps_first else (channel, *taps)


def _padded_axes(conv: ConvProblem) -> Ints:
    """Return the axes along which a window may overhang src."""
    window = conv.window
    return tuple(_D + i for i in range(3) if window.pad_begin[i] > 0 or window.pad_end[i] > 0)


def _group_stride(conv: ConvProblem, data: Tensor) -> int:
    return data.dims[1] // conv.groups * data.strides[1] if conv.groups > 1 else 0


def _input(conv: ConvProblem, pixels: Layout, taps: Layout, origins: Sequence[Ints]) -> Operand:
    """Make A for a forward or backward-data pass."""
    data, window, bounded = conv.input, conv.window, _padded_axes(conv)
    if conv.direction == "backward_data":
        bounded = tuple(_D + i for i in range(3) if window.kernel[i] > 1 or window.strides[i] > 1)
    rows = (*pixels, Mode(data.dims[0], 0))
    return Operand(data, rows, _terms(conv, taps), tuple(origins), bounded, _group_stride(conv, data))


def _filters(conv: ConvProblem, phases: Layout, taps: Layout, origins: Sequence[Ints], bounded: Ints = ()) -> Operand:
    """Make B for a forward or backward-data pass: one group's weights, as (output channel, input channel, D, H, W)."""
    weights = gemm_weights(conv).pick((1, 2, 3, 4, 5))
    columns = (Mode(conv.output.dims[1] // conv.groups, 0), *phases)
    return Operand(weights, columns, _terms(conv, taps), tuple(origins), bounded, conv.weights.strides[0], conv.groups)


def _data_gemm(conv: ConvProblem) -> Gemm:
    """Rows are output pixels, columns are output channels, and terms are taps and input channels."""
    strides = conv.window.strides
    require(
        conv.direction == "forward" or max(strides) <= MAX_PHASES,
        f"strides are {strides}; above {MAX_PHASES}, the filter must be undilated and no smaller than the strides",
    )
    axes = axis_taps(conv)
    runs = [sorted(axis.runs) for axis in axes]
    taps = tuple(axis.runs[0].taps for axis in axes)
    pixels = _spatial([axis.grid for axis in axes], [axis.step for axis in axes])
    offsets = [tuple(run.first_offset for run in axis) for axis in runs]
    a = _input(conv, pixels, _spatial(taps, [axis.offset_step for axis in axes]), offsets)
    first_taps = [tuple(run.first_tap for run in axis) for axis in runs]
    b = _filters(conv, (), _spatial(taps, [axis.tap_step for axis in axes]), first_taps)
    target = data_target(conv, phase_counts(axes))
    return Gemm(a, b, target, tuple(tuple(run.taps for run in axis) for axis in runs) if target.is_phased else ())


def _phases_differ(conv: ConvProblem) -> Ints:
    """Return the axes along which, without dilation, the phases of backward data do not all read the same pixels."""
    axes = enumerate(zip(conv.window.kernel, conv.window.pad_begin, conv.window.strides, strict=True))
    return tuple(_D + i for i, (kernel, pad, stride) in axes if kernel % stride or pad % stride)


def _merges_phases(conv: ConvProblem) -> bool:
    """Return whether strided backward data makes its phases columns of one GEMM, so that they share their loads.

    Where phases differ, that multiplies some zero weights. So it is then kept to few channels, and to strides that
    have no other way.
    """
    window = conv.window
    axes = zip(window.kernel, window.strides, window.extents, strict=True)
    if conv.direction == "forward" or max(window.strides) == 1 or not all(s <= k == e for k, s, e in axes):
        return False
    return not _phases_differ(conv) or conv.group_ic <= _MAX_MERGED_CHANNELS or max(window.strides) > MAX_PHASES


def _merged_gemm(conv: ConvProblem) -> Gemm:
    """Phase `f` of grid position `j` reads the input at `j + highest - i`, with tap `f + first_tap + i * stride`."""
    window, sign = conv.window, -1 if conv.flip else 1
    target = merged_target(conv, has_zeros=bool(_phases_differ(conv)))
    taps, input_origins, tap_origins = [], [], []
    for kernel, stride, pad in zip(window.kernel, window.strides, window.pad_begin, strict=True):
        highest = ceil_div(pad, stride)
        first_tap = pad - highest * stride
        taps.append(ceil_div(kernel - first_tap, stride))
        input_origins.append((highest,))
        tap_origins.append((kernel - 1 - first_tap if conv.flip else first_tap,))
    a = _input(conv, _spatial(target.grid), _spatial(taps, (-1, -1, -1)), input_origins)
    phases, tap_steps = _spatial(window.strides, (sign,) * 3), [sign * stride for stride in window.strides]
    return Gemm(a, _filters(conv, phases, _spatial(taps, tap_steps), tap_origins, _phases_differ(conv)), target)


def _weights_gemm(conv: ConvProblem) -> Gemm:
    """Rows are output channels, columns are taps and input channels, and terms are the pixels of diff_dst."""
    window, sizes, images = conv.window, conv.dst.dims[2:], Mode(conv.dst.dims[0], 0)
    tap_steps = tuple(-dilation if conv.flip else dilation for dilation in window.dilations)
    origins = (conv.flip * (extent - 1) - pad for extent, pad in zip(window.extents, window.pad_begin, strict=True))
    pixels = (*_spatial(sizes), images)
    a = Operand(conv.dst, (Mode(conv.group_oc, 1),), pixels, batch_stride=_group_stride(conv, conv.dst))
    b = Operand(
        conv.src,
        (Mode(conv.group_ic, 1), *_spatial(window.kernel, tap_steps)),
        (*_spatial(sizes, window.strides), images),
        tuple((origin,) for origin in origins),
        _padded_axes(conv),
        _group_stride(conv, conv.src),
    )
    # Each tap is a phase of the one pixel that an output channel has.
    weights, axis = with_groups_folded(conv)
    target = Target(
        weights, conv.accumulator, conv.math, phases=window.kernel, merged=True, groups=conv.groups, group_axis=axis
    )
    return Gemm(a, b, target, varying="terms")
