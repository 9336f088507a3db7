"""A map runs on the engine's own copy."""

from collections.abc import Iterator
from functools import partial

from primdesc.cuda.map import tiled, untiled
from primdesc.cuda.map.loops import varying_operands
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.plan import Plan
from primdesc.ir.implementation import Implementation, require
from primdesc.ops.elementwise.problem import MapProblem

_MAX_TILED_OPERANDS = 7  # each takes registers in every thread, and a column of the tile's tables


def _tiled_plans(problem: MapProblem, device: DeviceInfo) -> Iterator[Plan]:
    count, most = 1 + len(varying_operands(problem)), 1 + _MAX_TILED_OPERANDS
    require(count <= most, f"{count} tensors are read; a tile takes at most {most}")
    yield from tiled.plans(problem, device)


IMPLEMENTATIONS = listed(
    Implementation("cuda:copy", partial(untiled.copy_plans, any_scalars=True)),
    Implementation("cuda:tiled", _tiled_plans),
    last=untiled.direct_plans,
)
