"""The arguments of `execute`: what a descriptor declares, and the checks on what a caller passes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import Vocabulary, as_float, as_int
from primdesc.engine.engine import Engine, Written
from primdesc.ir.backend import Queue
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.exchange import tensor_behind
from primdesc.memory.memory import Memory
from primdesc.memory.transfer import Region

ARGUMENTS = Vocabulary({"scratchpad", "post_op_<i>"})
SCRATCHPAD_ALIGNMENT = 16  # kernels keep wider types there, and move them in vectors
_OVERLAP_WORK: Any = 100_000  # steps of NumPy's exact search, past which two views count as overlapping

Role = Literal["tensor", "post_op", "scale", "zero_point", "scratchpad"]


class Argument(NamedTuple):
    """One named argument of a primitive."""

    desc: MemoryDesc
    is_output: bool = False
    may_be: str | None = None  # the output that this input may be, in place
    role: Role = "tensor"

    @property
    def takes_number(self) -> bool:
        """Whether a Python number will do, as it does for a single scale or zero point."""
        return self.role in ("scale", "zero_point") and self.desc.dims == (1,)


@dataclass(frozen=True)
class Staging:
    """The rule for where arguments may lie. By default all are on one engine, and none is copied."""

    runs_on: Engine
    nbytes: int = 0  # what the copies need of the scratchpad

    changes_layout_in_place: ClassVar[bool] = False  # whether in place needs only one address, and not one layout

    def engines(self, name: str) -> tuple[Engine, ...]:
        """Return the engines that the argument `name` may be on, the usual one first."""
        return (self.runs_on,)

    def staged(self, regions: Mapping[str, Region]) -> dict[str, Region]:
        """Return those of a call's arguments that must first be copied to the scratchpad."""
        return {}


def locate(
    expected: Mapping[str, Argument], given: Mapping[str, Any], staging: Staging, queue: Queue | None
) -> dict[str, Region | float]:
    """Return where each given argument lies, once it is shown to be what the descriptor declared.

    `queue` is the one that will use them, where that is known.
    """
    located: dict[str, Region | float] = {}
    for name, value in given.items():
        if name not in expected:
            if value is not None and not (isinstance(value, Memory) and value.desc.is_zero):
                raise InvalidArgumentError(f"{name} is given, but this primitive takes only {', '.join(expected)}")
            ARGUMENTS.check(name, "argument name")
        elif value is not None:
            located[name] = _locate(name, expected[name], value, staging.engines(name), queue)
    return located


def _locate(
    name: str, argument: Argument, value: Any, engines: tuple[Engine, ...], queue: Queue | None
) -> Region | float:
    if argument.takes_number and isinstance(value, int | float | np.generic):
        if argument.desc.dtype.is_integer:
            return as_int(value, name, -(2**31), 2**31 - 1)
        number = as_float(value, name)
        check(abs(number) <= argument.desc.dtype.limits[1], f"{name} is {number}; expected a finite f32 value")
        return float(np.float32(number))

    if isinstance(value, np.generic):
        raise InvalidArgumentError(f"{name} is the number {value}; expected {argument.desc}")
    memory = Memory.of(value, name, near=engines[0], queue=queue)
    if memory.engine not in engines:
        raise InvalidArgumentError(f"{name} is on {memory.engine}; expected it on {engines[0]}: copy it there first")
    if argument.is_output:
        memory.check_writable(name)
    have, want = memory.desc, argument.desc
    if have != want and not _serves_as(name, have, want, is_array=memory is not value):
        raise InvalidArgumentError(f"{name} is {have}; expected {want}")
    if name == "scratchpad" and (address := memory.region.buffer.address) % SCRATCHPAD_ALIGNMENT:
        raise InvalidArgumentError(f"scratchpad starts at {address:#x}; expected a multiple of {SCRATCHPAD_ALIGNMENT}")
    return memory.region


def _serves_as(name: str, have: MemoryDesc, want: MemoryDesc, is_array: bool) -> bool:
    if name == "scratchpad":  # a larger one will do, so that primitives can share it
        return have.dtype == want.dtype and have.matches("x") and have.nbytes >= want.nbytes
    if not is_array or (have.dims, have.dtype) != (want.dims, want.dtype):
        return False
    # An array has no offset0, and the strides of an empty one mean nothing.
    return not want.span_bytes or have.as_tensor(name) == want.as_tensor(name)


def torch_tensors(given: Mapping[str, Any], names: Iterable[str]) -> Written:
    """Return the PyTorch tensors that the arguments of these names are, or wrap."""
    tensors = {}
    for name in names:
        value = given[name]
        tensor = value.torch_tensor if isinstance(value, Memory) else tensor_behind(value)
        if tensor is not None:
            tensors[name] = tensor
    return tensors


def check_overlaps(expected: Mapping[str, Argument], regions: Mapping[str, Region], staging: Staging) -> None:
    """Refuse an output that shares bytes with another argument, other than in place."""
    for output, written in regions.items():
        if not expected[output].is_output:
            continue
        for name, region in regions.items():
            if name == output or not written.may_overlap(region):
                continue
            in_place = expected[name].may_be == output and region.buffer.address == written.buffer.address
            if in_place and (
                staging.changes_layout_in_place or region.desc.as_tensor("") == written.desc.as_tensor("")
            ):
                continue
            if _share_bytes(written, region):
                allowed = ", or to be the very same memory" if expected[name].may_be == output else ""
                raise InvalidArgumentError(f"{output} overlaps {name}; expected them to share no bytes{allowed}")


def _share_bytes(*regions: Region) -> bool:
    """Apply NumPy's exact test of overlap, to arrays that are never read: their addresses may be a GPU's."""
    stand_ins = []
    for desc, _, buffer in regions:
        axes, itemsize = desc.require_layout("argument").physical_axes(), desc.dtype.itemsize
        interface = {
            "version": 3,
            "data": (buffer.address, True),
            "typestr": f"|V{itemsize}",
            "shape": tuple(size for size, _ in axes) or (1,),
            "strides": tuple(stride * itemsize for _, stride in axes) or (itemsize,),
        }
        stand_ins.append(np.asarray(SimpleNamespace(__array_interface__=interface)))
    return bool(np.may_share_memory(stand_ins[0], stand_ins[1], max_work=_OVERLAP_WORK))
