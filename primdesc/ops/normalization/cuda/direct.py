"""The direct kernels: some that sum over rows, and then one that takes each element alone."""

import math
import struct
from collections.abc import Iterator
from dataclasses import replace

from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.expression import Lowered, lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.normalization.problem import NormalizationProblem

_HEADERS = ("normalization/absent.cuh",)
_BLOCK = 256  # the threads of a grid-stride launch, as the kernels assert
_LONGEST_FOR_A_WARP = 1024  # elements of a row; a longer one gets a block

Launches = tuple[KernelLaunch, ...]


def _optional(tensor: Tensor | None, value: float = 0.0) -> Field:
    """Return a `Tensor`, or else an `Absent` that reads as `value`."""
    return fields.tensor(tensor) if tensor else Field("Absent", struct.pack("f", value), 4)


def _dense(name: str, like: Tensor) -> Tensor:
    """Return a row-major temporary with the dims and type of `like`."""
    strides = tuple(math.prod(like.dims[axis + 1 :]) for axis in range(len(like.dims)))
    return Tensor(name, like.dtype, like.dims, like.dims, strides)


def _bytes_of(*temporaries: Tensor | None) -> dict[str, int]:
    return {tensor.name: tensor.size * tensor.dtype.itemsize for tensor in temporaries if tensor}


def _over_rows(
    path: str, problem: NormalizationProblem, device: DeviceInfo, counts: Ints, dims: Ints, params: dict[str, Field]
) -> Launches:
    """Launch a warp or a block for each row, where src is cut into `counts` rows of `dims`."""
    threads = WARP if math.prod(dims) <= _LONGEST_FOR_A_WARP else _BLOCK
    config: dict[str, Constant] = {"Math": problem.math, "rank": len(dims), "row_threads": threads}
    walks = {
        "rows": fields.walk(replace(problem.src, dims=counts), padding=False),
        "row": fields.walk(replace(problem.src, dims=dims), padding=False),
    }
    return grid_stride.launch(path, device, math.prod(counts) * threads, config, walks | params, _HEADERS)


def _over_elements(
    path: str, problem: NormalizationProblem, device: DeviceInfo, params: dict[str, Field], *expressions: Lowered
) -> Launches:
    """Launch a thread for each element of the output, padding included."""
    output = problem.output
    config: dict[str, Constant] = {"Math": problem.math, "rank": len(output.dims)}
    params = {"walk": fields.walk(output), "output": fields.tensor(output), **params}
    return grid_stride.launch(path, device, output.padded_size, config, params, _HEADERS, expressions)


def _element_params(problem: NormalizationProblem) -> dict[str, Field]:
    """Return what kernels/normalization/element.cuh reads."""
    return {
        "src": fields.tensor(problem.src),
        "mean": _optional(problem.mean and problem.per_element(problem.mean)),
        "variance": fields.tensor(problem.per_element(problem.variance)),
        "epsilon": fields.number(problem.epsilon, problem.math),
        "scale": _optional(problem.scale, 1),
        "diff_dst": _optional(problem.diff_dst),
        "mask": _optional(problem.mask, 1),
    }


def _forward_plan(problem: NormalizationProblem, device: DeviceInfo) -> Plan:
    launches: Launches = ()
    temporaries = {}
    if problem.hides_stats:
        mean, variance = problem.mean and _dense("means", problem.mean), _dense("variances", problem.variance)
        problem, temporaries = replace(problem, mean=mean, variance=variance), _bytes_of(mean, variance)
    if not problem.global_stats:
        params = {
            "src": fields.tensor(problem.src),
            "mean": _optional(problem.mean),
            "variance": fields.tensor(problem.variance),
        }
        rows = problem.variance.dims, problem.row_dims
        launches += _over_rows("normalization/statistics.cu", problem, device, *rows, params)
    params = _element_params(problem) | {"shift": _optional(problem.shift)}
    lowered = lower(problem.expression, problem.math)
    launches += _over_elements("normalization/forward.cu", problem, device, params, lowered)
    return Plan(_summary(problem), launches, temporaries=temporaries)


def _backward_plan(problem: NormalizationProblem, device: DeviceInfo) -> Plan:
    def sums(counts: Ints, dims: Ints, first: Tensor | None, second: Tensor | None, averages: bool) -> Launches:
        params = _element_params(problem if averages else replace(problem, scale=None)) | {
            "divisor": fields.s64(max(math.prod(dims), 1) if averages else 1),
            "gradient_sum": _optional(first),
            "product_sum": _optional(second),
        }
        return _over_rows("normalization/gradient_sums.cu", problem, device, counts, dims, params)

    launches: Launches = ()
    if parameter := problem.diff_scale or problem.diff_shift:
        launches += sums(parameter.dims, problem.sharing(parameter), problem.diff_shift, problem.diff_scale, False)
    offset = slope = None
    if not problem.global_stats:
        per_row = replace(problem.variance, dtype=problem.math)
        offset, slope = problem.mean and _dense("offsets", per_row), _dense("slopes", per_row)
        launches += sums(per_row.dims, problem.row_dims, offset, slope, True)
    params = _element_params(problem) | {
        "offset": _optional(offset and problem.per_element(offset)),
        "slope": _optional(slope and problem.per_element(slope)),
        "diff_addend": _optional(problem.diff_addend),
    }
    launches += _over_elements("normalization/backward.cu", problem, device, params)
    return Plan(_summary(problem), launches, temporaries=_bytes_of(offset, slope))


def _summary(problem: NormalizationProblem) -> str:
    has_sums = not problem.global_stats or problem.diff_scale or problem.diff_shift
    return "a warp or a block for each sum, and then " * bool(has_sums) + "one thread for each element."


def plans(problem: NormalizationProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plan that takes every problem."""
    yield (_backward_plan if problem.diff_dst else _forward_plan)(problem, device)


def scratchpad_bytes(problem: NormalizationProblem) -> int:
    """Return what the plan needs at most, without making it: two values for each row, as aligned temporaries."""
    if not (problem.hides_stats or problem.diff_dst):
        return 0
    nbytes = problem.variance.size * problem.math.itemsize
    return Plan("", (), temporaries={"first": nbytes, "second": nbytes}).scratchpad_bytes
