"""NumPy's basic indexing, as a range of each axis."""

from typing import Any

from primdesc.base.errors import check
from primdesc.base.values import as_int, show
from primdesc.ir.tensor import Ints


def resolved_index(index: tuple[Any, ...], dims: Ints) -> tuple[list[range], list[int]]:
    """Return the range that a basic index takes of each axis, and the shape of the result."""
    ellipses = [position for position, entry in enumerate(index) if entry is ...]
    omitted = len(dims) - sum(entry is not None and entry is not ... for entry in index)
    check(omitted >= 0 and len(ellipses) <= 1, f"the index is {show(index)}; expected one for the axes of {dims}")
    at = ellipses[0] if ellipses else len(index)
    ranges: list[range] = []
    shape = []
    for entry in (*index[:at], *[slice(None)] * omitted, *index[at + 1 :]):
        if entry is None:
            shape.append(1)
            continue
        dim, name = dims[len(ranges)], f"the index of axis {len(ranges)}"
        if isinstance(entry, slice):
            bounds = [None if x is None else as_int(x, name) for x in (entry.start, entry.stop, entry.step)]
            check(bounds[2] != 0, f"{name} is {entry}; expected a step other than 0")
            ranges.append(range(dim)[slice(*bounds)])
            shape.append(len(ranges[-1]))
        else:
            position = as_int(entry, name, -dim, dim - 1) % dim
            ranges.append(range(position, position + 1))
    return ranges, shape
