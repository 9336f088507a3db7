"""Padding and rounding in PyTorch's operations, for the equivalents of calls whose arguments PyTorch lacks."""

from collections.abc import Sequence
from typing import Any

import torch

from primdesc.calls.pytorch.gate import Tensor


def pad(tensor: Tensor, begin: Sequence[int], end: Sequence[int], value: float = 0) -> Tensor:
    """Pad the last axes with `value`. Negative padding crops."""
    widths = [width for pair in zip(reversed(begin), reversed(end), strict=True) for width in pair]
    return torch.nn.functional.pad(tensor, widths, value=value) if any(widths) else tensor


def rounded(values: Tensor, dtype: Any) -> Tensor:
    """Convert floats as our kernels do: to an integer type they round to nearest and saturate."""
    if dtype.is_floating_point:
        return values.to(dtype)
    return values.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)
