"""A primitive descriptor in the words of oneDNN's verbose lines. Dilations have oneDNN's meaning there: 0 is dense."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from primdesc.core.attributes import Attr, Binary, Eltwise, PostOp, Prelu
from primdesc.engine.engine import Engine
from primdesc.memory.desc import MemoryDesc

if TYPE_CHECKING:
    from primdesc.core.descriptor import PrimitiveDesc

_SHORT_NAMES = {"src": "src", "weights": "wei", "bias": "bia", "dst": "dst", "workspace": "ws"}
_MASK_NAMES = {"src": "src0", "weights": "wei", "dst": "dst"}


class Fields(NamedTuple):
    """What a line holds between its operation and its time."""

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


def fields(desc: PrimitiveDesc) -> Fields:
    """Those of `desc`."""
    return _fields(desc, desc.left_open)


@functools.lru_cache(maxsize=1024)
def _fields(desc: PrimitiveDesc, left_open: frozenset[str]) -> Fields:
    source, target = desc.engine, desc.resolved.runs_on
    return Fields(
        _engine(source) if source == target else f"{source.kind}2{target.kind}",
        desc.kind,
        desc.query("variant"),
        desc.query("prop_kind") or "undef",
        " ".join(_tensors(desc, left_open)),
        " ".join(_attributes(desc.attr)),
        " ".join(_auxiliary(desc)),
        _problem(desc),
    )


def _engine(engine: Engine) -> str:
    return f"gpu:{engine.index}" if engine.kind == "gpu" else "cpu"


def _argument(desc: PrimitiveDesc, name: str) -> str:
    """The argument that has the place `name` in this direction."""
    return name if name in desc.arguments or name == "workspace" else f"diff_{name}"


def _tensors(desc: PrimitiveDesc, left_open: frozenset[str]) -> Iterator[str]:
    names = {short: _argument(desc, name) for name, short in _SHORT_NAMES.items()}
    if desc.kind == "softmax" and "diff_dst" in desc.arguments:
        names["diff_dst"] = "diff_dst"
    for short, name in names.items():
        if name in desc.arguments:
            yield f"{short}:{_tensor(desc.arg_desc(name), name in left_open)}"
        elif short == "bia" and desc.kind.endswith("convolution"):
            yield "bia:undef::undef:::"


def _tensor(tensor: MemoryDesc, was_any: bool) -> str:
    flags = "a" * was_any + "p" * (tensor.padded_dims != tensor.dims) + "0" * bool(tensor.offset0)
    strides = "" if tensor.tag else "x".join(map(str, tensor.strides))
    return f"{tensor.dtype}:{flags}:blocked:{tensor.require_layout('tensor').tag}:{strides}:f0"


def _attributes(attr: Attr) -> Iterator[str]:
    if attr.scratchpad == "user":
        yield "attr-scratchpad:user"
    if attr.fpmath != "strict":
        yield f"attr-fpmath:{attr.fpmath}"
    for title, masks, dtype in ("scales", attr.scales, "f32"), ("zero-points", attr.zero_points, "s32"):
        if masks:
            yield f"attr-{title}:" + "+".join(f"{_MASK_NAMES[name]}:{mask}:{dtype}" for name, mask in masks.items())
    if attr.post_ops:
        yield "attr-post-ops:" + "+".join(map(_post_op, attr.post_ops))


def _post_op(op: PostOp) -> str:
    if isinstance(op, Binary):
        mask = sum(1 << axis for axis, dim in enumerate(op.src1.dims) if dim != 1)
        layout = f":{op.src1.tag or 'any'}" if mask.bit_count() > 1 else ""
        return f"{op.algorithm}:{op.src1.dtype}:{mask}{layout}"
    if isinstance(op, Prelu):
        return f"prelu:{op.mask}"
    if isinstance(op, Eltwise):
        words, defaults = [op.algorithm, f"{op.alpha:g}", f"{op.beta:g}"], ["", "0", "0"]
    else:
        words, defaults = ["sum", f"{op.scale:g}", str(op.zero_point), op.dtype or "undef"], ["", "1", "0", "undef"]
    while words[-1] == defaults[len(words) - 1]:
        words.pop()
    return ":".join(words).replace("e+", "e")  # a plus parts the post-ops


def _auxiliary(desc: PrimitiveDesc) -> Iterator[str]:
    """oneDNN's entries, then those for what it does not have."""
    if desc.kind != "reorder":
        yield f"alg:{desc.query('alg_kind')}"
    if desc.kind == "softmax":
        yield f"axis:{desc.query('axis')}"
    if getattr(desc.geometry, "mode", None) == "convolution":
        yield "mode:convolution"
    if desc.query("padding_mode") not in (None, "zeros"):
        yield f"padding_mode:{desc.query('padding_mode')}"
    if desc.query("spatial_remap"):
        yield "spatial_remap:1"


def _problem(desc: PrimitiveDesc) -> str:
    src, weights, dst = (desc.arg_desc(_argument(desc, name)).dims for name in ("src", "weights", "dst"))
    if desc.geometry is None:
        return "x".join(map(str, src))
    rank = len(src) - 2
    window = (desc.query(name) for name in ("strides", "dilations", "padding_l"))
    sizes = zip("dhw"[-rank:], src[2:], dst[2:], desc.query("kernel") or weights[-rank:], *window, strict=True)
    axes = "_".join(f"i{x}{i}o{x}{o}k{x}{k}s{x}{s}d{x}{d - 1}p{x}{p}" for x, i, o, k, s, d, p in sizes)
    if desc.kind == "pooling":
        return f"mb{src[0]}ic{src[1]}_{axes}"
    groups = f"g{desc.query('groups')}" if desc.query("groups") > 1 or len(weights) > len(src) else ""
    return f"{groups}mb{src[0]}_ic{src[1]}oc{dst[1]}_{axes}"
