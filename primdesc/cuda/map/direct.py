"""The implementation cuda:direct, which follows the definition and takes every copy."""

import struct
from collections.abc import Iterator

from primdesc.cuda.map.conversion import keeps_bits
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.grid_stride import launch
from primdesc.cuda.plan.plan import Constant, Plan
from primdesc.ir.copy import CopyProblem


def plans(problem: CopyProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plan with one thread for each output element."""
    remap = problem.spatial_remap or ()
    config: dict[str, Constant] = {
        "Math": problem.math,
        "rank": len(problem.output.dims),
        "remaps": bool(remap),
        "keeps_bits": keeps_bits(problem),
    }
    params = {
        "walk": fields.walk(problem.output),
        "input": fields.tensor(problem.input),
        "output": fields.tensor(problem.output),
        "remap": fields.pointer("remap", "s64")._replace(argument="remap" if remap else None),
    }
    expressions = lower(problem.prologue, problem.math, "evaluate_prologue"), lower(problem.epilogue, problem.math)
    launches = launch("map/direct.cu", device, problem.output.padded_size, config, params, expressions=expressions)
    constants = {"remap": struct.pack(f"{len(remap)}q", *remap)} if remap else {}
    yield Plan("one thread for each output element.", launches, constants=constants)
