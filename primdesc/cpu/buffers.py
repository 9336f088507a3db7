"""Host memory: allocation, and NumPy views of raw addresses."""

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.base.errors import OutOfMemoryError
from primdesc.base.integers import round_up
from primdesc.ir.backend import Buffer

ALIGNMENT_BYTES = 64


def allocate(nbytes: int) -> Buffer:
    """Return zeroed memory that starts on a cache line."""
    try:
        block = np.zeros(nbytes + ALIGNMENT_BYTES, np.uint8)
    except (MemoryError, ValueError, OverflowError) as error:  # the last two: more than an address space holds
        raise OutOfMemoryError(f"cannot allocate {nbytes} bytes of host memory") from error
    address = block.ctypes.data
    return Buffer(round_up(address, ALIGNMENT_BYTES), nbytes, block)


class _Exporter:
    """A buffer as NumPy sees it. NumPy keeps this object, and so the owner, as the base of its array."""

    def __init__(self, buffer: Buffer) -> None:
        self.owner = buffer.owner
        read_only = isinstance(buffer.owner, np.ndarray) and not buffer.owner.flags.writeable
        address = buffer.address or ALIGNMENT_BYTES  # an empty buffer may be null, which NumPy does not take
        self.__array_interface__ = {
            "version": 3,
            "shape": (buffer.nbytes,),
            "typestr": "|u1",
            "data": (address, read_only),
        }


def as_bytes(buffer: Buffer) -> Array:
    """Return the buffer as a flat array of bytes that keeps its owner alive."""
    return np.asarray(_Exporter(buffer))


def as_elements(buffer: Buffer, dtype: np.dtype[np.generic]) -> Array:
    """Return the whole elements of the buffer, as a flat array that keeps its owner alive."""
    return as_bytes(buffer)[: buffer.nbytes - buffer.nbytes % dtype.itemsize].view(dtype)
