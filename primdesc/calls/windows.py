"""PyTorch's ways to give a sliding window, spelled out for each axis. `torch.compile` traces these on symbols."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from primdesc.base.errors import InvalidArgumentError
from primdesc.base.values import is_sequence, show

Sizes: TypeAlias = Sequence[int]


def per_axis(value: Any, rank: int, name: str) -> tuple[Any, ...]:
    """Return one entry for each spatial axis. As in PyTorch, a single one serves for all."""
    entries = tuple(value) if isinstance(value, tuple | list) or is_sequence(value) else (value,)
    if len(entries) not in (1, rank):
        raise InvalidArgumentError(f"{name} is {show(value)}; expected one entry, or one for each of {rank} axes")
    return tuple([int(entry) if isinstance(entry, np.integer) else entry for entry in entries]) * (rank // len(entries))


def are_integers(*values: Any) -> bool:
    """Return whether each value is an integer of Python's or NumPy's, or a tracer's symbol for one."""
    # `torch.compile` cannot ask a symbol for an attribute, and calls it an int.
    return all(isinstance(value, int) or hasattr(value, "__index__") for value in values)


def integers(value: Any, rank: int, name: str, positive: bool = False) -> tuple[int, ...]:
    """Return one integer for each spatial axis."""
    entries = per_axis(value, rank, name)
    if not are_integers(*entries) or (positive and min(entries) < 1):
        raise InvalidArgumentError(f"{name} is {show(entries)}; expected {'positive ' * positive}integers")
    return entries


def padding_ends(
    padding: Any, sizes: Sizes, kernel: Sizes, stride: Sizes, dilation: Sizes, transposed: bool = False
) -> tuple[Sizes, Sizes]:
    """Return the padding at the beginning of each axis, and that at its end."""
    if not isinstance(padding, str):
        pairs = [per_axis(entry, 2, "an entry of padding") for entry in per_axis(padding, len(sizes), "padding")]
        if all(are_integers(*pair) for pair in pairs):
            return tuple([pair[0] for pair in pairs]), tuple([pair[1] for pair in pairs])
    elif padding == "valid":
        return (0,) * len(sizes), (0,) * len(sizes)
    elif padding == "same":
        totals = []
        for size, k, s, d in zip(sizes, kernel, stride, dilation, strict=True):
            last = s if transposed or s <= 1 else int(size - 1) % s + 1  # the positions under the last stride
            total = (k - 1) * d + 1 - last
            totals.append(total if transposed else max(total, 0))  # a transposed result is the input times the stride
        begin = tuple([max(total, 0) // 2 for total in totals])
        return begin, tuple([total - first for total, first in zip(totals, begin, strict=True)])
    raise InvalidArgumentError(f"padding is {show(padding)}; expected integers, 'same' or 'valid'")
