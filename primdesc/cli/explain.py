"""Show how a network is fused and where its time goes, or what a layout means and where its elements lie."""

import argparse
import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import primdesc as dnn
from primdesc import layouts
from primdesc.base.errors import check
from primdesc.base.tables import table, table_line
from primdesc.bench import plot
from primdesc.bench.networks.result import NetworkResult
from primdesc.bench.report import Report
from primdesc.cli import networks
from primdesc.cli.options import LAYOUT_HELP, data_type, integers
from primdesc.cuda.plan.device import H200
from primdesc.engine.planning import planning_engine
from primdesc.files.tensors import spelled
from primdesc.layouts import PhysicalAxis
from primdesc.memory.tags import LETTERS, parse_tag
from primdesc.network.explain import row_of

_PICTURE_COLUMNS = 100
_FIRST_ROWS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tag", metavar="NETWORK|TAG", help=f"a network: {networks.NETWORK_HELP}. Or with DIMS, a layout: {LAYOUT_HELP}")
    add("dims", nargs="?", metavar="DIMS", help="in logical order (N, C, H, W or O, I, H, W), such as 2x17x5x5")
    add("--dtype", "--dt", metavar="T", help="the type of an element (default: f16 for a network on a GPU, else f32)")
    group = parser.add_argument_group("for a network")
    group.add_argument("--mb", default="0", metavar="N", help="the batch size; 0 keeps the network's own")
    networks.add_arguments(group)
    group.add_argument("--engine", choices=["cpu", "gpu"], help="default: the GPU, or with none, plans for an H200")
    group.add_argument("--plot", type=Path, metavar="FILE", help="draw where the time goes: .png, .svg or .pdf")


def run(options: argparse.Namespace) -> int:
    if options.dims is None:
        check(not _is_layout(options.tag), f"DIMS is missing; expected some after the layout {options.tag}")
        _explain_network(options)
    else:
        is_for_network = options.mb != "0" or options.shape or options.engine or options.plot or not options.freeze
        check(not is_for_network, "DIMS is given, so this is a layout; expected only --dtype, or a network's --shape")
        _explain_layout(options)
    return 0


def _is_layout(name: str) -> bool:
    for ndims in range(1, len(LETTERS) + 1):
        with contextlib.suppress(dnn.InvalidArgumentError):
            return bool(dnn.MemoryDesc((1,) * ndims, "f32", layouts.resolve(name)).dims)
    return False


def _explain_network(options: argparse.Namespace) -> None:
    if options.plot:
        plot.check_can_draw(options.plot)
        check(options.engine != "cpu", "the CPU has no estimates to draw; expected primdesc bench, which measures")
    is_real = options.engine or dnn.Engine.count("gpu")
    engine = dnn.Engine(options.engine) if is_real else planning_engine(H200)
    device = engine.info["name"] if is_real else "NVIDIA H200"
    dtype = data_type(options.dtype or ("f32" if options.engine == "cpu" else "f16"))
    source = networks.source_of(options.tag, dtype.value, options.mb, options.shape)
    loaded = networks.load(source, engine, options.freeze)
    print(f"{loaded.title}, planned for {device}" + " as there is no usable GPU" * (not is_real))
    for desc in loaded.descs:
        print(f"\n{desc.explain()}")
    if loaded.stay:
        print(f"\nThese stay with PyTorch: {loaded.stay}.")
    if options.plot:
        rows = [row_of(partition) for desc in loaded.descs for partition in desc.partitions]
        result = NetworkResult(name=loaded.title, partitions=rows)
        plot.save(Report(system={"name": device}, rates=[], results=[], networks=[result]), options.plot)


def _explain_layout(options: argparse.Namespace) -> None:
    tag = layouts.resolve(options.tag)
    desc = dnn.MemoryDesc(integers(options.dims, "DIMS", "2x17x5x5"), data_type(options.dtype or "f32"), tag)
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
