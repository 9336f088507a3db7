"""`PrimitiveDesc`: what all primitive descriptors share. Each operation derives its own from it.

    class NegateDesc(PrimitiveDesc):
        kind = "negate"

        @constructor
        def __init__(self, engine=None, *, src=None, dst=None, **options: Unpack[Options]):
            signature, src = Signature(engine, options), laid_out(src, "src")
            dst = inferred_dst(dst, src, src.dims)
            self._resolve(signature, NegateProblem(signature.input("src", src), signature.output("dst", dst)))

All else is optional:

| Hook | What it is for |
| --- | --- |
| `argument_names`, `query_names` | Other primitives then answer these names with the zero descriptor or None |
| `scaled_tensors` | `Attr` then takes these names in `scales` and `zero_points` |
| `mean_desc = tensor_query("mean")` | A property for a tensor that the base class has none for |
| `_resolve(..., axis=axis)` | The answers to the operation's own queries |
| `_resolve(..., staging=...)` | Inputs that are copied first: see `Staging` |
| `_logged_tensors`, `_logged_auxiliary`, `_logged_problem` | The operation's part of a verbose line |
| `typical_magnitude`, `positive_arguments` | The random data on which the primitive is timed |
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, ClassVar, Concatenate, ParamSpec, Self, TypeVar

from primdesc.base.errors import InvalidArgumentError, UnimplementedError
from primdesc.base.memo import is_plain
from primdesc.base.values import Immutable, Vocabulary, as_bool, as_instance, is_sequence, joined, refuse_unknown
from primdesc.core import dispatch, verbose
from primdesc.core.arguments import ARGUMENTS, Staging
from primdesc.core.attributes import SCALED_TENSORS, Attr
from primdesc.core.resolved import COMMON_QUERIES, Resolved
from primdesc.core.signature import Signature
from primdesc.engine.engine import Engine
from primdesc.ir.backend import Program
from primdesc.ir.problem import Problem
from primdesc.memory.desc import ZERO, MemoryDesc

P = ParamSpec("P")
D = TypeVar("D", bound="PrimitiveDesc")

_QUERIES = Vocabulary({*COMMON_QUERIES, "prop_kind", "alg_kind", "alpha", "beta", "geometry"})


def constructor(init: Callable[Concatenate[D, P], None]) -> Callable[Concatenate[D, P], None]:
    """Give an `__init__` what all descriptors have: the empty form, `allow_empty`, logging and pickling."""
    known = set(_keywords_of(init))
    positional = inspect.getfullargspec(init).args[1:]
    first = " and ".join(f"the {name}" for name in positional)

    @functools.wraps(init)
    def checked(self: D, /, *args: P.args, **kwargs: P.kwargs) -> None:
        if not args and not kwargs:
            return
        if len(args) > len(positional):
            raise InvalidArgumentError(f"{type(self).__name__} takes {first} first, and all else by keyword")
        if not known.issuperset(kwargs):
            refuse_unknown(type(self).__name__, {name: value for name, value in kwargs.items() if name not in known})
        allow_empty = as_bool(kwargs.get("allow_empty", False), "allow_empty")
        try:
            init(self, *args, **kwargs)
        except (InvalidArgumentError, UnimplementedError) as refusal:
            verbose.refused(self.kind, refusal)
            if not allow_empty:
                raise
            vars(self)["_refusal"] = str(refusal)
        else:
            keywords = {name: _copied(value) for name, value in kwargs.items()}
            vars(self)["_keywords"] = {**dict(zip(positional, args, strict=False)), **keywords, "engine": self.engine}
            if "dispatch" in verbose.flags:
                verbose.dispatched(self.log_fields, self.resolved)

    return checked


def _copied(value: Any) -> Any:
    """Return a keyword's value with tuples for its lists and arrays, which the caller may change later."""
    return tuple(map(_copied, value)) if not is_plain(value) and is_sequence(value) else value


def _keywords_of(init: Callable[..., None]) -> Iterable[str]:
    """Yield the names of a function's parameters, with the keys of its `**options: Unpack[...]` spelled out."""
    for name, parameter in inspect.signature(init, eval_str=True).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from typing.get_args(parameter.annotation)[0].__annotations__
        else:
            yield name


def tensor_query(name: str) -> property:
    """Return a property that gives the descriptor of the argument `name`."""
    ARGUMENTS.add(name)
    return property(lambda self: self.arg_desc(name), doc=f"The resolved `{name}`, or the zero descriptor.")


class PrimitiveDesc(Immutable):
    """A validated problem and the implementation chosen for it. It is immutable and hashable, and compiles nothing.

    Every descriptor takes the engine first and all else by keyword, these three among them:

    - `attr=None`: an `Attr`, with scales, zero points, post-ops and modes.
    - `impl=None`: a name from `implementations()` or `variants()`, in place of the tuned or the default choice.
    - `allow_empty=False`: if true, a refused problem gives an empty descriptor and raises nothing.

    An empty descriptor tests false. A call with no arguments gives one too.
    """

    kind: ClassVar[str]
    argument_names: ClassVar[tuple[str, ...]] = ()
    query_names: ClassVar[tuple[str, ...]] = ()
    scaled_tensors: ClassVar[tuple[str, ...]] = ()
    positive_arguments: ClassVar[tuple[str, ...]] = ()

    _resolved: Resolved | None = None
    _keywords: Mapping[str, Any] = {}  # those that it was made with
    _refusal: str = "it was made with no arguments"

    def __init_subclass__(cls) -> None:
        masked = (f"{tensor}_{role}" for tensor in cls.scaled_tensors for role in ("scale", "zero_point"))
        ARGUMENTS.update(cls.argument_names, masked)
        _QUERIES.update(cls.query_names)
        SCALED_TENSORS.update(cls.scaled_tensors)

    def _resolve(self, signature: Signature, problem: Problem, staging: Staging | None = None, **facts: Any) -> None:
        """Finish a constructor: choose a plan, and keep `facts` as the answers to queries."""
        signature.check_complete(f"this {type(self).__name__}", problem)
        engine, staging = signature.engine, staging or Staging(signature.engine)
        choice = dispatch.choose(staging.runs_on.backend, problem, signature.impl)
        resolved = Resolved(self.kind, engine, signature.attr, problem, choice, signature.arguments, facts, staging)
        vars(self)["_resolved"] = resolved.with_scratchpad()

    @property
    def resolved(self) -> Resolved:
        """The problem, plan and arguments, for primdesc's own use. An empty descriptor has none, and raises."""
        if self._resolved is None:
            raise InvalidArgumentError(f"this {type(self).__name__} is empty: {self._refusal}")
        return self._resolved

    @property
    def engine(self) -> Engine:
        """The engine that the descriptor was made for."""
        return self.resolved.engine

    @property
    def attr(self) -> Attr:
        """The attributes that the descriptor was made with."""
        return self.resolved.attr

    @property
    def geometry(self) -> Any:
        """The resolved geometry of a sliding window, or None for an operation that has none."""
        return self.query("geometry")

    @property
    def arguments(self) -> dict[str, MemoryDesc]:
        """The descriptor of each argument that `execute` takes, by name."""
        return {name: argument.desc for name, argument in self.resolved.arguments.items()}

    @property
    def keywords(self) -> Mapping[str, Any]:
        """The arguments that the descriptor was made with, by name."""
        return MappingProxyType(self._keywords)

    @property
    def parts(self) -> Sequence[PrimitiveDesc]:
        """The descriptors whose plans it runs: itself, or those of a network's partitions."""
        return (self,)

    @property
    def left_open(self) -> frozenset[str]:
        """The names of the tensors that were given as `any`."""
        return frozenset(name for name, desc in self._keywords.items() if isinstance(desc, MemoryDesc) and desc.is_any)

    def arg_desc(self, name: str) -> MemoryDesc:
        """Return the descriptor of an argument of `execute`, or the zero descriptor if only others take it."""
        if argument := self.resolved.arguments.get(as_instance(name, "argument name", str)):
            return argument.desc
        ARGUMENTS.check(name, "argument name")
        return ZERO

    src_desc = tensor_query("src")
    weights_desc = tensor_query("weights")
    bias_desc = tensor_query("bias")
    dst_desc = tensor_query("dst")
    diff_src_desc = tensor_query("diff_src")
    diff_weights_desc = tensor_query("diff_weights")
    diff_bias_desc = tensor_query("diff_bias")
    diff_dst_desc = tensor_query("diff_dst")
    workspace_desc = tensor_query("workspace")
    scratchpad_desc = tensor_query("scratchpad")

    def query(self, name: str) -> Any:
        """Return a resolved value by oneDNN's name, or `flops`, `bytes` or `variant`; None where it does not apply."""
        resolved = self.resolved
        if as_instance(name, "name", str) in COMMON_QUERIES:
            return COMMON_QUERIES[name](resolved)
        if name not in resolved.facts:
            _QUERIES.check(name, "query")
        return resolved.facts.get(name)

    def implementations(self) -> list[str]:
        """Return the names of the implementations that accept the problem, fastest first."""
        return list(dict.fromkeys(choice.name for choice in self.resolved.choices()))

    def variants(self) -> list[str]:
        """Return every plan of those implementations, such as each tiling, by the name that `impl=` takes."""
        return [choice.variant for choice in self.resolved.choices()]

    def alternatives(self) -> list[Self]:
        """Return a descriptor for each of `variants()`. It plans once, where `impl=` would plan again for each."""
        others = []
        for choice in self.resolved.choices():
            other = type(self)()
            vars(other)["_resolved"] = replace(self.resolved, choice=choice).with_scratchpad()
            vars(other)["_keywords"] = {**self._keywords, "impl": choice.variant}
            others.append(other)
        return others

    def replace(self, **changes: Any) -> Self:
        """Return a descriptor made with the same arguments but for these, as in `desc.replace(impl="cuda:direct")`."""
        return type(self)(**{"engine": self.engine, **self._keywords, **changes})

    def explain(self) -> str:
        """Say which implementation runs and how, why each faster one refused, and what would change that."""
        return dispatch.explain(self.resolved.runs_on.backend, self.resolved.problem, self.resolved.choice)

    def build(self, binaries: Mapping[str, bytes]) -> Program:
        """Return the program for a `Primitive`. It compiles the kernels that `binaries` and the disk cache lack."""
        return self.resolved.runs_on.backend.build(self.resolved.choice.plan, binaries)

    def typical_magnitude(self, name: str) -> float:
        """Return the root mean square of random values for an argument, under which results are near 1."""
        return 1.0

    @functools.cached_property
    def log_fields(self) -> verbose.Fields:
        """The fields that stand for this descriptor in a verbose line."""
        labels = self._logged_tensors()
        tensors = ((label, self.arg_desc(name), name in self.left_open) for label, name in labels.items())
        return verbose.fields_of(self.resolved, tensors, self._logged_auxiliary(), self._logged_problem())

    def _logged_tensors(self) -> Mapping[str, str]:
        """Return the argument behind each label of a verbose line. By default these are oneDNN's usual labels."""
        arguments = self.resolved.arguments
        return verbose.labelled([name for name in arguments if arguments[name].role == "tensor"])

    def _logged_auxiliary(self) -> Mapping[str, object]:
        """Return the `name:value` entries of a verbose line, of which None is left out. By default it is all facts."""
        facts = self.resolved.facts
        return {"alg" if name == "alg_kind" else name: facts[name] for name in facts if name != "prop_kind"}

    def _logged_problem(self) -> str:
        """Return the problem in benchdnn's syntax. By default it is the dims of the first tensor."""
        return joined(self.arg_desc(next(iter(self._logged_tensors().values()))).dims, "x")

    @functools.cached_property
    def _identity(self) -> tuple[object, ...]:
        if (r := self._resolved) is None:
            return type(self), None
        return type(self), r.engine, r.attr, r.choice.variant, *r.arguments.items(), *r.facts.items(), r.problem

    def __bool__(self) -> bool:
        return self._resolved is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PrimitiveDesc) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity[:-1])  # the problem is slow to hash, and seldom tells more

    def __repr__(self) -> str:
        if not self:
            return f"{type(self).__name__}()"
        tensors = ", ".join(f"{name}={desc}" for name, desc in self.arguments.items())
        return f"{type(self).__name__}({self.engine}, {tensors}, impl={self.query('variant')!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the arguments, so that loading plans again. A plan suits only one device."""
        return functools.partial(type(self), **self._keywords), ()
