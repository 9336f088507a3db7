"""Checks on the arguments that most primitive descriptors take."""

from typing import TypeVar

from primdesc.base.enums import PropKind
from primdesc.base.errors import check
from primdesc.base.values import as_choice, as_instance, as_int
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc

D = TypeVar("D", bound=PrimitiveDesc)


def required(desc: object, name: str) -> MemoryDesc:
    """Return a tensor that must be given, and whose layout may be `any`."""
    desc = as_instance(desc, name, MemoryDesc)
    check(not desc.is_zero, f"{name} is the zero descriptor; expected a tensor")
    return desc


def laid_out(desc: object, name: str) -> MemoryDesc:
    """Return a tensor that must be given with a layout."""
    desc = required(desc, name)
    desc.require_layout(name)
    return desc


def optional(desc: object, name: str) -> MemoryDesc | None:
    """Return a tensor, or None where it is omitted or is the zero descriptor."""
    return None if desc is None or as_instance(desc, name, MemoryDesc).is_zero else required(desc, name)


def following(desc: MemoryDesc, model: MemoryDesc) -> MemoryDesc:
    """Return `desc`, or where it is `any`, its dims and type in the axis order and blocks of `model`."""
    return model.like(desc.dims, desc.dtype) if desc.is_any else desc


def inferred_dst(dst: object, src: MemoryDesc, dims: Ints, source: str = "src") -> MemoryDesc:
    """Return a dst of `dims`, which follow from `source`. What it leaves open, type or layout, is that of `src`."""
    dst = optional(dst, "dst") or src.like(dims)
    check_dims(dst, "dst", dims, source)
    return following(dst, src)


def check_dims(desc: MemoryDesc, name: str, dims: Ints, source: str) -> None:
    """Refuse `desc` unless it has `dims`, which follow from `source`."""
    check(desc.dims == dims, f"{name} has dims {desc.dims}; expected {dims}, from {source}")


def as_axis(axis: object, desc: MemoryDesc) -> int:
    """Return an axis of `desc`. A negative one counts from the end."""
    return as_int(axis, "axis", -desc.ndims, desc.ndims - 1) % desc.ndims


def forward_kind(prop_kind: object) -> PropKind:
    """Return one of the two forward directions."""
    return as_choice(prop_kind, "prop_kind", [PropKind.forward_training, PropKind.forward_inference])


def checked_hint(hint: object, kind: type[D]) -> D | None:
    """Return the forward descriptor that a backward one may be given."""
    if hint is None:
        return None
    hint = as_instance(hint, "hint", kind)
    check(hint, f"hint is empty; expected a {kind.__name__} of the forward pass")
    return hint
