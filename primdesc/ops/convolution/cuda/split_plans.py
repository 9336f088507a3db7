"""The plans of a family whose blocks own some channels and split their tiles, as the stencil and Toeplitz kernels do.

In wgrad, each split leaves partial sums, and a second pass adds them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Protocol, Self, TypeVar

from primdesc.cuda.cost.model import Estimate
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan, deferred
from primdesc.ir.implementation import Bound
from primdesc.ir.problem import math_type
from primdesc.ops.convolution.cuda import direct
from primdesc.ops.convolution.cuda.bias import bias_gradient
from primdesc.ops.convolution.cuda.weights_sums import WeightsSums, bias_as_weights
from primdesc.ops.convolution.problem import ConvProblem

# Orders of partial sums. In that of plain weights they are added in vectors, which the other order does not ask for.
_AS_WEIGHTS, _CHANNELS_LAST = (0, 1, 2, 3, 4, 5), (3, 4, 5, 2, 0, 1)


class SplitTiling(Protocol):
    """A tiling in which `splits` blocks share the tiles of the same channels."""

    splits: int

    def by_elements(self) -> Self | None:
        """Return a tiling with no more splits that takes tensors at any address, if one fits."""


Tiling = TypeVar("Tiling", bound=SplitTiling)


def split_plans(
    conv: ConvProblem,
    device: DeviceInfo,
    options: Iterable[tuple[Estimate, Tiling]],
    main_plan: Callable[[Tiling, list[WeightsSums]], Plan],
) -> Iterator[Plan | Bound]:
    """Yield a plan for each option, fastest first. `main_plan` gives the launches up to the second pass."""

    def microseconds(estimate: Estimate, tiling: Tiling) -> float:
        return estimate.microseconds + sum(each.microseconds for each in _partial_sums(conv, tiling.splits, True))

    def complete(tiling: Tiling, aligned: bool, time: float | None = None) -> Plan:
        def fallback() -> Plan:  # its partial sums fit where this plan's do, so it can be deferred
            by_elements = tiling.by_elements() if aligned else None
            return complete(by_elements, aligned=False) if by_elements else next(direct.plans(conv, device))

        sums = _partial_sums(conv, tiling.splits, aligned)
        plan = main_plan(tiling, sums)
        launches = (*plan.launches, *(each.sum_launch(device) for each in sums))
        temporaries = {each.name: each.nbytes for each in sums}
        plan = replace(plan, launches=launches, temporaries=temporaries, fallback=deferred(fallback), microseconds=time)
        return plan.then(bias_gradient(conv, device)) if conv.diff_bias and not fuses_bias(conv) else plan

    for time, (estimate, tiling) in sorted(((microseconds(*each), each) for each in options), key=lambda pair: pair[0]):
        yield Bound(time)
        yield replace(complete(tiling, True, time), estimate=estimate)


def fuses_bias(conv: ConvProblem) -> bool:
    """Return whether wgrad can sum diff_bias on the way. A deconvolution's is the sum of the other tensor."""
    if conv.diff_bias is None or conv.bias_source != conv.dst:
        return False
    return math_type(conv.diff_bias).itemsize <= conv.accumulator.itemsize


def _partial_sums(conv: ConvProblem, splits: int, aligned: bool) -> list[WeightsSums]:
    """Return those of diff_weights and of a fused diff_bias. Only a wgrad that is split has any."""
    if conv.direction != "backward_weights" or splits == 1:
        return []
    # Flipping a filter of one tap changes nothing, except that it is then stored by elements.
    problems = [conv, replace(bias_as_weights(conv), flip=not aligned)] if fuses_bias(conv) else [conv]
    return [
        WeightsSums(each, splits, _AS_WEIGHTS if aligned else _CHANNELS_LAST, conv.accumulator) for each in problems
    ]
