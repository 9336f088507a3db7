"""The record of layouts. Later releases must keep reading each version of it.

A safetensors file has one in its metadata. In NumPy's files each array has its own, as a comment.
"""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, StrictInt

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.files import formats
from primdesc.files.tensors import Contents, parsed
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc

KEY = "primdesc"
VERSION = 1

_COMMENT_START = f"{KEY} "
_OWN = ""  # what a comment calls its array, which may be renamed


class Placement(NamedTuple):
    """The layout of a tensor in a file. Its spatial position `u` holds the original position `spatial_remap[u]`."""

    desc: MemoryDesc
    spatial_remap: Ints | None = None


class _Versioned(BaseModel):
    version: StrictInt


class _Version1(_Versioned, extra="forbid"):
    descriptors: dict[str, dict[str, Any]]  # each is a stored `MemoryDesc`
    spatial_remaps: dict[str, tuple[StrictInt, ...]] = {}


def read(contents: Contents) -> dict[str, Placement]:
    """Return the placement of each tensor that has been reordered."""
    return {
        name if owner is None else owner: placement
        for owner, text in _texts(contents).items()
        for name, placement in _parsed(text).items()
    }


def _texts(contents: Contents) -> dict[str | None, str]:
    """Return each record of a file, by the array that it belongs to, or by None for that of the whole file."""
    if KEY in contents.metadata:
        return {None: contents.metadata[KEY]}
    ours = {name: text for name, text in contents.comments.items() if text.startswith(_COMMENT_START)}
    return {name: text.removeprefix(_COMMENT_START) for name, text in ours.items()}


def _parsed(text: str) -> dict[str, Placement]:
    version = parsed(_Versioned, text, "the record of layouts").version
    check(version == VERSION, f"the record of layouts has version {version}; this release reads version {VERSION}")
    record = parsed(_Version1, text, "the record of layouts")
    return {
        name: Placement(_dense_desc(name, stored), record.spatial_remaps.get(name))
        for name, stored in record.descriptors.items()
    }


def check_replaceable(path: Path) -> None:
    """Refuse an output whose record is of a later release, which this one could not make again."""
    version = VERSION
    with contextlib.suppress(InvalidArgumentError), formats.opened(path) as contents:
        version = max([VERSION, *(parsed(_Versioned, text, "it").version for text in _texts(contents).values())])
    check(version <= VERSION, f"the output {path} has version {version} of the record of layouts, and is left as it is")


def comment(placement: Placement) -> str:
    """Return the record of one array of a NumPy file."""
    return _COMMENT_START + as_json({_OWN: placement})


def as_json(placements: Mapping[str, Placement]) -> str:
    """Return the record of these tensors."""
    record = {"version": VERSION, "descriptors": {name: desc.model_dump() for name, (desc, _) in placements.items()}}
    if remaps := {name: remap for name, (_, remap) in placements.items() if remap}:
        record["spatial_remaps"] = remaps
    return json.dumps(record, separators=(",", ":"))


def _dense_desc(name: str, stored: Mapping[str, Any]) -> MemoryDesc:
    try:
        desc = MemoryDesc.model_validate(stored)
        check(desc.tag and not desc.offset0, f"it is {desc}; expected a layout that a tag gives")
    except InvalidArgumentError as failure:
        raise InvalidArgumentError(f"the recorded descriptor of {name!r} cannot be used: {failure}") from None
    return desc
