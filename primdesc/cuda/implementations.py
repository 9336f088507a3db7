"""The GPU's implementations for each kind of problem, fastest first. The last of each list takes every problem."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from primdesc.cuda.map import copy as copy_reorder
from primdesc.cuda.map import tiled as tiled_reorder
from primdesc.cuda.plan import direct
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.unblocking import unblocked
from primdesc.ir.backend import Implementation, require
from primdesc.ir.tensor import ConvProblem, PoolingProblem, Problem, ReorderProblem, SoftmaxProblem
from primdesc.ops.convolution.cuda import gathered, halo, narrow_groups, pointwise, stencil, toeplitz, wgmma
from primdesc.ops.convolution.cuda.staging import staged
from primdesc.ops.pooling.cuda import tiles as pooling_tiles
from primdesc.ops.pooling.cuda import vectors as pooling_vectors
from primdesc.ops.pooling.cuda import whole as pooling_whole
from primdesc.ops.softmax.cuda import lanes, slabs, teams

_Planner = Callable[[Any, DeviceInfo], Iterable[Any]]


def _from_sm_80(planner: _Planner, problem: Problem, device: DeviceInfo) -> Iterable[Any]:
    """All but the direct kernels use cp.async, mma.sync, or conversions of two values at once."""
    require(device.sm >= 80, f"all but cuda:direct need sm_80 or later, and the device is sm_{device.sm}")
    return planner(problem, device)


def _listed(*fast: Implementation, last: _Planner) -> tuple[Implementation, ...]:
    guarded = (Implementation(name, partial(_from_sm_80, planner)) for name, planner in fast)
    return *guarded, Implementation("cuda:direct", last)


IMPLEMENTATIONS: dict[type, tuple[Implementation, ...]] = {
    ConvProblem: _listed(
        *staged(
            Implementation("cuda:halo", halo.plans),
            Implementation("cuda:narrow_groups", narrow_groups.plans),
            Implementation("cuda:pointwise", pointwise.plans),
            Implementation("cuda:wgmma", wgmma.plans),
            Implementation("cuda:mma", gathered.mma_plans),
            Implementation("cuda:fma", gathered.fma_plans),
            Implementation("cuda:stencil", stencil.plans),
            Implementation("cuda:toeplitz", toeplitz.plans),
        ),
        last=direct.convolution,
    ),
    PoolingProblem: _listed(
        *unblocked(
            Implementation("cuda:whole_image", pooling_whole.plans),
            Implementation("cuda:tiles", pooling_tiles.plans),
            Implementation("cuda:vectors", pooling_vectors.plans),
            last=direct.pooling,
        ),
        last=direct.pooling,
    ),
    SoftmaxProblem: _listed(
        *unblocked(
            Implementation("cuda:lanes", lanes.plans),
            Implementation("cuda:slabs", slabs.plans),
            Implementation("cuda:teams", teams.plans),
            last=direct.softmax,
        ),
        last=direct.softmax,
    ),
    ReorderProblem: _listed(
        Implementation("cuda:copy", copy_reorder.plans),
        Implementation("cuda:tiled", tiled_reorder.plans),
        last=direct.reorder,
    ),
}
