"""Split-K without atomics: a kernel writes partial sums to the scratchpad, and kernels/gemm/split_k.cu adds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.cost.model import Costs, OnChip, Ratio
from primdesc.cuda.epilogue.stores import Epilogue, direct_epilogue
from primdesc.cuda.epilogue.target import Target
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import KernelLaunch
from primdesc.cuda.plan.tensor_map import SECTOR_BYTES
from primdesc.ir.tensor import Tensor

MIN_SPLIT_STEPS = 2
_THREADS = 256
_BUSY_THREADS = 512  # of an SM, which are enough to keep its loads in flight


@dataclass
class Splits:
    """The partial sums of a target without phases, `count` for each result, in the temporary `name`."""

    final: Target
    count: int
    aligned: bool = True  # whether the second pass may ask for an aligned output

    def __post_init__(self) -> None:
        final, itemsize = self.final, self.final.accumulator.itemsize
        self.name = f"partial sums of {final.tensor.name}"
        self.row_stride = round_up(final.channels, SECTOR_BYTES // itemsize)
        self.nbytes = self.count * final.lines * final.width * self.row_stride * itemsize

    @property
    def target(self) -> Target:
        """The target of the first pass. Line `l` of split `s` is its line `s * lines + l`, and holds raw sums."""
        width, dtype = self.final.width, self.final.accumulator
        dims = (self.count * self.final.lines, self.final.channels, 1, 1, width)
        strides = (width * self.row_stride, 1, 0, 0, self.row_stride)
        math_type = DataType.f64 if dtype.is_integer else dtype  # which holds every s32
        return Target(Tensor(self.name, dtype, dims, dims, strides), dtype, math_type, line_rank=1, owns_gaps=True)

    def sum_launch(self, device: DeviceInfo) -> KernelLaunch:
        """Return the second pass, which applies the final target's expression and stores the results."""
        final, width = self.final, 16 // self.final.accumulator.itemsize if self.aligned else 1
        epilogue = direct_epilogue(final, width)
        dims, stride = (self.count, final.lines * final.width, final.channels), self.row_stride
        partials = Tensor(self.name, final.accumulator, dims, dims, (dims[1] * stride, stride, 1))
        code = epilogue.code()
        code = code._replace(params={**code.params, "line_width": fields.divisor(final.width, 32)})
        return second_pass(partials, epilogue._replace(code=lambda: code), device)


def second_pass(
    partials: Tensor, epilogue: Epilogue, device: DeviceInfo, max_slices: int = 16, thread_splits: int = 4
) -> KernelLaunch:
    """Return the launch that adds up `partials`, which is (split, row, column), for the epilogue's `store_totals`.

    While the GPU has room, up to `max_slices` threads share the splits of a vector, until each has `thread_splits`.
    """
    (count, rows, columns), width = partials.dims, epilogue.store_width
    vectors, slices = rows * columns // width, 1
    while slices < max_slices and vectors * slices < device.sm_count * _BUSY_THREADS and slices * thread_splits < count:
        slices *= 2
    params = {
        "partials": fields.pointer(partials.name, partials.dtype, aligned=width * partials.dtype.itemsize),
        "split_stride": fields.s64(partials.strides[0]),
        "row_stride": fields.s32(partials.strides[1]),
        "rows": fields.s32(rows),
        "splits": fields.s32(count),
        "row_vectors": fields.divisor(columns // width, 32),
        "block_vectors": fields.divisor(_THREADS // slices, 32),
    }
    return epilogue.launch("gemm/split_k.cu", {"threads": _THREADS}, params, ceil_div(vectors * slices, _THREADS))


def without_empty_splits(count: int, steps: int) -> int:
    """Return the number of splits that have work if `steps` are dealt to `count` of them in equal runs."""
    return ceil_div(steps, ceil_div(steps, count))


class SecondPasses(NamedTuple):
    """The workload of the launches that add up a kernel's partial sums."""

    launches: int = 0
    splits: int = 0  # of the first
    nbytes: int = 0

    @classmethod
    def of(cls, splits: Sequence[Splits]) -> "SecondPasses":
        """Return the workload of one launch for each of `splits`."""
        return cls(len(splits), splits[0].count, sum([each.nbytes for each in splits])) if splits else _NO_PASSES


_NO_PASSES = SecondPasses()


@dataclass(frozen=True)
class SplitKCosts(Costs):
    """The costs of split-K's second pass, and the base of both mainloops' models."""

    partial: Ratio = 1.17  # what a byte of partial sums counts as: it is written and read again, mostly in L2
    split: OnChip = 0.00879  # that each split adds, however few sums it has

    def second_passes(self, work: SecondPasses) -> float:
        """Return the time that splitting K adds to a plan."""
        if not work.launches:
            return 0.0
        return work.launches * self.next_launch + work.splits * self.split + self.memory(work.nbytes * self.partial)
