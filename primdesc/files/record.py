"""The record of layouts in a safetensors file's metadata. Later releases must keep reading each version of it."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, StrictInt, ValidationError

from primdesc.errors import InvalidArgumentError, check
from primdesc.files import formats
from primdesc.memory.desc import MemoryDesc
from primdesc.problems import Ints

KEY = "primdesc"
VERSION = 1


class Placement(NamedTuple):
    """How a tensor lies in a file. Its spatial position `u` holds the original position `spatial_remap[u]`."""

    desc: MemoryDesc
    spatial_remap: Ints | None = None


class _Versioned(BaseModel):
    version: StrictInt


class _Version1(_Versioned, extra="forbid"):
    descriptors: dict[str, dict[str, Any]]  # each is a stored `MemoryDesc`
    spatial_remaps: dict[str, tuple[StrictInt, ...]] = {}


def read(metadata: Mapping[str, str]) -> dict[str, Placement]:
    """The placement of each tensor that has been reordered."""
    if KEY not in metadata:
        return {}
    try:
        version = _Versioned.model_validate_json(metadata[KEY]).version
        check(version == VERSION, f"the record of layouts has version {version}; this release reads version {VERSION}")
        record = _Version1.model_validate_json(metadata[KEY])
    except ValidationError as failure:
        first = failure.errors()[0]
        where = ".".join(map(str, (KEY, *first["loc"])))
        raise InvalidArgumentError(f"the record of layouts is damaged at {where!r}: {first['msg']}") from None
    return {
        name: Placement(_dense_desc(name, stored), record.spatial_remaps.get(name))
        for name, stored in record.descriptors.items()
    }


def check_replaceable(path: Path) -> None:
    """Refuse an output whose record is of a later release, which this one could not make again."""
    version = VERSION
    with contextlib.suppress(InvalidArgumentError, ValidationError), formats.opened(path) as contents:
        version = _Versioned.model_validate_json(contents.metadata.get(KEY, "")).version
    check(version <= VERSION, f"the output {path} has version {version} of the record of layouts, and is left as it is")


def written(metadata: Mapping[str, str], placements: Mapping[str, Placement]) -> dict[str, str]:
    """`metadata`, with its record replaced."""
    record = {"version": VERSION, "descriptors": {name: desc.model_dump() for name, (desc, _) in placements.items()}}
    if remaps := {name: remap for name, (_, remap) in placements.items() if remap}:
        record["spatial_remaps"] = remaps
    return {**metadata, KEY: json.dumps(record, separators=(",", ":"))}


def _dense_desc(name: str, stored: Mapping[str, Any]) -> MemoryDesc:
    try:
        desc = MemoryDesc.model_validate(stored)
        check(desc.tag and not desc.offset0, f"it is {desc}; expected a layout that a tag gives")
    except InvalidArgumentError as failure:
        raise InvalidArgumentError(f"the recorded descriptor of {name!r} cannot be used: {failure}") from None
    return desc
