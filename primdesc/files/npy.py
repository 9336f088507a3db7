"""NumPy's .npy, and .npz, a zip archive of those. NumPy parses and writes the headers; nothing is unpickled."""

import contextlib
import functools
import io
import os
import re
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import as_ints, show
from primdesc.files.tensors import Contents, Header, Outgoing, Stored

MAGIC = b"\x93NUMPY"
ZIP_MAGIC = b"PK"

MAX_HEADER_BYTES = 10_000  # NumPy's own limit
MAX_EXPANSION = 1032  # deflate's own limit
MAX_NAME_BYTES = 2**16 - 1 - len(".npy")  # zip's own limit
MAX_COMMENT_BYTES = {".npy": MAX_HEADER_BYTES - 1000, ".npz": 2**16 - 1}

_PREFIX_BYTES = len(MAGIC) + 4  # in version 1.0: then come the version and the header's length
_HEADER_COMMENT = re.compile(rb"\} # ([ -~]*)\n\Z")
_ENTRY_SIGNATURE = b"PK\x01\x02"
# What zipfile raises on damage. The last two: a feature that it lacks, and a password.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError, RuntimeError)
# What NumPy raises on a damaged header, which is a Python literal. The last two: one that is nested too deep.
_HEADER_ERRORS = (ValueError, TypeError, LookupError, SyntaxError, tokenize.TokenError, RecursionError, MemoryError)


def read_npy(file: IO[bytes], name: str) -> Contents:
    """Return the one array of a .npy file, which is given `name`."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    header, start = _read_header(file, name, size), file.tell()
    file.seek(0)
    comment = _HEADER_COMMENT.search(file.read(start))
    return Contents([Stored.at(file, start, header)], comments={name: comment[1].decode()} if comment else {})


def read_npz(file: IO[bytes]) -> Contents:
    """Return the arrays of a .npz file."""
    with _zip_errors():
        archive = zipfile.ZipFile(file)
    # zipfile trusts an entry's lengths, so a damaged one can swallow the entries after it, and their arrays be lost.
    swallowed = any(_ENTRY_SIGNATURE in entry.comment + entry.extra for entry in archive.infolist())
    check(not swallowed, "the archive is damaged: an entry of its directory runs into the next")
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
    check(
        not any(entry.filename.endswith("data.pkl") for entry in entries),
        "the file is a pickled PyTorch checkpoint, which is never loaded; save it as .safetensors",
    )
    _check_entries(entries, file.seek(0, os.SEEK_END))
    tensors: dict[str, Stored] = {}
    for entry in entries:
        name = entry.filename.removesuffix(".npy")
        check(name not in tensors, f"the archive holds {name!r} twice")
        with _zip_errors(), archive.open(entry) as stream:
            header, start = _read_header(stream, name, entry.file_size), stream.tell()
        tensors[name] = Stored(header, functools.partial(_open_entry, archive, entry, start))
    comments = {name: entry.comment.decode(errors="replace") for name, entry in zip(tensors, entries, strict=True)}
    return Contents([*tensors.values()], compressed=any(entry.compress_type for entry in entries), comments=comments)


def check_storable(header: Header) -> None:
    """Refuse a type or a name that would be saved without complaint and then loaded as something else."""
    check(
        "\0" not in header.name and len(header.name.encode(errors="replace")) <= MAX_NAME_BYTES,
        f"a tensor is named {show(header.name)}, which a zip archive cannot hold; write .safetensors instead",
    )
    check(
        isinstance(header.dtype, np.dtype) and header.dtype.type.__module__ == "numpy",
        f"{header.name!r} would be {header.dtype}, which NumPy's files cannot hold; write .safetensors instead",
    )


def write_npy(file: IO[bytes], tensor: Outgoing) -> None:
    """Write one array. Its header is a Python literal, so NumPy reads past a comment at its end."""
    _, shape, dtype, _, fortran_order = tensor.header
    fields = {"descr": npy_format.dtype_to_descr(np.dtype(dtype)), "fortran_order": fortran_order, "shape": shape}
    if tensor.comment:
        text = f"{fields} # {tensor.comment}"
        text += " " * (-(_PREFIX_BYTES + len(text) + 1) % npy_format.ARRAY_ALIGN) + "\n"
        file.write(npy_format.magic(1, 0) + len(text).to_bytes(2, "little") + text.encode("latin-1"))
    else:
        npy_format.write_array_header_1_0(file, fields)
    for piece in tensor.pieces:
        file.write(piece.view(np.uint8).data)


def write_npz(file: IO[bytes], tensors: Sequence[Outgoing], compressed: bool) -> None:
    """Write the arrays in the order given. Comments go in the archive's directory, where no reader of arrays looks."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED if compressed else zipfile.ZIP_STORED) as archive:
        for tensor in tensors:
            with archive.open(f"{tensor.header.name}.npy", "w", force_zip64=True) as entry:
                write_npy(entry, tensor._replace(comment=""))
            archive.infolist()[-1].comment = tensor.comment.encode()


def _check_entries(entries: Sequence[zipfile.ZipInfo], size: int) -> None:
    """Refuse a directory that claims more data than an archive of `size` bytes can hold."""
    claimed = sum(entry.compress_size for entry in entries)
    check(claimed <= size, f"the archive is truncated or damaged: it has {size} bytes, and its entries claim {claimed}")
    for entry in entries:
        check(
            entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED),
            f"{entry.filename!r} is compressed by method {entry.compress_type}; expected deflate, as NumPy writes",
        )
        check(0 <= entry.header_offset < size, f"the archive is damaged: {entry.filename!r} lies outside it")
        check(
            entry.file_size <= entry.compress_size * MAX_EXPANSION,
            f"{entry.filename!r} claims {entry.file_size} bytes from {entry.compress_size} in the archive; "
            f"expected at most {MAX_EXPANSION} times as many",
        )


def _read_header(stream: IO[bytes], name: str, size: int) -> Header:
    """Parse the header of a .npy of `size` bytes, and leave `stream` at the data."""
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy remarks on files that Python 2 wrote
            major, _ = npy_format.read_magic(stream)
            read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
            prefix = stream.read(2 if major == 1 else 4)
            length = int.from_bytes(prefix, "little")
            check(length <= MAX_HEADER_BYTES, f"it claims {length} bytes; expected at most {MAX_HEADER_BYTES}")
            shape, fortran_order, dtype = read(io.BytesIO(prefix + stream.read(length)))
    except _HEADER_ERRORS as failure:
        reason = str(failure).partition("\n")[0][:100] or type(failure).__name__
        raise InvalidArgumentError(f"the .npy header of {name!r} is truncated or unreadable ({reason})") from None
    # Version 3 is version 2 with the names of fields in UTF-8, for which NumPy has no public reader.
    check(major in (1, 2) or (major == 3 and not dtype.names), f"{name!r} has .npy version {major}; expected 1 or 2")
    check(not dtype.hasobject, f"{name!r} holds pickled Python objects, which are never loaded; save arrays of numbers")
    check(not dtype.shape, f"{name!r} has elements that are arrays, {dtype}; expected their axes in its shape")
    check(min(shape, default=0) >= 0, f"{name!r} has shape {show(shape)}; expected no negative size")
    shape = as_ints(shape, f"the shape of {name!r}")
    header, found = Header.of(name, shape, dtype, fortran_order), size - stream.tell()
    check(found >= header.nbytes, f"the file is truncated: {name!r} has {found} of its {header.nbytes} bytes")
    check(
        found == header.nbytes,
        f"{found - header.nbytes} bytes follow the data of {name!r}; expected one array: for several, use .npz",
    )
    return header


@contextlib.contextmanager
def _open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, start: int) -> Iterator[IO[bytes]]:
    with _zip_errors(), archive.open(entry) as stream:
        stream.read(start)  # a seek would turn off the checksum
        yield stream


@contextlib.contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except InvalidArgumentError:
        raise
    except _ZIP_ERRORS as failure:
        raise InvalidArgumentError(f"the archive is truncated or damaged ({failure})") from None
