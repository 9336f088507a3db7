"""`Plan`: what a planner decides, as plain data. Nothing here needs a GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar, cast

from primdesc.base.dtypes import DataType
from primdesc.base.integers import round_up
from primdesc.cuda.cost.model import Estimate
from primdesc.cuda.plan.fields import Field

Constant = bool | int | DataType | str  # a DataType becomes a type alias, and a str is a C++ expression

T = TypeVar("T")

_TEMPORARY_ALIGNMENT = 256
_COMMON_HEADERS = "common/tensor.cuh", "common/functions.cuh", "ptx/launch.cuh"


class Kernel(NamedTuple):
    """All that decides a binary: a file of `kernels/`, and the text of the `generated.cuh` that it includes."""

    path: str
    generated: str

    @property
    def entry(self) -> str:
        """The name of the `__global__` function: that of its file, as in conv/direct.cu and `conv_direct`."""
        return self.path.removesuffix(".cu").replace("/", "_")


@dataclass(frozen=True)
class KernelLaunch:
    """One launch. `config` holds what changes the instructions; sizes go in `params`, so problems share binaries.

    `config` must have `threads`. If it has a `cluster` of several blocks, the kernel's `CLUSTER_DIMS` declares that.
    """

    path: str
    config: Mapping[str, Constant]
    params: Mapping[str, Field]
    blocks: int
    headers: tuple[str, ...] = ()  # those that declare the types of `config` and `params`
    functions: tuple[str, ...] = ()  # generated C++, which may use both
    shared_bytes: int = 0

    @property
    def threads(self) -> int:
        """The size of a block."""
        return int(self.config["threads"])

    @functools.cached_property
    def offsets(self) -> tuple[Mapping[str, int], int]:
        """Where C++ puts each member of `Params`, and the size of the struct."""
        offsets, size = {}, 0
        for name, member in self.params.items():
            offsets[name] = round_up(size, member.alignment)
            size = offsets[name] + len(member.data)
        return offsets, round_up(size, max(member.alignment for member in self.params.values()))

    @functools.cached_property
    def kernel(self) -> Kernel:
        """The binary that this launch needs."""
        lines = [
            "#pragma once",
            "#define CLUSTER_DIMS" + " __cluster_dims__(Config::cluster, 1, 1)" * (self.config.get("cluster", 1) != 1),
            *(f'#include "{header}"' for header in (*_COMMON_HEADERS, *self.headers)),
            "struct Config {",
            *(f"  {_declaration(name, value)};" for name, value in self.config.items()),
            "};",
            "struct Params {",
            *(f"  {member.ctype} {name};" for name, member in self.params.items()),
            "};",
            *(f"static_assert(sizeof(Params::{name}) == {len(m.data)});" for name, m in self.params.items()),
            f"static_assert(sizeof(Params) == {self.offsets[1]});",
            *self.functions,
        ]
        return Kernel(self.path, "\n".join(lines) + "\n")


def _declaration(name: str, value: Constant) -> str:
    if isinstance(value, DataType):
        return f"using {name} = {value}"
    return f"static constexpr auto {name} = {str(value).lower() if isinstance(value, bool) else value}"


class _OnFirstUse(Generic[T]):
    """A field of a dataclass that may be given as a function, which is called when the field is first read."""

    def __init__(self, default: T | Callable[[], T]) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: T | Callable[[], T]) -> None:
        vars(instance)[self._name] = value

    def __get__(self, instance: object, owner: type) -> T:
        if instance is None:  # `dataclass` asks the class for the default
            return cast(T, self._default)
        values = vars(instance)
        if callable(value := values[self._name]):
            value = values[self._name] = value()
        return cast(T, value)


@dataclass(frozen=True)
class Plan:
    """Launches, in order, and the memory that they need beside the primitive's arguments.

    Pointers come later than plans. If an address turns out not to meet `alignments`, `fallback` runs instead.
    Temporaries need none: a scratchpad is always aligned to 16 bytes.

    Many plans are only compared, and never run. So `launches`, `constants` and `fallback` may each be given as a
    function with no arguments, which must not refuse.
    """

    summary: str
    launches: _OnFirstUse[tuple[KernelLaunch, ...]] = _OnFirstUse(())
    variant: str = ""
    temporaries: Mapping[str, int] = field(default_factory=dict)  # bytes of the scratchpad, by argument name
    constants: _OnFirstUse[Mapping[str, bytes]] = _OnFirstUse(dict)  # tables, uploaded once, by argument name
    fallback: _OnFirstUse[Plan | None] = _OnFirstUse(None)
    microseconds: float | None = None  # a cost model's estimate, by which kernel families are weighed
    estimates: tuple[Estimate, ...] = ()  # the parts of that which have constants of their own, for the fitter

    def but(self, **changes: Any) -> Plan:
        """This plan with other values for some fields. Unlike `dataclasses.replace`, it builds none of the rest."""
        values = vars(self)
        return Plan(**{name: values[name] for name in self.__dataclass_fields__} | changes)

    def then(self, other: Plan) -> Plan:
        """This plan, followed by the launches of `other`. Its fallback runs that of each of the two that has one.

        Temporaries of one name are one, of the larger size. Constants of one name must be equal.
        """

        def constants() -> Mapping[str, bytes]:
            assert all(other.constants.get(name, table) == table for name, table in self.constants.items())
            return {**self.constants, **other.constants}

        def fallback() -> Plan | None:
            def join() -> Plan:
                return (self.fallback or self).then(other.fallback or other)

            if not (fallbacks := [plan.fallback for plan in (self, other) if plan.fallback]):
                return None
            fits = all(isinstance(plan, _Deferred) and not plan.scratchpad_bytes for plan in fallbacks)
            return deferred(join) if fits else join()

        larger = {name: max(nbytes, self.temporaries.get(name, 0)) for name, nbytes in other.temporaries.items()}
        return Plan(
            self.summary,
            lambda: self.launches + other.launches,
            self.variant,
            {**self.temporaries, **larger},
            constants,
            fallback,
            self.microseconds and self.microseconds + (other.microseconds or 0),
            self.estimates + other.estimates,
        )

    @property
    def alignments(self) -> set[tuple[str, int]]:
        """(argument, bytes) for each address that must be aligned beyond its element type."""
        members = (member for launch in self.launches for member in launch.params.values())
        return {(m.argument, m.address_alignment) for m in members if m.argument and m.address_alignment > 1}

    @functools.cached_property
    def temporary_offsets(self) -> tuple[Mapping[str, int], int]:
        """Where each temporary starts in the scratchpad, and where the last one ends."""
        offsets, size = {}, 0
        for name, nbytes in self.temporaries.items():
            offsets[name] = round_up(size, _TEMPORARY_ALIGNMENT)
            size = offsets[name] + nbytes
        return offsets, size

    @property
    def scratchpad_bytes(self) -> int:
        """Enough for this plan and for its fallback."""
        return max(self.temporary_offsets[1], self.fallback.scratchpad_bytes if self.fallback else 0)


def deferred(make: Callable[[], Plan], scratchpad_bytes: int = 0) -> Plan:
    """Return a fallback that is not even planned for the size of the scratchpad, as few are ever needed.

    Its temporaries must fit in `scratchpad_bytes`, or in those of the plan that it stands in for.
    """
    return cast(Plan, _Deferred(make, scratchpad_bytes))


class _Deferred:
    def __init__(self, make: Callable[[], Plan], scratchpad_bytes: int) -> None:
        self._make, self.scratchpad_bytes = make, scratchpad_bytes

    @functools.cached_property
    def _plan(self) -> Plan:
        return self._make()

    def __getattr__(self, name: str) -> object:
        return getattr(self._plan, name)
