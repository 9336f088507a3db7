"""Checks on the arguments that every primitive descriptor takes."""

from typing import TypeVar

from primdesc.base.enums import PropKind
from primdesc.base.errors import check
from primdesc.base.values import as_choice, as_instance
from primdesc.core.attributes import Attr
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine
from primdesc.memory.desc import MemoryDesc

D = TypeVar("D", bound=PrimitiveDesc)

_NO_ATTR = Attr()


def engine_and_attr(engine: object, attr: object) -> tuple[Engine, Attr]:
    """The two, checked. No attributes are the default ones."""
    return as_instance(engine, "engine", Engine), _NO_ATTR if attr is None else as_instance(attr, "attr", Attr)


def required(desc: object, name: str) -> MemoryDesc:
    """A tensor that must be given."""
    desc = as_instance(desc, name, MemoryDesc)
    check(not desc.is_zero, f"{name} is the zero descriptor; expected a tensor")
    return desc


def optional(desc: object, name: str) -> MemoryDesc | None:
    """A tensor that may be None or the zero descriptor."""
    return None if desc is None or as_instance(desc, name, MemoryDesc).is_zero else required(desc, name)


def following(desc: MemoryDesc, model: MemoryDesc) -> MemoryDesc:
    """`desc`, or where it is `any`, its dims and type in the axis order and blocks of `model`."""
    return model.like(desc.dims, desc.dtype) if desc.is_any else desc


def check_dims(desc: MemoryDesc, name: str, dims: tuple[int, ...], source: str) -> None:
    """Refuse `desc` unless it has `dims`, which follow from `source`."""
    check(desc.dims == dims, f"{name} has dims {desc.dims}; expected {dims}, from {source}")


def forward_kind(prop_kind: object) -> PropKind:
    """One of the two forward directions."""
    return as_choice(prop_kind, "prop_kind", [PropKind.forward_training, PropKind.forward_inference])


def checked_hint(hint: object, kind: type[D]) -> D | None:
    """The forward descriptor that a backward one may be given."""
    if hint is None:
        return None
    check(as_instance(hint, "hint", kind), f"hint is empty; expected a {kind.__name__} of the forward pass")
    return as_instance(hint, "hint", kind)
