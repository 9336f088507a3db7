"""`Resolved`: what a primitive descriptor knows once it is made, and the queries that every primitive answers."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from primdesc.core import dispatch
from primdesc.core.arguments import Argument, Staging
from primdesc.core.attributes import Attr
from primdesc.engine.engine import Engine
from primdesc.ir.problem import Problem
from primdesc.memory.desc import MemoryDesc


@dataclass(frozen=True)
class Resolved:
    """The problem, the plan that was chosen for it, and the arguments. `facts` answers the operation's own queries."""

    kind: str
    engine: Engine
    attr: Attr
    problem: Problem
    choice: dispatch.Choice
    arguments: Mapping[str, Argument]
    facts: Mapping[str, Any]
    staging: Staging

    @property
    def runs_on(self) -> Engine:
        """The engine that runs the plan. It differs from `engine` only where inputs come from there."""
        return self.staging.runs_on

    @property
    def scratchpad_bytes(self) -> int:
        """The size of a scratchpad that serves the plan, and any staged inputs."""
        return max(self.choice.plan.scratchpad_bytes, self.staging.nbytes)

    @property
    def tensors(self) -> list[Argument]:
        """The arguments that oneDNN counts as inputs and outputs."""
        return [argument for argument in self.arguments.values() if argument.role in ("tensor", "post_op")]

    def with_scratchpad(self) -> Resolved:
        """Return this with the `scratchpad` argument that the choice needs, if the caller is to pass one."""
        if self.attr.scratchpad != "user":
            return self
        arguments = {name: argument for name, argument in self.arguments.items() if name != "scratchpad"}
        if nbytes := self.scratchpad_bytes:
            arguments["scratchpad"] = Argument(MemoryDesc((nbytes,), "u8"), is_output=True, role="scratchpad")
        return replace(self, arguments=arguments)

    def choices(self) -> Iterator[dispatch.Choice]:
        """Yield every plan for the problem, fastest first."""
        return dispatch.choices(self.runs_on.backend, self.problem)


def _bytes_moved(resolved: Resolved) -> int:
    """Count each tensor once, and the output twice where a `Sum` reads it."""
    output = resolved.problem.output
    is_read_back = any(node.op == "sum" for node in resolved.problem.expression.nodes)
    once = sum(math.prod(tensor.desc.dims) * tensor.desc.dtype.itemsize for tensor in resolved.tensors)
    return once + is_read_back * output.size * output.dtype.itemsize


def _cache_blob_id(resolved: Resolved) -> bytes:
    text = repr((resolved.problem, resolved.choice.variant, resolved.runs_on.backend.device))
    return hashlib.sha256(text.encode()).digest()


COMMON_QUERIES: Mapping[str, Callable[[Resolved], Any]] = {
    "engine": lambda resolved: resolved.engine,
    "scratchpad_engine": lambda resolved: resolved.runs_on,
    "primitive_kind": lambda resolved: resolved.kind,
    "attributes": lambda resolved: resolved.attr,
    "impl_info": lambda resolved: resolved.choice.name,
    "impl_info_str": lambda resolved: resolved.choice.name,
    "variant": lambda resolved: resolved.choice.variant,
    "num_of_inputs": lambda resolved: sum(not tensor.is_output for tensor in resolved.tensors),
    "num_of_outputs": lambda resolved: sum(tensor.is_output for tensor in resolved.tensors),
    "memory_consumption": lambda resolved: resolved.scratchpad_bytes if resolved.attr.scratchpad == "library" else 0,
    "cache_blob_id": _cache_blob_id,
    "flops": lambda resolved: resolved.problem.flops,
    "bytes": _bytes_moved,
}
