"""`PrimitiveDesc`: what all primitive descriptors share. Those of each operation are in `primdesc.ops`."""

from __future__ import annotations

import copy
import functools
import hashlib
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Concatenate, ParamSpec, Self, TypeVar

from primdesc.base.enums import PrimitiveKind
from primdesc.base.errors import InvalidArgumentError, UnimplementedError, check, check_implemented
from primdesc.base.values import Immutable, as_bool, as_instance, is_sequence, refuse_unknown, show
from primdesc.core import dispatch, verbose
from primdesc.core.arguments import Argument, Signature, check_name
from primdesc.core.attributes import Attr
from primdesc.engine.engine import Engine
from primdesc.ir.problem import Problem
from primdesc.memory.desc import ZERO, MemoryDesc

P = ParamSpec("P")
D = TypeVar("D", bound="PrimitiveDesc")

# Answered from the facts of the operation that they apply to, and None for the others.
_OPERATION_QUERIES = (
    *("prop_kind", "alg_kind", "axis", "strides", "dilations", "padding_l", "padding_r", "kernel", "alpha", "beta"),
    *("groups", "geometry", "padding_mode", "ceil_mode", "spatial_remap", "reorder_src_engine", "reorder_dst_engine"),
)


@dataclass(frozen=True)
class Resolved:
    """All that a descriptor knows once it is made."""

    engine: Engine
    runs_on: Engine  # differs only in a reorder between engines
    attr: Attr
    problem: Problem
    choice: dispatch.Choice
    arguments: Mapping[str, Argument]
    facts: Mapping[str, Any]
    staging_bytes: int  # what a reorder needs of the scratchpad, whatever its plan

    @property
    def scratchpad_bytes(self) -> int:
        """Enough for the plan and for staging."""
        return max(self.choice.plan.scratchpad_bytes, self.staging_bytes)

    def with_scratchpad(self) -> Resolved:
        """With the `scratchpad` argument that the choice needs, if the caller is to pass one."""
        signature = Signature({name: argument for name, argument in self.arguments.items() if name != "scratchpad"})
        if self.scratchpad_bytes and self.attr.scratchpad == "user":
            signature.output("scratchpad", MemoryDesc((self.scratchpad_bytes,), "u8"))
        return replace(self, arguments=signature.arguments)


def constructor(init: Callable[Concatenate[D, P], None]) -> Callable[Concatenate[D, P], None]:
    """Gives an `__init__` what all descriptors have: the empty form, `allow_empty`, and pickling."""
    names = inspect.signature(init).parameters
    checks_its_own = any(parameter.kind is parameter.VAR_KEYWORD for parameter in names.values())

    @functools.wraps(init)
    def checked(self: D, /, *args: P.args, **kwargs: P.kwargs) -> None:
        if not args and not kwargs:
            return
        check(len(args) <= 1, f"{type(self).__name__} takes the engine first, and all else by keyword")
        if not checks_its_own:
            refuse_unknown(type(self).__name__, {name: value for name, value in kwargs.items() if name not in names})
        allow_empty = as_bool(kwargs.get("allow_empty", False), "allow_empty")
        try:
            init(self, *args, **kwargs)
        except (InvalidArgumentError, UnimplementedError) as refusal:
            verbose.refused(self.kind, refusal)
            if not allow_empty:
                raise
            vars(self)["_refusal"] = str(refusal)
        else:
            keywords = {name: copy.deepcopy(v) if is_sequence(v) else v for name, v in kwargs.items()}
            vars(self)["_keywords"] = {**keywords, "engine": self.engine}
            verbose.dispatched(self)

    return checked


def _tensor_query(name: str) -> property:
    return property(lambda self: self.arg_desc(name), doc=f"The resolved `{name}`, or the zero descriptor.")


class PrimitiveDesc(Immutable):
    """A validated problem and the implementation chosen for it. Immutable and hashable; making one compiles nothing.

    An empty descriptor tests false. It comes from a call with no arguments, or from a refusal under `allow_empty`.
    """

    kind: ClassVar[PrimitiveKind]
    _resolved: Resolved | None = None
    _refusal: str = "it was made with no arguments"

    def _resolve(
        self,
        engine: Engine,
        problem: Problem,
        signature: Signature,
        attr: Attr,
        impl: str | None,
        facts: Mapping[str, Any],
        runs_on: Engine | None = None,
        staging_bytes: int = 0,
    ) -> None:
        runs_on = runs_on or engine
        if impl is not None:
            as_instance(impl, "impl", str)
        _check_s64_is_kept(problem, signature, attr)
        choice = dispatch.choose(runs_on.backend, problem, impl)
        resolved = Resolved(engine, runs_on, attr, problem, choice, signature.arguments, facts, staging_bytes)
        vars(self)["_resolved"] = resolved.with_scratchpad()

    @property
    def resolved(self) -> Resolved:
        """The problem, plan and arguments. Invalid for an empty descriptor."""
        if self._resolved is None:
            raise InvalidArgumentError(f"this {type(self).__name__} is empty: {self._refusal}")
        return self._resolved

    @property
    def engine(self) -> Engine:
        """The engine that it was made for."""
        return self.resolved.engine

    @property
    def attr(self) -> Attr:
        """Its attributes."""
        return self.resolved.attr

    @property
    def geometry(self) -> Any:
        """The resolved `ConvolutionGeometry` or `PoolingGeometry`, or None."""
        return self.query("geometry")

    @property
    def arguments(self) -> dict[str, MemoryDesc]:
        """The descriptor of each argument that `execute` takes, by name."""
        return {name: argument.desc for name, argument in self.resolved.arguments.items()}

    @property
    def left_open(self) -> frozenset[str]:
        """The tensors that were given as `any`."""
        given = vars(self).get("_keywords", {})
        return frozenset(name for name, value in given.items() if isinstance(value, MemoryDesc) and value.is_any)

    def arg_desc(self, name: str) -> MemoryDesc:
        """The descriptor of an argument of `execute`, or the zero descriptor if this primitive does not take it."""
        check_name(name)
        argument = self.resolved.arguments.get(name)
        return argument.desc if argument else ZERO

    src_desc = _tensor_query("src")
    weights_desc = _tensor_query("weights")
    bias_desc = _tensor_query("bias")
    dst_desc = _tensor_query("dst")
    diff_src_desc = _tensor_query("diff_src")
    diff_weights_desc = _tensor_query("diff_weights")
    diff_bias_desc = _tensor_query("diff_bias")
    diff_dst_desc = _tensor_query("diff_dst")
    workspace_desc = _tensor_query("workspace")
    scratchpad_desc = _tensor_query("scratchpad")

    def query(self, name: str) -> Any:
        """A resolved value by oneDNN's name, or `flops`, `bytes` or `variant`. None where it does not apply."""
        resolved = self.resolved
        if as_instance(name, "name", str) in _OPERATION_QUERIES:
            return resolved.facts.get(name)
        tensors = [
            argument
            for name, argument in resolved.arguments.items()
            if not name.endswith(("scratchpad", "_scale", "_zero_point"))
        ]
        answers: dict[str, Callable[[], Any]] = {
            "engine": lambda: resolved.engine,
            "scratchpad_engine": lambda: resolved.runs_on,
            "primitive_kind": lambda: self.kind,
            "attributes": lambda: resolved.attr,
            "impl_info": lambda: resolved.choice.name,
            "impl_info_str": lambda: resolved.choice.name,
            "variant": lambda: resolved.choice.variant,
            "num_of_inputs": lambda: sum(not tensor.is_output for tensor in tensors),
            "num_of_outputs": lambda: sum(tensor.is_output for tensor in tensors),
            "memory_consumption": lambda: resolved.scratchpad_bytes if resolved.attr.scratchpad == "library" else 0,
            "cache_blob_id": self._cache_blob_id,
            "flops": lambda: resolved.problem.flops,
            "bytes": lambda: sum(map(_logical_bytes, tensors)) + self._bytes_read_back(),
        }
        check(name in answers, f"query is {show(name)}; expected one of {', '.join([*answers, *_OPERATION_QUERIES])}")
        return answers[name]()

    def _bytes_read_back(self) -> int:
        """A `Sum` reads the output before it is written."""
        problem = self.resolved.problem
        summed = any(node.op == "sum" for node in problem.expression.nodes)
        return problem.output.size * problem.output.dtype.itemsize if summed else 0

    def _cache_blob_id(self) -> bytes:
        resolved = self.resolved
        text = repr((resolved.problem, resolved.choice.variant, resolved.runs_on.backend.device))
        return hashlib.sha256(text.encode()).digest()

    def implementations(self) -> list[str]:
        """The names of the implementations that accept the problem, fastest first."""
        return list(dict.fromkeys(choice.name for choice in self._choices()))

    def variants(self) -> list[str]:
        """Every plan of those implementations, such as each tiling, by the name that `impl=` takes."""
        return [choice.variant for choice in self._choices()]

    def alternatives(self) -> list[Self]:
        """A descriptor for each of `variants()`. It plans once, where `impl=` would plan again for each."""
        others = []
        for choice in self._choices():
            other = type(self)()
            vars(other)["_resolved"] = replace(self.resolved, choice=choice).with_scratchpad()
            vars(other)["_keywords"] = {**vars(self)["_keywords"], "impl": choice.variant}
            others.append(other)
        return others

    def replace(self, **changes: Any) -> Self:
        """A descriptor made with the same arguments but for these, as in `desc.replace(impl="cuda:direct")`."""
        return type(self)(**{"engine": self.engine, **vars(self)["_keywords"], **changes})

    def _choices(self) -> list[dispatch.Choice]:
        answers = dispatch.answers(self.resolved.runs_on.backend, self.resolved.problem)
        return [answer for answer in answers if isinstance(answer, dispatch.Choice)]

    def explain(self) -> str:
        """In words: which implementation runs and how, why each faster one refused, and what would change that."""
        return dispatch.explain(self.resolved.runs_on.backend, self.resolved.problem, self.resolved.choice)

    @functools.cached_property
    def _identity(self) -> tuple[object, ...]:
        if self._resolved is None:
            return (type(self),)
        r = self._resolved
        return type(self), r.engine, r.attr, r.choice.variant, tuple(r.arguments.items()), tuple(r.facts.items())

    def __bool__(self) -> bool:
        return self._resolved is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PrimitiveDesc) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        if self._resolved is None:
            return f"{type(self).__name__}()"
        tensors = ", ".join(f"{name}={argument.desc}" for name, argument in self._resolved.arguments.items())
        return f"{type(self).__name__}({self.engine}, {tensors}, impl={self._resolved.choice.variant!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A plan suits one device, so a pickle holds the arguments, and loading it plans again."""
        return functools.partial(type(self), **vars(self).get("_keywords", {})), ()


def _check_s64_is_kept(problem: Problem, signature: Signature, attr: Attr) -> None:
    """Refuse to make s64 of s64 by way of f64, which has 53 bits, unless a scale asks for floating-point maths."""
    if problem.output.dtype != "s64" or problem.math == "s64" or attr.scales:
        return
    read = {name: argument.desc.dtype for name, argument in signature.arguments.items() if not argument.is_output}
    read |= {operand.name: operand.dtype for operand in problem.expression.operands}
    for name, dtype in read.items():
        check_implemented(
            dtype != "s64",
            f"{name} is read as s64, and {problem.output.name} would be computed from it in f64, which loses bits "
            "beyond 2^53; expected another type for one of them, or a reorder or forward max pooling with no "
            "post-ops or zero points",
        )


def _logical_bytes(argument: Argument) -> int:
    return math.prod(argument.desc.dims) * argument.desc.dtype.itemsize
