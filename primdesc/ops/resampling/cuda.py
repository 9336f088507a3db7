"""Resampling on the GPU: a direct kernel for each direction, which finds its taps in a table for each axis."""

from collections.abc import Iterator

import numpy as np

from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.plan import Constant, Plan
from primdesc.ops.resampling.coordinates import Axis
from primdesc.ops.resampling.problem import ResamplingProblem


def _tables(axis: Axis, letter: str, backward: bool) -> dict[str, bytes]:
    """Return the tables that kernels/resampling/taps.cuh describes. An empty one gets an entry that is never read."""
    first, weight = axis.taps(range(axis.dst_size))
    taps = np.rec.fromarrays([first, weight]).tobytes() or bytes(16)
    if not backward:
        return {f"taps_{letter}": taps}
    sources = np.arange(axis.src_size)
    readers = np.searchsorted(first + (weight > 0), sources), np.searchsorted(first, sources, "right")
    return {f"taps_{letter}": taps, f"readers_{letter}": np.stack(readers, 1).astype(np.int64).tobytes()}


def _direct_plans(problem: ResamplingProblem, device: DeviceInfo) -> Iterator[Plan]:
    output = problem.output
    if not output.size:
        yield Plan("there is nothing to compute.", ())
        return
    tables: dict[str, bytes] = {}
    for axis, letter in zip(problem.axes, "dhw", strict=True):
        tables |= _tables(axis, letter, problem.backward)
    config: dict[str, Constant] = {"Math": problem.math, "linear": problem.linear}
    params = {
        "walk": fields.walk(output),
        "input": fields.tensor(problem.input),
        "output": fields.tensor(output),
        **{name: fields.pointer(name, "Tap" if name.startswith("taps") else "Readers") for name in tables},
    }
    path = "resampling/backward.cu" if problem.backward else "resampling/forward.cu"
    headers, expressions = ("resampling/taps.cuh",), (lower(problem.expression, problem.math),)
    launches = grid_stride.launch(path, device, output.padded_size, config, params, headers, expressions)
    yield Plan("one thread for each output element.", launches, constants=tables)


IMPLEMENTATIONS = listed(last=_direct_plans)
