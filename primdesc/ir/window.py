"""`Window`: the geometry of a sliding window over three spatial axes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from primdesc.base.values import joined
from primdesc.ir.tensor import Ints


@dataclass(frozen=True)
class Window:
    """Along each of (D, H, W), tap `k` of dst position `o` is at src position `o*stride + k*dilation - pad_begin`."""

    kernel: Ints
    strides: Ints
    dilations: Ints
    pad_begin: Ints
    pad_end: Ints

    @property
    def taps(self) -> int:
        """The number of taps."""
        return math.prod(self.kernel)

    @property
    def extents(self) -> Ints:
        """The distance from the first tap to the last, both included."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    @property
    def tuning_key(self) -> str:
        """The window as the tuning file stores it."""
        return (
            f"kernel={joined(self.kernel, 'x')} strides={joined(self.strides)} dilation={joined(self.dilations)} "
            f"padding={joined(self.pad_begin)}+{joined(self.pad_end)}"
        )
