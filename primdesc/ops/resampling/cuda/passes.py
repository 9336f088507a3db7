"""Whether to resample at once, or in two passes where each output has many taps.

A thread blends all the taps of its outputs, so wide filters leave few threads with much to do. A first pass along d
and h alone has a thread for every column, and leaves little for the pass along w.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.modes import dense_strides
from primdesc.cuda.plan.plan import KernelLaunch, Plan, deferred
from primdesc.ir.expression import IDENTITY
from primdesc.ir.implementation import Unsupported
from primdesc.ir.tensor import Tensor
from primdesc.ops.resampling.coordinates import Axis
from primdesc.ops.resampling.cuda import tiles
from primdesc.ops.resampling.cuda.params import require_plain
from primdesc.ops.resampling.problem import ResamplingProblem

_MIN_TAPS = 32  # of an output, for two passes to be tried
# They are preferred from this shrinkage along d and h, for more taps than this, if each input has this many outputs.
_BEST_FROM_SHRINKAGE, _BEST_BEYOND_TAPS, _BEST_FROM_OVERLAP = 4, 64, 2
_SPLIT_VARIANTS = 3


def plans(problem: ResamplingProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plans of `cuda:tiles`, the likeliest first."""
    require_plain(problem)
    read, written = (math.prod(tensor.dims[2:4]) for tensor in (problem.input, problem.output))
    taps = math.prod(each.width for each in problem.taps)
    may_split = read >= 2 * written and taps >= _MIN_TAPS
    overlaps = taps * problem.output.size >= _BEST_FROM_OVERLAP * problem.input.size
    splits_first = read >= _BEST_FROM_SHRINKAGE * written and taps > _BEST_BEYOND_TAPS and overlaps
    if may_split and splits_first:
        yield from _two_passes(problem, device)
    yield from tiles.plans(problem, device)
    if may_split and not splits_first:
        yield from _two_passes(problem, device)


def _two_passes(problem: ResamplingProblem, device: DeviceInfo) -> Iterator[Plan]:
    source = problem.input
    dims = (*problem.output.dims[:4], source.dims[4])
    order = sorted(range(5), key=lambda axis: -source.strides[axis])
    rows = Tensor("rows", problem.math, dims, dims, dense_strides(dims, order))
    d, h, w = (Axis(size, size) for size in dims[2:])
    along_dh = replace(problem, axes=(*problem.axes[:2], w), output=rows, expression=IDENTITY)
    along_w = replace(problem, axes=(d, h, problem.axes[2]), input=rows)
    with contextlib.suppress(Unsupported):
        second = next(tiles.plans(along_w, device))
        for first in itertools.islice(tiles.plans(along_dh, device), _SPLIT_VARIANTS):
            yield _joined(first, second, rows)


def _joined(first: Plan, second: Plan, rows: Tensor) -> Plan:
    """Return one plan that runs both. The second's tables get names of their own."""

    def launches() -> tuple[KernelLaunch, ...]:
        (launch,) = second.launches
        tables = {name: launch.params[name]._replace(argument=f"second {name}") for name in second.constants}
        return *first.launches, replace(launch, params={**launch.params, **tables})

    fallbacks = first.fallback, second.fallback
    return Plan(
        f"there are two passes. In that along d and h, {first.summary}",
        launches,
        f"{first.variant}_split",
        {rows.name: rows.size * rows.dtype.itemsize},
        lambda: {**first.constants, **{f"second {name}": table for name, table in second.constants.items()}},
        deferred(lambda: _joined(fallbacks[0] or first, fallbacks[1] or second, rows)) if any(fallbacks) else None,
    )
