"""Converting a tensor to another type, and refusing to where that loses more than the rounding of floats."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from primdesc.base.dtypes import Array, DataType, from_numpy
from primdesc.base.errors import InvalidArgumentError
from primdesc.engine.engine import Engine, Stream
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.memory import Memory

CHUNK_ELEMENTS = 1 << 18

# Rounding to e5m2, the coarsest type, moves a value by at most 1/9 of itself. So only underflow gets past this.
_MAX_RELATIVE_ERROR = 1 / 8
# A few large values can hide the loss of all the rest. Trained weights have dead channels, though: f16 turns 43% of one
# tensor of timm's ResNet-50 to 0.
_MAX_SHARE_ZEROED = 0.9


def refusal(name: str, loss: str) -> InvalidArgumentError:
    """Return the error for a tensor that would lose data."""
    return InvalidArgumentError(f"{name!r} would lose data: {loss}. Nothing was written; --allow-loss accepts the loss")


def converted(name: str, pieces: Iterable[Array], dtype: DataType, allows_loss: bool) -> Iterator[Array]:
    """Convert the flat pieces of the tensor `name`. Underflow is judged on all of it, after the last piece."""
    stream, underflow = Stream(Engine("cpu")), _Underflow()
    for piece in pieces:
        for start in range(0, piece.size, CHUNK_ELEMENTS):
            values = piece[start : start + CHUNK_ELEMENTS]
            with np.errstate(all="ignore"):
                result = _convert(stream, values, dtype)
                if not allows_loss:
                    _check_each_value(name, values, result, dtype)
                    underflow.add(values, result)
            yield result
    if loss := underflow.loss():
        raise refusal(name, f"its values are too small for {dtype}, which {loss}")


def _convert(stream: Stream, values: Array, dtype: DataType) -> Array:
    if _is_integer(values) and dtype.is_integer:  # never through f64, which lacks some integers of 64 bits
        ours, theirs = np.iinfo(values.dtype), np.iinfo(dtype.numpy)
        return np.clip(values, max(ours.min, theirs.min), min(ours.max, theirs.max)).astype(dtype.numpy)
    if not from_numpy(values.dtype):
        values = values.astype(np.float64)
    src = Memory(MemoryDesc(values.shape, values.dtype), stream.engine, values)
    dst = Memory(src.desc.like(dtype=dtype), stream.engine)
    dst.write(src, stream)
    result: Array = dst.buffer
    return result


def _check_each_value(name: str, values: Array, result: Array, dtype: DataType) -> None:
    """Refuse a value that changed. Only between two float types may a finite one be rounded."""
    if _is_integer(values) and _is_integer(result):
        kept = values == result
    elif _is_integer(values):
        kept = _equal(values, result.astype(np.float64))
    elif _is_integer(result):
        kept = _equal(result, values.astype(np.float64))
    else:
        before, after = values.astype(np.float64), result.astype(np.float64)
        kept = (np.isfinite(before) & np.isfinite(after)) | (before == after) | (np.isnan(before) & np.isnan(after))
    if not kept.all():
        first = kept.argmin()
        raise refusal(name, f"its value {values[first]!s} becomes {_shown(result[first])} in {dtype}")


def _equal(integers: Array, floats: Array) -> Array:
    """Compare exactly. NumPy's own comparison would first round the integers to f64."""
    is_in_range = floats < float(np.iinfo(integers.dtype).max + 1)
    equal: Array = is_in_range & (floats == integers) & (floats.astype(integers.dtype) == integers)
    return equal


def _is_integer(values: Array) -> bool:
    return values.dtype.kind in "iu"


def _shown(value: Any) -> str:
    """Spell a number in full, as its shortest form in its own type can look like the value that it replaces."""
    return str(value if value.dtype.kind in "iu" else float(value))


class _Underflow:
    """The totals over a tensor's finite values that tell whether a conversion wipes it out."""

    def __init__(self) -> None:
        self._magnitude = self._error = 0.0
        self._nonzero = self._zeroed = 0

    def add(self, values: Array, result: Array) -> None:
        before, after = values.astype(np.float64), result.astype(np.float64)
        finite = np.isfinite(before)
        self._magnitude += np.abs(before).sum(where=finite)
        self._error += np.abs(after - before).sum(where=finite)
        self._nonzero += int(np.count_nonzero(finite & (before != 0)))
        self._zeroed += int(np.count_nonzero((after == 0) & (before != 0)))

    def loss(self) -> str | None:
        if self._zeroed > _MAX_SHARE_ZEROED * self._nonzero:
            return f"turns {self._zeroed} of the {self._nonzero} that are not 0 to 0"
        if self._error > _MAX_RELATIVE_ERROR * self._magnitude:
            return f"changes them by {self._error / self._magnitude:.0%} of their mean magnitude"
        return None
