"""From the candidates that a wgmma planner lists to its plans, cheapest first."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.gemm.split_k import Splits
from primdesc.cuda.gemm.wgmma.costs import Workload, microseconds
from primdesc.cuda.gemm.wgmma.pipeline import MIN_STAGES
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.operands import Operand
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.implementation import Bound, require
from primdesc.ops.convolution.cuda.fallback import unaligned_fallback
from primdesc.ops.convolution.cuda.limits import scratchpad_limit
from primdesc.ops.convolution.problem import ConvProblem

_MAX_ITEMS = 2**30
_GAPS_BYTES = 1024  # at most, between the temporaries
_MIN_SPLIT_STEPS = 2
_MIN_STEPS_BY_WAVES = {1: _MIN_SPLIT_STEPS, 2: _MIN_SPLIT_STEPS, 3: 64, 4: 64}  # of a split
_UNUSED_SMS = {2: 0, 4: 12, 8: 20}  # by the size of a cluster, as each must lie within one GPC; on an H200


class Candidate(NamedTuple):
    """One way to run a problem. Its launch is built only if it is asked for."""

    variant: str
    words: str
    workload: Workload
    launch: Callable[[], KernelLaunch]
    note: str  # on the operands that TMA does not load
    operands: Sequence[Operand] = ()  # filled before the launch
    splits: Sequence[Splits] = ()  # added up after it
    then: Plan = Plan("", ())  # the gradient of the bias, unless the GEMM adds it up

    @property
    def temporaries(self) -> dict[str, int]:
        """The scratchpad that it needs."""
        tables = {operand.tensor.name: operand.nbytes for operand in self.operands if operand.nbytes}
        return tables | {splits.name: splits.nbytes for splits in self.splits} | dict(self.then.temporaries)

    @property
    def whole_workload(self) -> Workload:
        """With the launches around the GEMM."""
        return self.workload._replace(
            partial_bytes=sum(splits.nbytes for splits in self.splits),
            splits=self.splits[0].count if self.splits else 0,
            staged_bytes=sum(operand.nbytes for operand in self.operands),
            launches=1 + len(self.splits) + sum(len(operand.launches) for operand in self.operands),
        )


def split_counts(tiles: int, steps: int, device: DeviceInfo) -> list[int]:
    """The numbers of splits, above 1, that fill whole waves of SMs. None leaves a split empty."""
    wanted = (min(waves * device.sm_count // tiles, steps // least) for waves, least in _MIN_STEPS_BY_WAVES.items())
    return sorted({ceil_div(steps, ceil_div(steps, count)) for count in wanted if count > 1})


def cluster_sizes(tiles: int, steps: int, device: DeviceInfo) -> list[int]:
    """Those for which every cluster runs at once."""
    return [
        size
        for size, unused in _UNUSED_SMS.items()
        if device.allows_cluster(size) and tiles * size <= device.sm_count - unused and size * _MIN_SPLIT_STEPS <= steps
    ]


def ranked(conv: ConvProblem, candidates: Iterable[Candidate], device: DeviceInfo) -> Iterator[Plan | Bound]:
    """The plans of the candidates that fit in shared memory and in the scratchpad's limit."""
    fitting = [candidate for candidate in candidates if candidate.workload.pipeline.stages >= MIN_STAGES]
    require(fitting, f"no tiling has room for {MIN_STAGES} stages in {device.shared_bytes} bytes of shared memory")
    fewest = min(candidate.workload.items for candidate in fitting)
    require(fewest < _MAX_ITEMS, f"there are {fewest} tiles, and the limit is {_MAX_ITEMS}")
    fitting = [candidate for candidate in fitting if candidate.workload.items < _MAX_ITEMS]
    limit = scratchpad_limit(conv)
    affordable = [candidate for candidate in fitting if sum(candidate.temporaries.values()) + _GAPS_BYTES <= limit]
    require(affordable, f"its temporaries would exceed the scratchpad's limit of {limit} bytes")

    def time(candidate: Candidate) -> float:
        return microseconds(candidate.whole_workload) + (candidate.then.microseconds or 0)

    for candidate in sorted(affordable, key=time):
        yield Bound(time(candidate))
        workload, before = candidate.whole_workload, [operand.launches for operand in candidate.operands]
        tiling, epilogue = workload.pipeline.tiling, workload.pipeline.epilogue
        summary = f"{candidate.words}, in {tiling.words} with {workload.pipeline.stages} stages."
        yield Plan(
            " ".join(filter(None, [summary, candidate.note, epilogue.summary])),
            (*sum(before, ()), candidate.launch(), *(splits.sum_launch(device) for splits in candidate.splits)),
            candidate.variant,
            candidate.temporaries,
            fallback=unaligned_fallback(conv, device),
            microseconds=microseconds(workload),
            workload=workload,
        ).then(candidate.then)
