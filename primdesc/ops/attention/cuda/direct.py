"""The plain kernel, which takes every problem."""

import math
from collections.abc import Iterator

from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.plan import Constant, Plan
from primdesc.ops.attention.problem import AttentionProblem


def plans(problem: AttentionProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plan of kernels/attention/direct.cu."""
    output, rank = problem.output, len(problem.output.dims)
    config: dict[str, Constant] = {
        "Math": problem.math,
        "rank": rank,
        "has_mask": problem.mask is not None,
        "mask_is_boolean": problem.has_boolean_mask,
    }
    params = {
        "rows": fields.walk(output, without=rank - 1),
        "query": fields.tensor(problem.query),
        "key": fields.tensor(problem.key),
        "value": fields.tensor(problem.value),
        "mask": fields.tensor(problem.mask or problem.query),
        "output": fields.tensor(output),
        "key_group": fields.divisor(problem.group_size(problem.key)),
        "value_group": fields.divisor(problem.group_size(problem.value)),
        "keys": fields.s64(problem.key.dims[-2]),
        "width": fields.s64(problem.query.dims[-1]),
        "value_width": fields.s64(output.dims[-1]),
        "padded_value_width": fields.s64(output.padded_dims[-1]),
        "scale": fields.number(problem.scale, problem.math),
        "causal": fields.s32(problem.causal),
    }
    threads = math.prod(output.padded_dims[:-1]) * WARP if output.size else 0
    yield Plan("one warp for each query.", grid_stride.launch("attention/direct.cu", device, threads, config, params))
