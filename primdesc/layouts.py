"""Layouts by name, and the shape that a layout has as an ordinary array."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from primdesc.base.errors import check
from primdesc.base.values import as_instance, as_int, as_ints, show
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.tags import MAX_NDIMS, parse_tag

__all__ = ["TFLITE", "PhysicalAxis", "from_physical_shape", "physical_axes", "physical_shape", "resolve", "tflite"]

_MAX_GROUP = 2**24


def _group_block(group: int) -> str:
    return f"{group}o" if group > 1 else ""


_TFLITE_TAGS: dict[str, Callable[[int], str]] = {
    "OSpatialIOGroupI4O4": lambda group: f"OhwI{_group_block(group)}4i4o",
    "OSpatialIOGroupO4I4": lambda group: f"OhwI{4 * group}o4i",
    "OICustomSpatialI4O4": lambda _: "OIhw4i4o",
    "OICustomSpatialO4I4": lambda _: "OIhw4o4i",
    "2DX4I4YIsSpatialIAndXIsOOGroupO4": lambda group: f"4ihwIO{4 * group}o",
    "2DX4O4YIsSpatialIAndXIsOOGroupI4": lambda group: f"4ohwIO{_group_block(group)}4i",
}

TFLITE = tuple(_TFLITE_TAGS)
"""The names of the six weight layouts of TensorFlow Lite's GPU delegate, which `tflite` turns into tags."""


def tflite(name: str, output_group_size: int = 1) -> str:
    """Return the tag of a weight layout of TensorFlow Lite's GPU delegate, for dims [O, I, H, W].

    `name` is one of the six in the tuple `TFLITE`, with or without TFLite's leading `k`.
    `output_group_size` is the number of slices of 4 output channels that are kept together. The two `OICustomSpatial`
    layouts have no groups, and their order of taps is the `spatial_remap` of a `ReorderDesc`.
    """
    layout = as_instance(name, "name", str).removeprefix("k")
    check(layout in TFLITE, f"name is {show(name)}; expected one of {', '.join(TFLITE)}")
    group = as_int(output_group_size, "output_group_size", 1, _MAX_GROUP)
    check(group == 1 or "Group" in layout, f"output_group_size is {group}; expected 1, as {layout} has no groups")
    return _TFLITE_TAGS[layout](group)


def resolve(text: str) -> str:
    """Return the tag that `text` stands for: itself, or that of a name in `TFLITE`, with any `:group size`."""
    name, colon, group = as_instance(text, "layout", str).partition(":")
    if "spatial" not in name.lower():  # every name has this word, and no tag can
        check(text not in ("any", "undef"), f"tag is {text!r}; expected one that names a layout")
        parse_tag(text, MAX_NDIMS)
        return text
    check(
        not colon or re.fullmatch(r"[0-9]{1,9}", group),
        f"layout is {show(text)}; expected an output group size after the colon, as in {TFLITE[0]}:2",
    )
    return tflite(name, int(group or 1))


class PhysicalAxis(NamedTuple):
    """An axis of the row-major array that holds a tensor. It is indexed by `index[axis] // unit % size`."""

    axis: int
    unit: int
    size: int
    is_block: bool


def physical_axes(desc: MemoryDesc) -> tuple[PhysicalAxis, ...]:
    """Return the axes of a dense layout as an array: any leading block, the outer axes, then the inner blocks."""
    check(as_instance(desc, "desc", MemoryDesc).tag, f"desc is {desc}; expected a layout that a tag gives")
    layout = desc.require_layout("desc")
    units, blocks = [1] * desc.ndims, []
    for axis, size in reversed(layout.tag.blocks):
        blocks.append(PhysicalAxis(axis, units[axis], size, True))
        units[axis] *= size
    leading = [blocks.pop(0)] if desc.leading_block else []
    outer = [PhysicalAxis(axis, units[axis], layout.counts()[axis], False) for axis in layout.tag.order]
    return (*leading, *outer, *reversed(blocks))


def physical_shape(desc: MemoryDesc) -> tuple[int, ...]:
    """Return the shape for `memory.buffer.reshape`: (2, 3, 5, 5, 8) for dims (2, 17, 5, 5) in `nChw8c`."""
    return tuple(axis.size for axis in physical_axes(desc))


def from_physical_shape(shape: Sequence[int], dtype: Any, tag: str) -> MemoryDesc:
    """Return the descriptor of a row-major array that lies as `tag` says. It has no padding: a shape shows none."""
    shape = as_ints(shape, "shape", low=0)
    ndims = len(shape) - len(parse_tag(as_instance(tag, "tag", str), MAX_NDIMS).blocks)
    parsed = parse_tag(tag, max(ndims, 1))
    rank = len(parsed.order) + len(parsed.blocks)
    check(len(shape) == rank, f"shape is {shape}; expected {rank} axes for {tag}")
    outer = dict(zip(parsed.order, shape[bool(parsed.leading_block) :], strict=False))
    desc = MemoryDesc([outer[axis] * parsed.block_size(axis) for axis in range(ndims)], dtype, tag)
    check(physical_shape(desc) == shape, f"shape is {shape}; expected the blocks of {tag}: {physical_shape(desc)}")
    return desc
