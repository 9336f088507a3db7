"""The fields of a verbose line, in oneDNN's words."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from primdesc.base.values import joined
from primdesc.core.attributes import Attr, Binary, Eltwise, PostOp, Prelu
from primdesc.core.resolved import Resolved
from primdesc.memory.desc import MemoryDesc

_LABELS = {"src": "src", "weights": "wei", "bias": "bia", "dst": "dst", "workspace": "ws"}
_MASK_LABELS = {"src": "src0", "weights": "wei"}


class Fields(NamedTuple):
    """The part of a line between its operation and its time."""

    engine: str
    primitive: str
    implementation: str
    prop_kind: str
    tensors: str
    attributes: str
    auxiliary: str
    problem: str

    def __str__(self) -> str:
        return ",".join(field.replace(",", ";") for field in self)


def fields_of(
    resolved: Resolved, tensors: Iterable[tuple[str, MemoryDesc, bool]], auxiliary: Mapping[str, Any], problem: str
) -> Fields:
    """Spell out a descriptor. Each of `tensors` is a label, a descriptor, and whether that was given as `any`."""
    source, target = resolved.engine, resolved.runs_on
    engine = f"gpu:{source.index}" if source.kind == "gpu" else "cpu"
    entries = {name: joined(value, "x") if isinstance(value, tuple) else value for name, value in auxiliary.items()}
    return Fields(
        engine if source == target else f"{source.kind}2{target.kind}",
        resolved.kind,
        resolved.choice.variant,
        resolved.facts.get("prop_kind", "undef"),
        " ".join(f"{label}:{_tensor(desc, was_any)}" for label, desc, was_any in tensors),
        " ".join(_attributes(resolved.attr)),
        " ".join(f"{name}:{value}" for name, value in entries.items() if value is not None),
        problem,
    )


def labelled(names: Sequence[str]) -> dict[str, str]:
    """Return the arguments by label, in oneDNN's order. A gradient takes its tensor's label where that is free."""
    usual = {label: name if name in names else f"diff_{name}" for name, label in _LABELS.items()}
    present = {label: name for label, name in usual.items() if name in names}
    return present | {name: name for name in names if name not in present.values()}


def _tensor(desc: MemoryDesc, was_any: bool) -> str:
    if desc.layout is None:
        return "undef::undef:::"
    flags = "a" * was_any + "p" * (desc.padded_dims != desc.dims) + "0" * bool(desc.offset0)
    return f"{desc.dtype}:{flags}:blocked:{desc.layout.tag}:{'' if desc.tag else joined(desc.strides, 'x')}:f0"


def _attributes(attr: Attr) -> Iterator[str]:
    if attr.scratchpad == "user":
        yield "attr-scratchpad:user"
    if attr.fpmath != "strict":
        yield f"attr-fpmath:{attr.fpmath}"
    for title, masks, dtype in ("scales", attr.scales, "f32"), ("zero-points", attr.zero_points, "s32"):
        if masks:
            entries = (f"{_MASK_LABELS.get(name, name)}:{mask}:{dtype}" for name, mask in masks.items())
            yield f"attr-{title}:{'+'.join(entries)}"
    if attr.post_ops:
        yield "attr-post-ops:" + "+".join(map(_post_op, attr.post_ops))


def _post_op(op: PostOp) -> str:
    if isinstance(op, Binary):
        return f"{op.algorithm}:{_binary_operand(op.src1)}"
    if isinstance(op, Prelu):
        return f"prelu:{op.mask}"
    if isinstance(op, Eltwise):
        words, defaults = [op.algorithm, f"{op.alpha:g}", f"{op.beta:g}"], ["", "0", "0"]
    else:
        words, defaults = ["sum", f"{op.scale:g}", str(op.zero_point), op.dtype or "undef"], ["", "1", "0", "undef"]
    while words[-1] == defaults[len(words) - 1]:
        words.pop()
    return ":".join(words).replace("e+", "e")  # a plus parts the post-ops


def _binary_operand(desc: MemoryDesc) -> str:
    """Write `type:mask`, then the tag where the order of the axes matters, then the strides of a view."""
    mask = sum(1 << axis for axis, dim in enumerate(desc.dims) if dim != 1)
    if desc.layout and not desc.tag:
        return f"{desc.dtype}:{mask}:{desc.layout.tag}:{joined(desc.strides, 'x')}"
    return f"{desc.dtype}:{mask}" + (f":{desc.tag or 'any'}" if mask.bit_count() > 1 else "")
