"""Opening and saving a file of any of the three formats. An input is known by its content, an output by its suffix."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from primdesc.base.disk import replacing
from primdesc.base.errors import Error, InvalidArgumentError, check
from primdesc.files import npy, safetensors
from primdesc.files.tensors import Contents, Outgoing

SUFFIXES = (".npy", ".npz", ".safetensors")
_PICKLE = b"\x80"
_GIT_LFS = b"version https://git-lfs"


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Contents]:
    """Yield the file's tensors, with every header checked and no data read yet."""
    with contextlib.ExitStack() as stack:
        try:
            contents = _read(stack.enter_context(path.open("rb")), path.stem)
        except OSError as failure:
            raise InvalidArgumentError(failure.strerror or str(failure)) from None
        yield contents


def holds_metadata(path: Path) -> bool:
    """Tell whether the output `path` has room for metadata. Such a file is also always row-major and little-endian."""
    return path.suffix.lower() == ".safetensors"


def check_output(path: Path) -> None:
    """Refuse a path that cannot become an output."""
    check(path.suffix.lower() in SUFFIXES, f"the output is {path}; expected it to end in {', '.join(SUFFIXES)}")
    check(os.path.isdir(path.parent), f"the output is {path}, and there is no folder {path.parent}")
    check(os.path.isfile(path) or not os.path.exists(path), f"the output is {path}, which is not an ordinary file")


def check_storable(path: Path, tensors: Sequence[Outgoing]) -> None:
    """Refuse tensors that the format of `path` cannot hold."""
    check(
        path.suffix.lower() != ".npy" or len(tensors) == 1,
        f"there are {len(tensors)} tensors, and a .npy holds one; write .npz or .safetensors instead",
    )
    for header, _, comment in tensors:
        (safetensors if holds_metadata(path) else npy).check_storable(header)
        check(
            len(comment) <= npy.MAX_COMMENT_BYTES.get(path.suffix.lower(), 0),
            f"the record of {header.name!r} has {len(comment)} bytes, which a {path.suffix} cannot hold; "
            "write .safetensors instead",
        )


def save(path: Path, tensors: Sequence[Outgoing], metadata: Mapping[str, str], compressed: bool) -> None:
    """Write the file whole or not at all. `metadata` is for .safetensors, and `compressed` for .npz."""
    try:
        with replacing(path) as file:
            if holds_metadata(path):
                safetensors.write(file, tensors, metadata)
            elif path.suffix.lower() == ".npz":
                npy.write_npz(file, tensors, compressed)
            else:
                npy.write_npy(file, *tensors)
    except OSError as failure:
        raise Error(f"cannot write {path}: {failure.strerror or failure}") from None


def _read(file: IO[bytes], stem: str) -> Contents:
    start = file.read(len(_GIT_LFS))
    if start.startswith(npy.MAGIC):
        return npy.read_npy(file, stem)
    if start[safetensors.SIZE_BYTES :].startswith(b"{"):  # before the others, which its first bytes may resemble
        return safetensors.read(file)
    if start.startswith(npy.ZIP_MAGIC):
        return npy.read_npz(file)
    check(start, "the file is empty")
    check(len(start) > safetensors.SIZE_BYTES, f"the file is truncated: it has only {len(start)} bytes")
    check(not start.startswith(_PICKLE), "the file is pickled, and is never loaded; save it as .safetensors or .npz")
    check(start != _GIT_LFS, "the file is a Git LFS pointer; fetch its data with `git lfs pull`")
    raise InvalidArgumentError(f"the file starts with {start!r}; expected one of {', '.join(SUFFIXES)}")
