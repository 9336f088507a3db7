"""Change the layout or type of the tensors in a .npy, .npz or .safetensors file."""

import argparse
import collections
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from primdesc import layouts
from primdesc.base.dtypes import Array, from_numpy
from primdesc.base.errors import InvalidArgumentError
from primdesc.base.tables import table
from primdesc.cli.options import LAYOUT_HELP, data_type, integers
from primdesc.files import formats, record
from primdesc.files.selection import Request, select
from primdesc.files.slabs import reordered
from primdesc.files.tensors import Contents, Header, Outgoing, native, spelled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the two files, the layouts, and the choice of tensors."""
    add = parser.add_argument
    add("input", type=Path, metavar="IN", help="a .npy, .npz or .safetensors file")
    add("output", type=Path, metavar="OUT", help="the file to write, in the format of its suffix; it may be IN")
    add("--from", dest="from_tag", metavar="TAG", help="the layout of IN, where it does not record one")
    add("--to", dest="to_tag", required=True, metavar="TAG", help=LAYOUT_HELP)
    add("--dtype", metavar="T", help="convert the reordered tensors to f32, f16, bf16, s8, ...")
    add(
        "--match",
        action="append",
        default=[],
        metavar="GLOB",
        help="reorder only tensors with such a name; may be repeated (default: all that have the rank of the tags)",
    )
    add(
        "--dims",
        action="append",
        default=[],
        metavar="[GLOB=]DIMS",
        help="the dims without padding, such as 64x3x7x7, of blocked tensors that have no record; may be repeated",
    )
    add("--spatial-remap", metavar="LIST", help="for each spatial position of the result, the one it takes: 3,2,1,0")
    add(
        "--allow-loss",
        action="store_true",
        help="write even if values overflow, saturate, lose their fractions, underflow, or are dropped as padding",
    )
    add("--dry-run", action="store_true", help="check, list what would become of each tensor, and write nothing")


def run(options: argparse.Namespace) -> int:
    """Check everything that the headers can show, and only then write."""
    request = _request(options)
    formats.check_output(options.output)
    record.check_replaceable(options.output)
    try:
        with formats.opened(options.input) as contents:
            _reorder(contents, request, options.input, options.output, options.dry_run)
    except InvalidArgumentError as failure:
        raise InvalidArgumentError(f"{options.input}: {failure}") from None
    return 0


def _request(options: argparse.Namespace) -> Request:
    dims = [text.rpartition("=") for text in options.dims]
    remap = options.spatial_remap
    return Request(
        to_tag=layouts.resolve(options.to_tag),
        from_tag=None if options.from_tag is None else layouts.resolve(options.from_tag),
        dtype=None if options.dtype is None else data_type(options.dtype),
        patterns=options.match,
        dims=[(pattern or "*", integers(sizes, "--dims", "64x3x7x7")) for pattern, _, sizes in dims],
        spatial_remap=None if remap is None else integers(remap, "--spatial-remap", "3,2,1,0"),
        allows_loss=options.allow_loss,
    )


def _reorder(contents: Contents, request: Request, source: Path, output: Path, dry_run: bool) -> None:
    recorded = record.read(contents)
    headers = [tensor.header for tensor in contents.tensors]
    changes = select(headers, recorded, request)
    placements = {**recorded, **{name: change.target for name, change in changes.items()}}
    present = {header.name: placements[header.name] for header in headers if header.name in placements}
    comments = {name: record.comment(each) for name, each in present.items()} if _takes_comments(source, output) else {}
    results = []
    for tensor in contents.tensors:
        if change := changes.get(tensor.header.name):
            result = Outgoing(change.result, reordered(tensor, change, request.allows_loss))
        else:
            result = tensor.copied(normalises=formats.holds_metadata(output))
        results.append(result._replace(comment=comments.get(tensor.header.name, "")))
    formats.check_storable(output, results)
    nbytes = sum(result.header.nbytes for result in results)

    if dry_run:
        for header, pieces, _ in results:
            if header.name in changes and changes[header.name].may_lose and not request.allows_loss:
                collections.deque(pieces, maxlen=0)  # making the pieces checks them
        outcomes = {name: f"-> {_described(change.result)}" for name, change in changes.items()}
        rows = [(header.name, _described(header), outcomes.get(header.name, "unchanged")) for header in headers]
        print(table(rows, "<<<"))
    else:
        with tqdm(total=nbytes, unit="B", unit_scale=True, leave=False, disable=None) as bar:  # only on a terminal
            counted = [result._replace(pieces=_counting(result.pieces, bar)) for result in results]
            metadata = {**contents.metadata, record.KEY: record.as_json(present)}
            formats.save(output, counted, metadata, contents.compressed)

    print(
        f"{'Would write' if dry_run else 'Wrote'} {output}: {len(changes)} reordered to {request.to_tag}, "
        f"{len(results) - len(changes)} unchanged, {tqdm.format_sizeof(nbytes, 'B')}"
    )
    if any(change.guesses_dims for change in changes.values()):
        print(f"Any padding in the blocks of {request.from_tag} was taken as data; --dims gives the true sizes.")
    if contents.metadata and not formats.holds_metadata(output):
        print(f"A {output.suffix} file has no room for the metadata of the input.")


def _takes_comments(source: Path, output: Path) -> bool:
    """Tell whether to write records as comments. Some readers refuse one in a .npy, so that gets one only in place."""
    if output.suffix.lower() == ".npy":
        return os.path.exists(output) and os.path.samefile(source, output)
    return not formats.holds_metadata(output)


def _counting(pieces: Iterable[Array], bar: tqdm) -> Iterator[Array]:
    for piece in pieces:
        yield piece
        bar.update(piece.nbytes)


def _described(header: Header) -> str:
    dtype = header.dtype
    return f"{spelled(header.shape)} {from_numpy(native(dtype)) or dtype if isinstance(dtype, np.dtype) else dtype}"
