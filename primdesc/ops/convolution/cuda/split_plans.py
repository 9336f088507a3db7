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
from primdesc.ops.convolution.cuda import direct
from primdesc.ops.convolution.cuda.bias import bias_gradient
from primdesc.ops.convolution.cuda.groups import bias_as_weights
from primdesc.ops.convolution.cuda.weights_sums import WeightsSums
from primdesc.ops.convolution.problem import ConvProblem

_AS_WEIGHTS, _CHANNELS_LAST = (0, 1, 2, 3, 4, 5), (3, 4, 5, 2, 0, 1)  # orders of partial sums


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
        passes = (estimate.costs.extra_pass(each.nbytes) for each in _partial_sums(conv, tiling.splits, aligned=True))
        return estimate.microseconds + sum(passes)

    def complete(tiling: Tiling, aligned: bool, time: float | None = None) -> Plan:
        def fallback() -> Plan:  # its partial sums fit where this plan's do, so it can be deferred
            by_elements = tiling.by_elements() if aligned else None
            return complete(by_elements, aligned=False) if by_elements else direct.plan(conv, device)

        sums = _partial_sums(conv, tiling.splits, aligned)
        plan = main_plan(tiling, sums)
        whole = plan.but(
            launches=lambda: (*plan.launches, *(each.sum_launch(device) for each in sums)),
            temporaries={each.name: each.nbytes for each in sums},
            microseconds=time,
        )
        if conv.diff_bias and not fuses_bias(conv):
            whole = whole.then(bias_gradient(conv, device))
        return whole.but(fallback=deferred(fallback))

    for time, (estimate, tiling) in sorted(((microseconds(*each), each) for each in options), key=lambda pair: pair[0]):
        yield Bound(time)
        yield complete(tiling, True, time).but(estimates=(estimate,))


def fuses_bias(conv: ConvProblem) -> bool:
    """Return whether wgrad can sum diff_bias on the way. A deconvolution's is the sum of the other tensor."""
    return conv.diff_bias is not None and conv.bias_source == conv.dst


def _partial_sums(conv: ConvProblem, splits: int, aligned: bool) -> list[WeightsSums]:
    """Return the partial sums of diff_weights and of a fused diff_bias. Only a wgrad that is split has any."""
    if conv.direction != "backward_weights" or splits == 1:
        return []
    # The second pass stores vectors only where the sums lie as the result does, and are not flipped.
    order = _AS_WEIGHTS if aligned or conv.weights_group_stride == 1 else _CHANNELS_LAST
    problems = [conv, replace(bias_as_weights(conv), flip=not aligned)] if fuses_bias(conv) else [conv]
    return [WeightsSums(problem, splits, order, conv.accumulator) for problem in problems]
