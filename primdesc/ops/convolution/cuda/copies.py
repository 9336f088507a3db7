"""The ways to restate a convolution on temporaries of other layouts and types, and the launches that move the data."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.memo import cached_property
from primdesc.cuda.cost.model import Costs, Estimate, Fixed, Ratio
from primdesc.cuda.map import plan_copy
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.cuda.plan.plan import KernelLaunch
from primdesc.cuda.plan.tensor_map import (
    ALIGNMENT,
    K_INNERMOST,
    N_INNERMOST,
    PIXEL_ROWS,
    ROW_BYTES,
    SECTOR_BYTES,
    Operand,
    in_place,
    temporary,
)
from primdesc.ir.implementation import Unsupported
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda import borders
from primdesc.ops.convolution.cuda.groups import POINT, with_groups_axis
from primdesc.ops.convolution.cuda.limits import HALF_TYPES, ProblemOnCopies, factors
from primdesc.ops.convolution.problem import ConvProblem


class Move(NamedTuple):
    """A copy from one of the caller's tensors to a temporary, or back."""

    source: Tensor
    target: Tensor
    launches: Callable[[DeviceInfo], tuple[KernelLaunch, ...]]


@dataclass(frozen=True)
class MoveCosts(Costs):
    """The time of a `Move`."""

    start: Fixed = 0.22
    whole_vectors: Ratio = 1.06  # the weight of a byte, if both tensors have runs of whole vectors
    ragged: Ratio = 1.34  # if one has not
    few_channels: Ratio = 2.36  # if the runs of one are a pixel's few channels

    def microseconds(self, work: Move) -> float:
        """Return the time that the move adds to a plan."""
        nbytes = sum(tensor.size * _bytes_an_element(tensor) for tensor in (work.source, work.target))
        return self.start + self.extra_pass(nbytes * max(self._weight(work.source), self._weight(work.target)))

    def _weight(self, tensor: Tensor) -> float:
        run_bytes = _run(tensor) * tensor.dtype.itemsize
        if run_bytes % ALIGNMENT == 0:
            return self.whole_vectors
        return self.few_channels if run_bytes < SECTOR_BYTES and tensor.strides[1] == 1 else self.ragged


@dataclass(frozen=True)
class Restated:
    """A problem that gives the original's results if it runs between the moves."""

    conv: ConvProblem
    copied: tuple[str, ...] = ()  # the caller's tensors, and the type that the factors are converted to
    before: tuple[Move, ...] = ()
    after: tuple[Move, ...] = ()
    temporaries: tuple[Operand, ...] = ()
    notes: tuple[str, ...] = ()
    converts: bool = False

    @cached_property
    def on_copies(self) -> ProblemOnCopies:
        """The problem as the planners are to see it."""
        return ProblemOnCopies.of(self.conv)

    def estimates(self, device: DeviceInfo) -> list[Estimate]:
        """Return the time of each move."""
        return [MoveCosts.on(device.profile).estimate(move) for move in self.before + self.after]

    def microseconds(self, device: DeviceInfo) -> float:
        """Return the time of all moves."""
        return sum(estimate.microseconds for estimate in self.estimates(device))

    def through(self, conv: ConvProblem, name: str, copy: Operand, move: Move, advice: str) -> "Restated":
        """Return the restatement in which `copy` also stands for the tensor `name`, which makes the problem `conv`."""
        is_written = copy.tensor.name == conv.output.name
        deed = "first writes" if is_written else "first makes"
        return Restated(
            conv,
            tuple(dict.fromkeys((*self.copied, name))),
            self.before + (move,) * (not is_written),
            (move,) * is_written + self.after,
            (*self.temporaries, copy),
            (*self.notes, f"Each call {deed} a {copy.tensor.name}; to avoid that, {advice}."),
            self.converts,
        )


@functools.lru_cache(maxsize=8)  # every family asks
def restatements(conv: ConvProblem) -> list[Restated]:
    """Return the problem as it is, and with each choice of its awkward tensors copied. The last copies them all."""
    if conv.border != "zeros" and max(conv.window.pad_begin + conv.window.pad_end) <= 0:
        conv = replace(conv, border="zeros")
    found = [Restated(conv)]
    if 0 < conv.src.size < MAX_COUNT * conv.src.dims[1] and 0 < conv.dst.size < MAX_COUNT * conv.dst.dims[1]:
        for copying in (_with_border, _converting, _copying_src, _copying_dst, _copying_weights):
            found += filter(None, map(copying, tuple(found)))
    return found


def _copying_src(given: Restated) -> Restated | None:
    conv = given.conv
    if conv.border != "zeros" or _is_channels_last(conv.src):
        return None
    if conv.direction != "backward_data":
        given = _skipping_unread(given)
    return _copying_data(given, given.conv.src)


def _copying_dst(given: Restated) -> Restated | None:
    return None if _is_channels_last(given.conv.dst) else _copying_data(given, given.conv.dst)


def _copying_data(given: Restated, tensor: Tensor) -> Restated:
    copy = temporary(f"copy of {tensor.name}", tensor, PIXEL_ROWS)
    conv = _replacing(given.conv, tensor, copy.tensor)
    advice = f"give it channels last, with channels in multiples of {ALIGNMENT // tensor.dtype.itemsize}"
    if tensor != given.conv.output:
        return given.through(conv, tensor.name, copy, _reorder(tensor, copy.tensor), advice)
    return _with_operands(given.through(conv, tensor.name, copy, _reorder(copy.tensor, tensor), advice), tensor)


def _replacing(conv: ConvProblem, tensor: Tensor, copy: Tensor) -> ConvProblem:
    src, weights, dst = (copy if each == tensor else each for each in (conv.src, conv.weights, conv.dst))
    bias_source = copy if conv.bias_source == tensor else conv.bias_source
    return replace(conv, src=src, weights=weights, dst=dst, bias_source=bias_source)


def _converting(given: Restated) -> Restated | None:
    """Give both factors their common type, and subtract the input's zero point on the way."""
    conv, (a, b) = given.conv, factors(given.conv)
    dtype = _common_type(a.dtype, b.dtype, conv.accumulator, bool(conv.input_zero_point))
    if a.dtype == b.dtype == dtype:
        return None
    with contextlib.suppress(Unsupported):
        conv = with_groups_axis(conv)
    original, summed_innermost = conv, N_INNERMOST if conv.direction == "backward_data" else K_INNERMOST
    conv = ProblemOnCopies.of(conv, input_zero_point=None, fpmath="strict", original_math=conv.math)
    for tensor in factors(original):
        if tensor.dtype == dtype:
            continue
        order = summed_innermost if tensor == original.weights else PIXEL_ROWS
        copy = temporary(f"converted copy of {tensor.name}", replace(tensor, dtype=dtype), order)
        conv, move = _replacing(conv, tensor, copy.tensor), _reorder(tensor, copy.tensor)
        if original.input_zero_point and tensor == original.input:
            unpadded = replace(original, src=tensor, window=POINT, border="zeros")  # as s32 must wrap, and not saturate
            move = move._replace(launches=functools.partial(borders.pad_launches, unpadded, copy.tensor))
        advice = "use no zero point, and channels in multiples of 4" if dtype.is_integer else f"give it as {dtype}"
        given = given.through(conv, dtype, copy, move, advice)
    return replace(given, converts=True)


@functools.cache
def _common_type(a: DataType, b: DataType, accumulator: DataType, has_zero_point: bool) -> DataType:
    """Return the narrowest type that holds every value of both factors, and whose products are summed as theirs are."""
    if accumulator != DataType.f32 or has_zero_point:
        return accumulator
    wide = {dtype for dtype in (a, b) if dtype.itemsize > 1}  # either half type holds the others
    return next((half for half in HALF_TYPES if wide <= {half}), DataType.f32)


def _copying_weights(given: Restated) -> Restated | None:
    """Put the channels that are summed over innermost. Groups of one such channel are left as they are."""
    conv = given.conv
    if conv.groups > 1 and 1 in (conv.group_ic, conv.group_oc) and not conv.weights.blocks:
        return None
    if not conv.weights.blocks:
        conv = with_groups_axis(conv)
    weights, backward = conv.weights, conv.direction == "backward_data"
    best, transposed = (N_INNERMOST, K_INNERMOST) if backward else (K_INNERMOST, N_INNERMOST)
    is_read, itemsize = conv.direction != "backward_weights", weights.dtype.itemsize
    may_transpose = itemsize == 2 and is_read
    own = in_place(weights, best) or (may_transpose and in_place(weights, transposed))
    is_a_copy = given.converts and any(copy.tensor == weights for copy in given.temporaries)
    # Every tile reads the weights again, so long rows must not start within a sector, and a copy's start a cache line.
    is_ragged = own and is_read and own.dims[0] * itemsize > ROW_BYTES and own.straddling(ROW_BYTES // itemsize) > 1
    if is_a_copy or (own and not is_ragged):
        return None
    if may_transpose and backward and weights.strides[2] < weights.strides[1]:
        best = transposed  # which keeps the copy's runs long
    has_long_rows = is_read and weights.dims[best[0][0]] * itemsize > ROW_BYTES
    copy = temporary(f"copy of {weights.name}", weights, best, ROW_BYTES if has_long_rows else ALIGNMENT)
    move = _reorder(weights, copy.tensor) if is_read else _reorder(copy.tensor, weights)
    multiple = (SECTOR_BYTES if own else ALIGNMENT) // itemsize
    advice = f"give it the layout 'any', with channels in multiples of {multiple}"
    return given.through(replace(conv, weights=copy.tensor), weights.name, copy, move, advice)


def _with_border(given: Restated) -> Restated | None:
    name, is_written = given.conv.src.name, given.conv.direction == "backward_data"
    if given.conv.border == "zeros":
        return None
    if is_written and given.conv.src.padded_dims != given.conv.src.dims:  # only a reorder zeroes the rest of a block
        given = _copying_data(given, given.conv.src)
    conv = given.conv
    inner, padded = borders.without_border(conv)
    if padded.tensor.size >= MAX_COUNT * conv.src.dims[1]:
        return None
    launches = functools.partial(borders.fold_launches if is_written else borders.pad_launches, conv, padded.tensor)
    return given.through(inner, name, padded, Move(conv.src, padded.tensor, launches), "pad with zeros")


def _skipping_unread(given: Restated) -> Restated:
    """Along an axis with one tap and no padding, src becomes only the positions that the stride reaches."""
    conv, window, src = given.conv, given.conv.window, given.conv.src
    dims, padded_dims, strides = list(src.dims), list(src.padded_dims), list(src.strides)
    steps, pad_end = list(window.strides), list(window.pad_end)
    for i, axis in enumerate((2, 3, 4)):
        is_plain = all(block.axis != axis for block in src.blocks)
        if window.kernel[i] == 1 and window.pad_begin[i] == 0 and pad_end[i] <= 0 and is_plain:
            dims[axis] = padded_dims[axis] = conv.dst.dims[axis]
            strides[axis] *= steps[i] * (dims[axis] > 1)
            steps[i], pad_end[i] = 1, 0
    src = replace(src, dims=tuple(dims), padded_dims=tuple(padded_dims), strides=tuple(strides))
    window = replace(window, strides=tuple(steps), pad_end=tuple(pad_end))
    return replace(given, conv=replace(conv, src=src, window=window))


def _with_operands(given: Restated, output: Tensor) -> Restated:
    """Operands as large as a copied output are copied too, and its old content goes to the output's own copy."""
    copies: dict[Tensor, Tensor] = {}
    for operand in dict.fromkeys(given.conv.expression.operands):
        copy = replace(given.conv.output, dtype=operand.dtype)
        if operand.name == output.name:
            move = _reorder(output, given.conv.output)
            given = replace(given, before=(*given.before, move))
        elif operand.dims == output.dims and not _is_channels_last(operand):
            own = temporary(f"copy of {operand.name}", operand, PIXEL_ROWS)
            copy, move = own.tensor, _reorder(operand, own.tensor)
            given = replace(given, before=(*given.before, move), temporaries=(*given.temporaries, own))
        else:
            continue
        copies[operand] = copy
    expression = given.conv.expression.with_tensors(lambda tensor: copies.get(tensor, tensor))
    return replace(given, conv=replace(given.conv, expression=expression))


@functools.lru_cache(maxsize=256)
def _is_channels_last(tensor: Tensor) -> bool:
    return in_place(tensor, PIXEL_ROWS) is not None and tensor.padded_dims == tensor.dims


def _reorder(source: Tensor, target: Tensor) -> Move:
    return Move(source, target, functools.partial(_reorder_launches, source, target))


@functools.lru_cache(maxsize=8)  # many plans have the same move
def _reorder_launches(source: Tensor, target: Tensor, device: DeviceInfo) -> tuple[KernelLaunch, ...]:
    return plan_copy(CopyProblem(source, target), device).launches


def _bytes_an_element(tensor: Tensor) -> int:
    """Count an element with the gap to the next, which memory moves too."""
    strides = (*tensor.strides, *(block.stride for block in tensor.blocks))
    return min(min(filter(None, strides), default=1) * tensor.dtype.itemsize, SECTOR_BYTES)


def _run(tensor: Tensor) -> int:
    """Count the contiguous elements along the channels, or else along the pixels."""
    if tensor.blocks:
        return tensor.blocks[0].size
    return (tensor.dims[1] if tensor.strides[1] == 1 else tensor.strides[1]) if 1 in tensor.strides else 1
