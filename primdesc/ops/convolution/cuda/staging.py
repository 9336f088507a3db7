"""Lets every family of convolution kernels run on layouts, borders and types that it refuses or reads slowly.

Its planner is also asked about the problem restated on temporaries (see `copies`), and all answers are ranked together.
"""

import heapq
import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from primdesc.cuda.cost.model import Costs
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.implementation import Bound, Unsupported
from primdesc.ops.convolution.cuda.copies import Restated, restatements
from primdesc.ops.convolution.cuda.fallback import unaligned_fallback
from primdesc.ops.convolution.cuda.limits import scratchpad_limit
from primdesc.ops.convolution.problem import ConvProblem

Planner = Callable[[ConvProblem, DeviceInfo], Iterable[Any]]


_MIN_GAIN = 1.12  # copies take memory and more kernels, so they must be this much faster to come first
_HANDICAP = 3  # likewise for a plan that converts its factors, or exceeds the scratchpad's limit
_MAX_SLOWDOWN = 4  # a restatement is not listed if its first answer is this many times the best plan


class _Option(NamedTuple):
    """A restatement, with what no family changes about its time."""

    restated: Restated
    handicap: float  # what its estimates are multiplied by
    moves: float  # their microseconds
    bound: float  # the time of its moves and its traffic, which no plan can beat


def staged_plans(planner: Planner, conv: ConvProblem, device: DeviceInfo) -> Iterable[Plan | Bound]:
    """Return the plans of a family, fastest first."""
    found = restatements(conv)
    return _merged(planner, conv, device) if len(found) > 1 else planner(found[0].conv, device)


def _merged(planner: Planner, conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield plans, fastest first. The planner hears of a restatement only once that might be the fastest left."""
    as_given, options = _options(conv, device)
    queue: list[tuple[float, int, Plan | Bound | None, Iterator[Plan | Bound]]] = [
        (_MIN_GAIN * option.bound, order, None, _through(planner, conv, option, device))
        for order, option in enumerate(options, start=1)
    ]
    queue.append((0, 0, None, iter(planner(as_given, device))))
    heapq.heapify(queue)
    best, reasons = math.inf, {}
    while queue:
        rank, order, plan, rest = queue[0]
        if isinstance(plan, Plan):
            best = min(best, rank)
            yield plan
        elif rank:
            yield Bound(min([entry[0] / _MIN_GAIN if entry[1] else entry[0] for entry in queue]))
        heapq.heappop(queue)
        try:
            following = next(rest)
        except StopIteration:
            continue
        except Unsupported as refusal:
            reasons[order] = str(refusal)
            continue
        rank = (following.microseconds or 0) * (_MIN_GAIN if order else 1)
        if plan or not order or rank < _MAX_SLOWDOWN * best:
            heapq.heappush(queue, (rank, order, following, rest))
    if best == math.inf and reasons:
        # Say why the problem is refused as it is, and with the most tensors copied if that is for another reason.
        last = re.sub("(padded |converted )?copy of ", "", reasons[max(reasons)])
        raise Unsupported("; and on copies, ".join(dict.fromkeys([reasons.get(0, last), last])))


@lru_cache(maxsize=8)  # every family asks
def _options(conv: ConvProblem, device: DeviceInfo) -> tuple[ConvProblem, list[_Option]]:
    """Return the problem with no copy, and each restatement that has some."""
    (as_given, *others), costs, options = restatements(conv), Costs.on(device.profile), []
    for restated in others:
        src, dst, taps = restated.conv.src, restated.conv.dst, restated.conv.window.taps
        nbytes = min(src.size, dst.size * taps) * src.dtype.itemsize + dst.size * dst.dtype.itemsize
        is_costly = restated.converts or sum(copy.nbytes for copy in restated.temporaries) > scratchpad_limit(conv)
        handicap, moves = _HANDICAP if is_costly else 1, restated.microseconds(device)
        options.append(_Option(restated, handicap, moves, handicap * (moves + costs.launch + costs.memory(nbytes))))
    return as_given.conv, options


def _through(planner: Planner, conv: ConvProblem, option: _Option, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield the planner's plans for one restatement, between its moves, fastest first."""
    waiting: list[Plan] = []  # those that exceed the limit only with the planner's own temporaries
    for inner in planner(option.restated.on_copies, device):
        microseconds = option.handicap * ((inner.microseconds or 0) + option.moves)
        while waiting and (waiting[0].microseconds or 0) <= microseconds:
            yield waiting.pop(0)
        if isinstance(inner, Bound):
            yield Bound(microseconds)
            continue
        plan = _between_moves(inner, conv, option.restated, device)
        if option.handicap == 1 and plan.scratchpad_bytes > scratchpad_limit(conv):
            waiting.append(plan.but(microseconds=_HANDICAP * microseconds))
        else:
            yield plan.but(microseconds=microseconds)
    yield from waiting


def _between_moves(inner: Plan, conv: ConvProblem, restated: Restated, device: DeviceInfo) -> Plan:
    def launches() -> tuple[KernelLaunch, ...]:
        before = [launch for move in restated.before for launch in move.launches(device)]
        after = [launch for move in restated.after for launch in move.launches(device)]
        return *before, *inner.launches, *after

    return inner.but(
        summary=" ".join((inner.summary, *restated.notes)),
        launches=launches,
        variant="+".join((inner.variant, *restated.copied)),
        temporaries={**{copy.tensor.name: copy.nbytes for copy in restated.temporaries}, **inner.temporaries},
        fallback=unaligned_fallback(conv, device),
        estimates=(*inner.estimates, *restated.estimates(device)),
    )
