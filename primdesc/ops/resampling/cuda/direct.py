"""The kernel that takes every resampling, and the tables that it shares with `cuda:tiles`."""

import struct
from collections.abc import Iterator, Sequence

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, Plan
from primdesc.ops.resampling.problem import ResamplingProblem
from primdesc.ops.resampling.taps import Taps

HEADERS = ("resampling/params.cuh",)


def tables(taps: Sequence[Taps], math: DataType) -> tuple[dict[str, bytes], dict[str, Field]]:
    """Return the tables of the three axes, and their members of `Params`. An empty table gets bytes that go unread."""
    constants, params = {}, {"taps": Field("Index<3>", struct.pack("3q", *(each.width for each in taps)))}
    for letter, (first, weights) in zip("dhw", taps, strict=True):
        for name, table, dtype in (f"first_{letter}", first, DataType.s64), (f"weights_{letter}", weights, math):
            constants[name] = table.astype(dtype.numpy).tobytes() or bytes(8)
            params[name] = fields.pointer(name, dtype)
    return constants, params


def plans(problem: ResamplingProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plan of kernels/resampling/direct.cu."""
    output = problem.output
    if not output.size:
        yield Plan("there is nothing to compute.", ())
        return
    constants, params = tables(problem.taps, problem.math)
    params |= {"walk": fields.walk(output), "input": fields.tensor(problem.input), "output": fields.tensor(output)}
    config: dict[str, Constant] = {"Math": problem.math, "picks": problem.picks}
    lowered = lower(problem.expression, problem.math)
    launches = grid_stride.launch(
        "resampling/direct.cu", device, output.padded_size, config, params, HEADERS, (lowered,)
    )
    yield Plan("one thread for each output element.", launches, constants=constants)
