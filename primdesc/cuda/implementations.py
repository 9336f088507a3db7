"""The GPU's implementations for each kind of problem, fastest first. The last of each list takes every problem."""

from collections.abc import Iterator

from primdesc.backend import Bound, Implementation, Plan, require
from primdesc.cuda import direct
from primdesc.cuda.conv import gathered, halo, narrow_groups, pointwise, stencil, toeplitz, wgmma
from primdesc.cuda.conv.staging import staged
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.pooling import tiles as pooling_tiles
from primdesc.cuda.pooling import vectors as pooling_vectors
from primdesc.cuda.pooling import whole as pooling_whole
from primdesc.cuda.reorder import copy as copy_reorder
from primdesc.cuda.reorder import tiled as tiled_reorder
from primdesc.cuda.softmax import lanes, slabs, teams
from primdesc.problems import ConvProblem, PoolingProblem, Problem, ReorderProblem, SoftmaxProblem


def _from_sm_80(implementation: Implementation) -> Implementation:
    def plans(problem: Problem, device: DeviceInfo) -> Iterator[Plan | Bound]:
        require(device.sm >= 80, f"cp.async and packed conversions need sm_80, and the device is sm_{device.sm}")
        yield from implementation.plans(problem, device)

    return implementation._replace(plans=plans)


IMPLEMENTATIONS: dict[type, tuple[Implementation, ...]] = {
    ConvProblem: (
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
        Implementation("cuda:direct", direct.convolution),
    ),
    PoolingProblem: (
        _from_sm_80(Implementation("cuda:whole_image", pooling_whole.plans)),
        _from_sm_80(Implementation("cuda:tiles", pooling_tiles.plans)),
        _from_sm_80(Implementation("cuda:vectors", pooling_vectors.plans)),
        Implementation("cuda:direct", direct.pooling),
    ),
    SoftmaxProblem: (
        _from_sm_80(Implementation("cuda:lanes", lanes.plans)),
        _from_sm_80(Implementation("cuda:slabs", slabs.plans)),
        _from_sm_80(Implementation("cuda:teams", teams.plans)),
        Implementation("cuda:direct", direct.softmax),
    ),
    ReorderProblem: (
        _from_sm_80(Implementation("cuda:copy", copy_reorder.plans)),
        _from_sm_80(Implementation("cuda:tiled", tiled_reorder.plans)),
        Implementation("cuda:direct", direct.reorder),
    ),
}
