"""An attention restated for the fast implementations: on other views of its tensors, or on copies of them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from primdesc.cuda.map import plan_copy
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.plan.tensor_map import ALIGNMENT, temporary
from primdesc.ir.implementation import require
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.attention.problem import AttentionProblem

FACTORS = ("query", "key", "value")


def is_plain(tensor: Tensor) -> bool:
    """Return whether strides alone describe the tensor."""
    return not tensor.blocks and tensor.padded_dims == tensor.dims


def has_aligned_rows(tensor: Tensor, nbytes: int = ALIGNMENT) -> bool:
    """Return whether each row is contiguous, and lies a multiple of `nbytes` from the first."""
    aligned = all(stride * tensor.dtype.itemsize % nbytes == 0 for stride in tensor.strides[:-1])
    return is_plain(tensor) and aligned and (tensor.strides[-1] == 1 or tensor.dims[-1] == 1)


def has_whole_pieces(tensor: Tensor, elements: int, nbytes: int) -> bool:
    """Return whether the rows are aligned to `nbytes`, and their length is a multiple of `elements`."""
    return has_aligned_rows(tensor, nbytes) and tensor.dims[-1] % elements == 0


def reshaped(tensor: Tensor, dims: Ints, strides: Ints) -> Tensor:
    """Return another view of a plain tensor."""
    moving = tuple(stride if dim > 1 else 0 for dim, stride in zip(dims, strides, strict=True))
    return Tensor(tensor.name, tensor.dtype, dims, dims, moving)


def without_repeats(tensor: Tensor) -> Tensor:
    """Return an input with a size of 1 on each leading axis whose stride is 0."""
    leading = (dim if stride else 1 for dim, stride in zip(tensor.dims[:-2], tensor.strides, strict=False))
    return reshaped(tensor, (*leading, *tensor.dims[-2:]), tensor.strides) if is_plain(tensor) else tensor


def simplified(problem: AttentionProblem) -> AttentionProblem:
    """Return the problem with no repeats of keys and values, and with each group as one head where the layouts allow.

    A few queries of several heads then fill one tile, which reads their keys once.
    """
    for name in "output", "key":
        dims = getattr(problem, name).dims
        require(all(dims), f"{name} has dims {dims}, and only cuda:direct takes an empty tensor")
    problem = replace(problem, key=without_repeats(problem.key), value=without_repeats(problem.value))
    group = math.gcd(problem.group_size(problem.key), problem.group_size(problem.value))
    if group == 1 or problem.causal:
        return problem
    heads, queries = problem.query.dims[-3:-1]
    packed: dict[str, Tensor] = {}
    for name, tensor in ("query", problem.query), ("mask", problem.mask), ("output", problem.output):
        if tensor and tensor.dims[-3:-1] != (1, 1):
            *batch, head, row, column = tensor.strides
            if not is_plain(tensor) or (queries > 1 and head != queries * row):
                return problem
            dims = (*tensor.dims[:-3], heads // group, group * queries, tensor.dims[-1])
            packed[name] = reshaped(tensor, dims, (*batch, head * group, row if queries > 1 else head, column))
    return problem.with_tensors(packed.get)


class Staged(NamedTuple):
    """A problem in which some tensors are temporaries, and the copies to and from those."""

    problem: AttentionProblem
    before: tuple[Plan, ...]
    after: tuple[Plan, ...]

    def around(self, inner: Plan) -> Plan:
        """Return the plan for the original problem, given one for `problem`."""
        if not self.before and not self.after:
            return inner
        plan = Plan(inner.summary, (), inner.variant)
        for part in *self.before, inner, *self.after:
            plan = plan.then(part)
        names = ", ".join(copy.summary for copy in (*self.before, *self.after))
        return plan.but(summary=f"{inner.summary} Each call copies {names}.")


def staged(problem: AttentionProblem, suits: Callable[[str, Tensor], bool], device: DeviceInfo) -> Staged:
    """Put the factors in their common type, and give aligned rows to each tensor for which `suits(field, it)` fails."""
    before: list[Plan] = []
    after: list[Plan] = []
    common = problem.factor_type
    copies: dict[str, Tensor] = {}
    for name, tensor in problem.named_tensors.items():
        if suits(name, tensor) and (name not in FACTORS or tensor.dtype == common):
            continue
        like = replace(tensor, dtype=common) if name in FACTORS else tensor
        copy = temporary(f"staged {tensor.name}", like, [(axis,) for axis in reversed(range(len(tensor.dims)))])
        ends = (copy.tensor, tensor) if name == "output" else (tensor, copy.tensor)
        plan = plan_copy(CopyProblem(*ends), device)
        plan = Plan(tensor.name, (), temporaries={copy.tensor.name: copy.nbytes}).then(plan)
        (after if name == "output" else before).append(plan)
        copies[name] = copy.tensor
    return Staged(problem.with_tensors(copies.get) if copies else problem, tuple(before), tuple(after))
