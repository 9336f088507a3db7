"""The safetensors format: the size of a JSON header in 8 bytes, that header, then the tensors' bytes with no gaps.

The `safetensors` package is not used, because it writes only tensors that are all in memory, and gives NumPy no fp8.
"""

import json
import os
from collections.abc import Mapping, Sequence
from typing import IO, Annotated, Any

import ml_dtypes
import numpy as np
from pydantic import BaseModel, Field, StrictInt, StrictStr

from primdesc.base.errors import check
from primdesc.base.values import MAX_ARRAY_NDIMS, MAX_INT
from primdesc.files.tensors import Contents, Header, Outgoing, Stored, parsed, spelled

SIZE_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_METADATA = "__metadata__"

_TYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "C64": np.dtype(np.complex64),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}

_Size = Annotated[StrictInt, Field(ge=0, le=MAX_INT)]


class _Entry(BaseModel):
    dtype: Annotated[StrictStr, Field(pattern=r"^\w+$")]
    shape: Annotated[tuple[_Size, ...], Field(max_length=MAX_ARRAY_NDIMS)]
    data_offsets: tuple[_Size, _Size]


class _Table(BaseModel, extra="allow"):
    metadata: dict[str, StrictStr] | None = Field(None, alias="__metadata__")
    __pydantic_extra__: dict[str, _Entry]  # every other key names a tensor


def read(file: IO[bytes]) -> Contents:
    """Return the tensors in the order of their bytes, and the metadata."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    header_bytes = int.from_bytes(file.read(SIZE_BYTES), "little")
    check(header_bytes <= _MAX_HEADER_BYTES, f"the file is damaged: it claims a header of {header_bytes} bytes")
    start = SIZE_BYTES + header_bytes
    check(start <= size, f"the file is truncated: it has {size} bytes, and its header alone needs {start}")
    table = parsed(_Table, file.read(header_bytes), "the safetensors header")
    tensors, end = [], 0
    for name, entry in sorted(table.__pydantic_extra__.items(), key=lambda item: item[1].data_offsets):
        tensors.append(Stored.at(file, start + end, _header(name, entry, end)))
        end = entry.data_offsets[1]
    check(start + end <= size, f"the file is truncated: it has {size} of its {start + end} bytes")
    check(start + end == size, f"the file is damaged: {size - start - end} bytes follow the last tensor")
    return Contents(tensors, table.metadata or {})


def check_storable(header: Header) -> None:
    """Refuse a type or a name that the format lacks."""
    check(
        isinstance(header.dtype, str) or header.dtype in _NAMES,
        f"{header.name!r} holds {header.dtype}, which .safetensors cannot hold; write .npz instead",
    )
    check(header.name != _METADATA, f"a tensor is named {_METADATA}, which .safetensors reserves; write .npz instead")


def write(file: IO[bytes], tensors: Sequence[Outgoing], metadata: Mapping[str, str]) -> None:
    """Write row-major, little-endian tensors. The widest types go first, so that every tensor is aligned."""
    tensors = sorted(tensors, key=lambda tensor: -getattr(tensor.header.dtype, "itemsize", 1))
    table: dict[str, Any] = {_METADATA: dict(metadata)} if metadata else {}
    end = 0
    for (name, shape, dtype, nbytes, _), *_ in tensors:
        type_name = dtype if isinstance(dtype, str) else _NAMES[dtype]
        table[name] = {"dtype": type_name, "shape": shape, "data_offsets": (end, end + nbytes)}
        end += nbytes
    text = json.dumps(table, separators=(",", ":")).encode()
    text += b" " * (-len(text) % SIZE_BYTES)
    file.write(len(text).to_bytes(SIZE_BYTES, "little") + text)
    for tensor in tensors:
        for piece in tensor.pieces:
            file.write(piece.view(np.uint8).data)


def _header(name: str, entry: _Entry, expected_begin: int) -> Header:
    begin, end = entry.data_offsets
    check(
        expected_begin == begin <= end,
        f"the file is damaged: {name!r} lies at bytes {begin} to {end}; expected it to start at {expected_begin}",
    )
    if entry.dtype not in _TYPES:  # such as the 4-bit types, which can still be copied
        return Header(name, entry.shape, entry.dtype, end - begin)
    header = Header.of(name, entry.shape, _TYPES[entry.dtype])
    check(
        header.nbytes == end - begin,
        f"the file is damaged: {name!r} has {end - begin} bytes; "
        f"expected {header.nbytes} for {spelled(entry.shape)} {entry.dtype}",
    )
    return header
