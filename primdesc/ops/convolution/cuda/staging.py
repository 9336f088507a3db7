"""Lets every family of convolution kernels run on layouts, borders and types that it refuses or reads slowly.

Its planner is also asked about the problem restated on temporaries (see `copies`), and all answers are ranked together.
"""

import heapq
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from primdesc.cuda.cost.model import Costs
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Bound, Unsupported
from primdesc.ops.convolution.cuda.copies import Restated, restatements
from primdesc.ops.convolution.cuda.fallback import unaligned_fallback
from primdesc.ops.convolution.cuda.limits import ProblemOnCopies, scratchpad_limit
from primdesc.ops.convolution.problem import ConvProblem

Planner = Callable[[ConvProblem, DeviceInfo], Iterable[Any]]


_MIN_GAIN = 1.12  # copies take memory and more kernels, so they must be this much faster to come first
_HANDICAP = 3  # likewise for a plan that converts its factors, or exceeds the scratchpad's limit
_MAX_SLOWDOWN = 4  # a restatement whose best plan is slower than this many times the best of all is not listed


def staged_plans(planner: Planner, conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield plans, fastest first. The planner hears of a restatement only once that might be the fastest left."""
    queue: list[tuple[float, int, Plan | Bound | None, Iterator[Plan | Bound]]] = [
        (_MIN_GAIN * bound if order else 0, order, None, _through(planner, conv, option, device))
        for order, (option, bound) in enumerate(_lower_bounds(conv, device))
    ]
    heapq.heapify(queue)
    best, reasons, is_accepted = math.inf, {}, False
    while queue:
        rank, order, plan, rest = heapq.heappop(queue)
        if isinstance(plan, Plan):
            best = min(best, rank)
            yield plan
        elif is_accepted:  # until then, dispatch must hear whether the planner refuses
            waiting = [(rank, order), *(entry[:2] for entry in queue)]
            yield Bound(min(each / (_MIN_GAIN if is_restated else 1) for each, is_restated in waiting))
        try:
            following = next(rest)
        except StopIteration:
            continue
        except Unsupported as refusal:
            reasons[order] = str(refusal)
            continue
        rank, is_accepted = (following.microseconds or 0) * (_MIN_GAIN if order else 1), True
        if plan or not order or rank < _MAX_SLOWDOWN * best:
            heapq.heappush(queue, (rank, order, following, rest))
    if best == math.inf and reasons:
        # Say why the problem is refused as it is, and with the most tensors copied if that is for another reason.
        last = re.sub("(padded |converted )?copy of ", "", reasons[max(reasons)])
        raise Unsupported("; and on copies, ".join(dict.fromkeys([reasons.get(0, last), last])))


@lru_cache(maxsize=8)
def _lower_bounds(original: ConvProblem, device: DeviceInfo) -> list[tuple[Restated, float]]:
    """Pair each restatement with the time of its moves and its traffic, which no plan of any family can beat."""
    costs, bounds = Costs.on(device.profile), []
    for option in restatements(original):
        src, dst, taps = option.conv.src, option.conv.dst, option.conv.window.taps
        nbytes = min(src.size, dst.size * taps) * src.dtype.itemsize + dst.size * dst.dtype.itemsize
        time = option.microseconds(device) + costs.launch + costs.memory(nbytes)
        bounds.append((option, _handicap(original, option) * time))
    return bounds


def _handicap(conv: ConvProblem, option: Restated) -> float:
    """Return what the estimates of a restatement are multiplied by."""
    is_costly = option.converts or sum(copy.nbytes for copy in option.temporaries) > scratchpad_limit(conv)
    return _HANDICAP if is_costly else 1


def _through(planner: Planner, conv: ConvProblem, option: Restated, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the planner's plans for one restatement, between its moves, fastest first."""
    if not option.copied:
        yield from planner(option.conv, device)
        return
    handicap, moves = _handicap(conv, option), option.microseconds(device)
    waiting: list[Plan] = []  # those that exceed the limit only with the planner's own temporaries
    for inner in planner(ProblemOnCopies(**vars(option.conv)), device):
        microseconds = handicap * ((inner.microseconds or 0) + moves)
        while waiting and (waiting[0].microseconds or 0) <= microseconds:
            yield waiting.pop(0)
        if isinstance(inner, Bound):
            yield Bound(microseconds)
            continue
        plan = _between_moves(inner, conv, option, device)
        if handicap == 1 and plan.scratchpad_bytes > scratchpad_limit(conv):
            waiting.append(replace(plan, microseconds=_HANDICAP * microseconds))
        else:
            yield replace(plan, microseconds=microseconds)
    yield from waiting


def _between_moves(inner: Plan, conv: ConvProblem, option: Restated, device: DeviceInfo) -> Plan:
    before = [launch for move in option.before for launch in move.launches(device)]
    after = [launch for move in option.after for launch in move.launches(device)]
    return replace(
        inner,
        summary=" ".join((inner.summary, *option.notes)),
        launches=(*before, *inner.launches, *after),
        variant="+".join((inner.variant, *option.copied)),
        temporaries={**{copy.tensor.name: copy.nbytes for copy in option.temporaries}, **inner.temporaries},
        fallback=unaligned_fallback(conv, device),
        estimates=(*inner.estimates, *option.estimates(device)),
    )
