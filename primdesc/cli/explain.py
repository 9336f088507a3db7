"""Show what a layout means: its strides, padding, size and offset formula, and where elements lie."""

import argparse
import math
import re
from collections.abc import Iterator, Sequence

import primdesc as dnn
from primdesc import layouts
from primdesc.base.tables import table, table_line
from primdesc.cli.options import LAYOUT_HELP, data_type, integers
from primdesc.files.tensors import spelled
from primdesc.layouts import PhysicalAxis
from primdesc.memory.tags import LETTERS, parse_tag

_PICTURE_COLUMNS = 100
_FIRST_ROWS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tag", metavar="TAG", help=LAYOUT_HELP)
    parser.add_argument("dims", metavar="DIMS", help="in logical order (N, C, H, W or O, I, H, W), such as 2x17x5x5")
    parser.add_argument("--dtype", default="f32", metavar="T", help="the type of an element (default: f32)")


def run(options: argparse.Namespace) -> int:
    tag = layouts.resolve(options.tag)
    desc = dnn.MemoryDesc(integers(options.dims, "DIMS", "2x17x5x5"), data_type(options.dtype), tag)
    names = _axis_names(tag, desc.ndims)
    axes = layouts.physical_axes(desc)
    indices = [_index_formula(axis, names) for axis in axes]
    elements, stored = math.prod(desc.dims), math.prod(desc.padded_dims)

    facts = {
        "Layout": " = ".join(dict.fromkeys((options.tag, tag, str(desc.tag)))),
        "Dims": f"{spelled(desc.dims)} ({', '.join(names)})",
        "Padded dims": spelled(desc.padded_dims),
        "Strides": ", ".join(map(str, desc.strides)) + " (in elements, over whole blocks)" * (len(axes) > desc.ndims),
        "Physical shape": f"{spelled(layouts.physical_shape(desc))} ({', '.join(indices)})",
        "Size": f"{stored} elements, {desc.nbytes} bytes in {desc.dtype}",
        "Padding": f"{stored - elements} elements ({1 - elements / stored:.1%})" if stored > elements else "none",
        "Offset": " + ".join(map(_offset_term, indices, _strides(axes))),
    }
    print(table(list(facts.items()), "<<"))
    if elements:
        print(f"\nMemory, with each element as {','.join(names)}{' and padding as a dot' * (stored > elements)}:\n")
        print("\n".join(_picture(desc, axes)))
    return 0


def _axis_names(tag: str, ndims: int) -> Sequence[str]:
    """Return the tag's own letter for each logical axis."""
    letters = re.sub(r"[0-9]+[a-z]", "", tag).lower()
    if "x" in letters:
        return LETTERS[:ndims]
    return [letter for _, letter in sorted(zip(parse_tag(letters, ndims).order, letters, strict=True))]


def _index_formula(physical: PhysicalAxis, names: Sequence[str]) -> str:
    """Return the index along one physical axis, as Python."""
    return names[physical.axis] + f"//{physical.unit}" * (physical.unit > 1) + f"%{physical.size}" * physical.is_block


def _offset_term(index: str, stride: int) -> str:
    if stride == 1:
        return index
    return f"{index}*{stride}" if index.isalpha() else f"({index})*{stride}"


def _strides(axes: Sequence[PhysicalAxis]) -> list[int]:
    return [math.prod(max(faster.size, 1) for faster in axes[position + 1 :]) for position in range(len(axes))]


def _picture(desc: dnn.MemoryDesc, axes: Sequence[PhysicalAxis]) -> Iterator[str]:
    """Yield runs of the fastest axis: the first few, those around each slower axis's first step, and the last."""
    strides, stored = _strides(axes), math.prod(desc.padded_dims)
    run = next((axis.size for axis in reversed(axes) if axis.size > 1), 1)
    edges = {*range(run, _FIRST_ROWS * run, run), *strides, stored}
    starts = sorted({start for edge in edges if edge >= run for start in (edge - run, edge) if 0 <= start < stored})

    def cell(offset: int) -> str:
        index = [0] * desc.ndims
        for (axis, unit, size, _), stride in zip(axes, strides, strict=True):
            index[axis] += offset // stride % size * unit
        return ",".join(map(str, index)) if all(i < dim for i, dim in zip(index, desc.dims, strict=True)) else "."

    width, margin = len(",".join(str(dim - 1) for dim in desc.dims)), max(len("offset"), len(str(stored)))
    room = max((_PICTURE_COLUMNS - margin) // (width + 2), 3)
    columns: Sequence[int | None] = range(run) if run <= room else (*range(room - 2), None, run - 1)

    def row(label: object, cells: Sequence[str]) -> str:
        return table_line([label, *cells], [f">{margin}", *[f"<{width}"] * len(cells)])

    yield row("offset", ["..." if column is None else f"+{column}" for column in columns])
    for previous, start in zip([-run, *starts], starts, strict=False):
        if start > previous + run:
            yield row("...", [])
        yield row(start, ["..." if column is None else cell(start + column) for column in columns])
