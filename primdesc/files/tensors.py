"""What the file formats have in common: named tensors whose bytes are read, or made, only when they are wanted."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import IO, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from primdesc.base.dtypes import Array
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import joined
from primdesc.ir.tensor import Ints

PIECE_BYTES = 1 << 22

ElementType: TypeAlias = np.dtype[Any] | str  # a string is safetensors' name for a type that NumPy cannot hold
Model = TypeVar("Model", bound=BaseModel)


class Header(NamedTuple):
    """The facts that a file states of one tensor."""

    name: str
    shape: Ints
    dtype: ElementType
    nbytes: int
    fortran_order: bool = False

    @staticmethod
    def of(name: str, shape: Ints, dtype: np.dtype[Any], fortran_order: bool = False) -> "Header":
        """Return the header whose size follows from its shape and type."""
        return Header(name, shape, dtype, math.prod(shape) * dtype.itemsize, fortran_order)


class Outgoing(NamedTuple):
    """A tensor to be written. `pieces` are flat, contiguous arrays, made as they are taken."""

    header: Header
    pieces: Iterable[Array]
    comment: str = ""  # in ASCII, for NumPy's files


class Stored(NamedTuple):
    """A tensor in an open file. `open` gives a stream at its first byte; only one may be in use at a time."""

    header: Header
    open: Callable[[], AbstractContextManager[IO[bytes]]]

    @staticmethod
    def at(file: IO[bytes], offset: int, header: Header) -> "Stored":
        """Return the tensor whose bytes start at `offset` in an ordinary file."""

        def opened() -> AbstractContextManager[IO[bytes]]:
            file.seek(offset)
            return nullcontext(file)

        return Stored(header, opened)

    def raw(self, piece_bytes: int = PIECE_BYTES) -> Iterator[Array]:
        """Yield the tensor's bytes as they lie in the file."""
        with self.open() as stream:
            for start in range(0, self.header.nbytes, piece_bytes):
                yield self._read(stream, min(piece_bytes, self.header.nbytes - start))

    def values(self, piece_elements: int) -> Iterator[Array]:
        """Yield the tensor's elements in row-major order and this machine's byte order."""
        _, shape, dtype, nbytes, fortran_order = self.header
        assert isinstance(dtype, np.dtype)
        if not nbytes:
            return
        if fortran_order:
            (data,) = self.raw(nbytes)
            whole = data.view(dtype).reshape(shape, order="F")
            pieces = (whole.flat[start : start + piece_elements] for start in range(0, whole.size, piece_elements))
        else:
            pieces = (data.view(dtype) for data in self.raw(piece_elements * dtype.itemsize))
        for piece in pieces:
            yield piece if dtype.isnative else piece.byteswap(inplace=True).view(native(dtype))

    def copied(self, normalises: bool) -> Outgoing:
        """Return a copy: byte for byte, or if it `normalises`, in row-major order and this machine's byte order."""
        name, shape, dtype, _, _ = self.header
        if not normalises or isinstance(dtype, str):
            return Outgoing(self.header, self.raw())
        return Outgoing(Header.of(name, shape, native(dtype)), self.values(PIECE_BYTES // max(dtype.itemsize, 1)))

    def _read(self, stream: IO[bytes], nbytes: int) -> Array:
        data = np.empty(nbytes, np.uint8)
        for start in range(0, nbytes, PIECE_BYTES):  # in steps, or the bytes would be held twice
            part = data[start : start + PIECE_BYTES]
            read = stream.read(part.size)
            check(len(read) == part.size, f"the file is truncated within {self.header.name!r}")
            part[:] = np.frombuffer(read, np.uint8)
        return data


class Contents(NamedTuple):
    """An open file."""

    tensors: Sequence[Stored]
    metadata: Mapping[str, str] = {}
    compressed: bool = False
    comments: Mapping[str, str] = {}  # on the arrays of NumPy's files, by name


def parsed(model: type[Model], text: str | bytes, what: str) -> Model:
    """Read JSON that a file holds. The message of a failure calls it `what`."""
    try:
        return model.model_validate_json(text)
    except ValidationError as failure:
        first = failure.errors()[0]
        where = f" at {joined(first['loc'], '.')!r}" if first["loc"] else ""
        raise InvalidArgumentError(f"{what} is damaged{where}: {first['msg']}") from None


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return `dtype` in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def spelled(sizes: Sequence[int]) -> str:
    """Return a shape or dims as the command line takes them."""
    return joined(sizes, "x") or "scalar"
