"""From the candidates that a GEMM planner lists to its plans, fastest first."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from primdesc.cuda.cost.model import Estimate
from primdesc.cuda.gemm.split_k import Splits
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.implementation import Bound, require

NOTHING = Plan("", ())
GAPS_BYTES = 1024  # at most, between the temporaries of a plan
_MAX_TILES = 2**30


class Candidate(NamedTuple):
    """One way to run a GEMM. Its launch is built only if its plan is run."""

    variant: str
    summary: str
    estimate: Estimate  # of the GEMM and of the passes that add up `splits`
    tiles: int
    launch: Callable[[], KernelLaunch]
    splits: Sequence[Splits] = ()
    before: Plan = NOTHING  # the operation's own launches, such as one that fills a table
    after: Plan = NOTHING

    @property
    def microseconds(self) -> float:
        """The estimated time of all its launches."""
        return (self.before.microseconds or 0) + self.estimate.microseconds + (self.after.microseconds or 0)

    @property
    def temporaries(self) -> dict[str, int]:
        """The bytes of each temporary that it needs."""
        return {**self.before.temporaries, **{each.name: each.nbytes for each in self.splits}, **self.after.temporaries}


def ranked(
    candidates: Iterable[Candidate], device: DeviceInfo, limit: int, fallback: Plan | Callable[[], Plan] | None = None
) -> Iterator[Plan | Bound]:
    """Yield the plan of each candidate whose temporaries are within `limit` bytes, after its `Bound`."""
    listed, has_plan = sorted(candidates, key=attrgetter("microseconds")), False
    require(listed, f"no tiling fits in {device.shared_bytes} bytes of shared memory")
    for each in listed:
        time, temporaries = each.microseconds, each.temporaries
        if each.tiles < _MAX_TILES and sum(temporaries.values()) <= limit - GAPS_BYTES:
            has_plan, launches = True, partial(_launches, each, device)
            yield Bound(time)
            yield Plan(each.summary, launches, each.variant, temporaries, {}, fallback, time, (each.estimate,))
    fewest = min(each.tiles for each in listed)
    require(fewest < _MAX_TILES, f"there are {fewest} tiles, and the limit is {_MAX_TILES}")
    require(has_plan, f"its temporaries would exceed the scratchpad's limit of {limit} bytes")


def _launches(candidate: Candidate, device: DeviceInfo) -> tuple[KernelLaunch, ...]:
    sums = (splits.sum_launch(device) for splits in candidate.splits)
    return *candidate.before.launches, candidate.launch(), *sums, *candidate.after.launches
