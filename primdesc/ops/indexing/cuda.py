"""Pad and gather on the GPU: one direct kernel that takes every problem."""

import struct
from collections.abc import Iterator

from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.plan import Constant, Plan
from primdesc.ir.tensor import Ints
from primdesc.ops.indexing.problem import GatherProblem, PadProblem


def _index(values: Ints) -> Field:
    return Field(f"Index<{len(values)}>", struct.pack(f"{len(values)}q", *values))


def _direct_plans(problem: PadProblem | GatherProblem, device: DeviceInfo) -> Iterator[Plan]:
    output = problem.output
    config: dict[str, Constant] = {"Math": problem.math, "keeps_bits": problem.keeps_bits}
    params = {
        "walk": fields.walk(output),
        "input": fields.tensor(problem.input),
        "output": fields.tensor(output),
        "dims": _index(problem.input.dims),
        "fill": Field(str(output.dtype), problem.fill, output.dtype.itemsize),
    }
    if isinstance(problem, PadProblem):
        config["rule"] = f"Rule::{problem.mode}"
        params["before"] = _index(problem.before)
    else:
        config |= {"rule": "Rule::gather", "axis": problem.axis}
        params["indices"] = fields.tensor(problem.indices)
    headers = ("indexing/rule.cuh",)
    launches = grid_stride.launch("indexing/direct.cu", device, output.padded_size, config, params, headers)
    yield Plan("one thread for each element.", launches)


IMPLEMENTATIONS = listed(last=_direct_plans)
