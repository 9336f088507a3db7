"""Attention as a matmul, a softmax and a matmul, on chunks of the queries whose scores fit a bounded scratchpad."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div, round_up
from primdesc.core.dispatch import choices
from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.modes import dense_strides
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan, deferred
from primdesc.engine.planning import PlanningBackend
from primdesc.ir.expression import IDENTITY, step
from primdesc.ir.implementation import require
from primdesc.ir.problem import Problem
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.attention.cuda import direct, views
from primdesc.ops.attention.problem import AttentionProblem
from primdesc.ops.matmul.problem import MatmulProblem
from primdesc.ops.softmax.problem import SoftmaxProblem

SCORES_BYTES = 256 * 2**20  # of a chunk, unless one row is longer
_F16_GAIN = 2.0**15  # f16 weights are stored this much larger, as those of a long row would be subnormal


def plans(problem: AttentionProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the one plan, in which matmul and softmax each run their default."""
    simple = views.simplified(problem)
    groups = {simple.group_size(tensor) for tensor in (simple.key, simple.value)} - {1, simple.query.dims[-3]}
    require(len(groups) < 2, f"key and value have different groups of heads, {sorted(groups)}")
    most_rows = max(SCORES_BYTES // (_columns(simple) * simple.math.itemsize), 1)
    is_whole = math.prod(simple.query.dims[:-1]) <= most_rows

    def suits(name: str, tensor: Tensor) -> bool:  # the planners take each chunk to start at an aligned address
        return views.is_plain(tensor) if is_whole or name == "mask" else views.has_aligned_rows(tensor)

    staged = views.staged(simple, suits, device)
    grouped = _with_axis_of_groups(staged.problem, max(groups, default=1))
    dims = grouped.query.dims[:-1]
    chunk = _chunk_dims(dims, most_rows)
    plan_of = functools.cache(lambda sizes: _chunk_plan(_cut(grouped, sizes), device, f"chunk {sizes}"))
    parts = [
        _moved(plan_of(tuple(map(min, chunk, (dim - at for dim, at in zip(dims, start, strict=True))))), grouped, start)
        for start in itertools.product(*map(range, [0] * len(dims), dims, chunk))
    ]
    summary = "a matmul, a softmax and a matmul" + f", on each of {len(parts)} chunks" * (len(parts) > 1) + "."
    plan = staged.around(functools.reduce(Plan.then, parts, Plan(summary, ())))
    yield plan.but(fallback=deferred(lambda: next(direct.plans(problem, device))))


def _columns(problem: AttentionProblem) -> int:
    """Return the pitch of the scores, with the spare column that kernels/attention/mask.cu needs."""
    return round_up(problem.key.dims[-2] + 1, 8)


def _with_axis_of_groups(problem: AttentionProblem, group: int) -> AttentionProblem:
    """Cut the heads into (groups, heads of a group), so that sharing a key or a value is a plain broadcast."""
    heads = problem.query.dims[-3]

    def cut(tensor: Tensor) -> Tensor:
        inner, stride = group if tensor.dims[-3] == heads else 1, tensor.strides[-3]
        dims = (*tensor.dims[:-3], tensor.dims[-3] // inner, inner, *tensor.dims[-2:])
        return views.reshaped(tensor, dims, (*tensor.strides[:-3], stride * inner, stride, *tensor.strides[-2:]))

    return problem.with_tensors(lambda _, tensor: cut(tensor)) if group > 1 else problem


def _chunk_dims(dims: Ints, most_rows: int) -> Ints:
    """Return a box of at most `most_rows` queries. It has the inner axes whole, and cuts the next one evenly."""
    chunk: list[int] = []
    for dim in reversed(dims):
        chunk.insert(0, ceil_div(dim, ceil_div(dim, most_rows)))
        most_rows = max(most_rows // dim, 1)
    return tuple(chunk)


def _moving_axes(name: str, tensor: Tensor) -> int:
    """Return how many of a tensor's first axes a chunk cuts."""
    return len(tensor.dims) - (2 if name in ("key", "value") else 1)


def _cut(problem: AttentionProblem, sizes: Ints) -> AttentionProblem:
    """Return the problem of a chunk of these sizes, as if it were the first."""

    def cut(name: str, tensor: Tensor) -> Tensor:
        count = _moving_axes(name, tensor)
        return views.reshaped(tensor, (*map(min, tensor.dims[:count], sizes), *tensor.dims[count:]), tensor.strides)

    return problem.with_tensors(cut)


def _moved(plan: Plan, problem: AttentionProblem, start: Ints) -> Plan:
    """Return the plan of a first chunk for the one at `start`."""
    offsets = {}
    for name, tensor in problem.named_tensors.items():
        steps = zip(start, tensor.strides[: _moving_axes(name, tensor)], strict=False)
        offsets[tensor.name] = tensor.dtype.itemsize * sum(index * stride for index, stride in steps)

    def moved(name: str, member: Field) -> Field:
        if name == "first_query":
            return fields.s64(start[-1])
        return member._replace(offset_bytes=member.offset_bytes + offsets.get(member.argument or "", 0))

    return _with_params(plan, moved) if any(start) else plan


def _with_params(plan: Plan, change: Callable[[str, Field], Field]) -> Plan:
    def changed(launch: KernelLaunch) -> KernelLaunch:
        return replace(launch, params={name: change(name, member) for name, member in launch.params.items()})

    return plan.but(launches=lambda: tuple(map(changed, plan.launches)))


def _default_plan(problem: Problem, device: DeviceInfo, prefix: str) -> Plan:
    """Return another operation's first choice, with `prefix` before the names of its constants."""
    plan = cast(Plan, next(choices(PlanningBackend(device), problem)).plan)

    def renamed(_: str, member: Field) -> Field:
        return member._replace(argument=f"{prefix} {member.argument}") if member.argument in plan.constants else member

    return _with_params(plan, renamed).but(
        constants=lambda: {f"{prefix} {name}": table for name, table in plan.constants.items()}, fallback=None
    )


def _chunk_plan(problem: AttentionProblem, device: DeviceInfo, name: str) -> Plan:
    """Return the plan for all of `problem`. Scores are in its math type, and weights in that of its factors."""
    rows, keys, dtype = problem.query.dims[:-1], problem.key.dims[-2], problem.value.dtype
    rank, padded = len(rows) + 1, (*rows, _columns(problem))
    scores = Tensor("scores", problem.math, padded, padded, dense_strides(padded, range(rank)))
    weights = scores if dtype == scores.dtype else replace(scores, name="weights of the values", dtype=dtype)

    def columns(tensor: Tensor, count: int) -> Tensor:
        return views.reshaped(tensor, (*rows, count), tensor.strides)

    gains = [step("linear", alpha=gain) if dtype == DataType.f16 else IDENTITY for gain in (_F16_GAIN, 1 / _F16_GAIN)]
    key, scale = problem.key.pick((*range(rank - 2), rank - 1, rank - 2)), step("linear", alpha=problem.scale)
    first = MatmulProblem(problem.query, key, columns(scores, keys), scale, fpmath=problem.fpmath)
    softmax = SoftmaxProblem(
        False, rank - 1, columns(scores, padded[-1]), columns(weights, padded[-1]), expression=gains[0]
    )
    second = MatmulProblem(columns(weights, keys), problem.value, problem.output, gains[1], fpmath=problem.fpmath)

    plan = Plan("", (), temporaries={each.name: each.size * each.dtype.itemsize for each in (scores, weights)})
    plan = plan.then(_default_plan(first, device, f"{name} scores"))
    plan = plan.then(Plan("", lambda: _mask_launches(problem, scores, device)))
    plan = plan.then(_default_plan(softmax, device, f"{name} softmax"))
    return plan.then(_default_plan(second, device, f"{name} sums"))


def _mask_launches(problem: AttentionProblem, scores: Tensor, device: DeviceInfo) -> tuple[KernelLaunch, ...]:
    rank = len(scores.dims)
    config: dict[str, Constant] = {
        "Math": scores.dtype,
        "rank": rank,
        "has_mask": problem.mask is not None,
        "mask_is_boolean": problem.has_boolean_mask,
    }
    params = {
        "rows": fields.walk(scores, without=rank - 1),
        "scores": fields.tensor(scores),
        "mask": fields.tensor(problem.mask or scores),
        "keys": fields.s64(problem.key.dims[-2]),
        "columns": fields.s64(scores.dims[-1]),
        "first_query": fields.s64(0),
        "causal": fields.s32(problem.causal),
    }
    return grid_stride.launch("attention/mask.cu", device, WARP * math.prod(scores.dims[:-1]), config, params)
