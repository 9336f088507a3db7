"""Which tensors of a file are reordered, and from what to what. This reads headers alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from primdesc import layouts
from primdesc.base.dtypes import DataType, from_numpy
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.files.record import Placement
from primdesc.files.tensors import Header, native, spelled
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.tags import MAX_NDIMS, parse_tag

# A change of layout only moves bits, so a type that primdesc lacks travels as one of the same width.
_CARRIERS = {1: DataType.u8, 2: DataType.u16, 4: DataType.s32, 8: DataType.f64}
# A slab holds whole blocks, so a mistyped block size would fill the memory and then the disk.
_SMALL_ELEMENTS, _MAX_GROWTH = 2**24, 4096


@dataclass(frozen=True)
class Request:
    """The options of `primdesc reorder`."""

    to_tag: str
    from_tag: str | None = None
    dtype: DataType | None = None
    patterns: Sequence[str] = ()
    dims: Sequence[tuple[str, Ints]] = ()  # for the names that each pattern matches; the first match counts
    spatial_remap: Ints | None = None
    allows_loss: bool = False


class Change(NamedTuple):
    """The reorder of one tensor."""

    source: Placement
    target: Placement
    result: Header
    converts: bool  # whether its type changes
    may_lose: bool  # whether only the data can show that nothing is lost
    guesses_dims: bool  # whether nothing said how much of its blocks is padding


def select(headers: Sequence[Header], recorded: Mapping[str, Placement], request: Request) -> dict[str, Change]:
    """Return the change to each tensor that `request` selects. Selecting none is an error."""
    check(headers, "the file holds no tensors")
    check(request.from_tag or recorded, "the file records no layouts; say which one it has with --from")
    for pattern in (*request.patterns, *(pattern for pattern, _ in request.dims)):
        check(
            any(fnmatchcase(header.name, pattern) for header in headers),
            f"{pattern!r} matches no tensor; the first of {len(headers)} is named {headers[0].name!r}",
        )
    changes, misfits = {}, []
    for header in headers:
        if request.patterns and not any(fnmatchcase(header.name, pattern) for pattern in request.patterns):
            continue
        placement = recorded.get(header.name)
        if misfit := _misfit(header, placement, request):
            check(not request.patterns, f"{header.name!r} is matched, but {misfit}; narrow --match")
            misfits.append((placement is None, f"{header.name!r}: {misfit}"))
            continue
        try:
            changes[header.name] = _change(header, placement, request)
        except InvalidArgumentError as failure:
            raise InvalidArgumentError(f"{header.name!r}: {failure}") from None
    if not changes:
        raise InvalidArgumentError(f"no tensor has the rank of these layouts; {min(misfits)[1]}")
    return changes


def _misfit(header: Header, recorded: Placement | None, request: Request) -> str | None:
    """Say why the tags do not apply to this tensor, if they do not."""
    if recorded:
        ndims = recorded.desc.ndims
    elif request.from_tag is None:
        return "its layout is not recorded, and --from is not given"
    else:
        ndims = len(header.shape) - len(parse_tag(request.from_tag, MAX_NDIMS).blocks)
        tag = parse_tag(request.from_tag, max(ndims, 1))
        if len(tag.order) != ndims:
            rank = len(tag.order) + len(tag.blocks)
            return f"its shape is {spelled(header.shape)}, and an array in {request.from_tag} has {rank} axes"
    rank = len(parse_tag(request.to_tag, ndims).order)
    return None if rank == ndims else f"it has {ndims} dims, and {request.to_tag} has {rank}"


def _change(header: Header, recorded: Placement | None, request: Request) -> Change:
    check(isinstance(header.dtype, np.dtype), f"it holds {header.dtype}, which can be copied but not reordered")
    stored = native(np.dtype(header.dtype))
    converts = request.dtype is not None and request.dtype != from_numpy(stored)
    check(
        not converts or from_numpy(stored) or stored.kind in "biuf",
        f"it holds {stored}, which --dtype cannot convert; expected real numbers",
    )
    check(stored.itemsize in _CARRIERS, f"it holds {stored}; expected elements of 1, 2, 4 or 8 bytes")
    carrier = from_numpy(stored) or _CARRIERS[stored.itemsize]
    dims = next((dims for pattern, dims in request.dims if fnmatchcase(header.name, pattern)), None)
    desc = _source_desc(header.shape, carrier, recorded, request.from_tag, dims)
    source = Placement(desc, _checked_remap(recorded and recorded.spatial_remap, desc, "its recorded remap"))
    target = Placement(
        MemoryDesc(desc.dims, request.dtype or desc.dtype, request.to_tag),
        _checked_remap(request.spatial_remap, desc, "--spatial-remap"),
    )
    size, padded = math.prod(desc.dims), math.prod(target.desc.padded_dims)
    check(
        padded <= max(_SMALL_ELEMENTS, _MAX_GROWTH * size),
        f"{request.to_tag} would pad its {size} elements to {padded}; expected at most {_MAX_GROWTH} times as many",
    )
    shape = layouts.physical_shape(target.desc)
    result = Header.of(header.name, shape, request.dtype.numpy if request.dtype else stored)
    guesses_dims = not recorded and dims is None and len(header.shape) > desc.ndims
    return Change(source, target, result, converts, converts or desc.padded_dims != desc.dims, guesses_dims)


def _source_desc(
    shape: Ints, dtype: DataType, recorded: Placement | None, tag: str | None, dims: Ints | None
) -> MemoryDesc:
    """Return the descriptor of the array as it is stored. The options may repeat its record, and never overrule it."""
    if recorded:
        desc, origin = recorded.desc.like(dtype=dtype), "the record"
        check(
            (tag is None or str(parse_tag(tag, desc.ndims)) == desc.tag) and dims in (None, desc.dims),
            f"it is recorded as {spelled(desc.dims)} in {desc.tag}, and the options disagree; "
            "leave out --from and --dims, or choose other tensors with --match",
        )
    else:
        assert tag is not None
        desc, origin = layouts.from_physical_shape(shape, dtype, tag), "--dims"
        if dims is not None:
            check(len(dims) == desc.ndims, f"--dims is {spelled(dims)}; expected {desc.ndims} sizes for {tag}")
            desc = desc.like(dims)
    expected = layouts.physical_shape(desc)
    check(
        shape == expected,
        f"its shape is {spelled(shape)}; expected {spelled(expected)}, "
        f"from {origin}: {spelled(desc.dims)} in {tag or desc.tag}",
    )
    return desc


def _checked_remap(remap: Ints | None, desc: MemoryDesc, name: str) -> Ints | None:
    """Return the remap, which must be a permutation, so that it can be undone."""
    positions = math.prod(desc.dims[2:]) if desc.ndims > 2 else 0
    check(
        remap is None or (len(remap) == positions and sorted(remap) == list(range(positions))),
        f"{name} does not fit dims {spelled(desc.dims)}; expected each of the {positions} spatial positions once",
    )
    return remap
