"""`Axis`: which elements of src each element of dst blends. Both engines and both directions take it from here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from primdesc.base.dtypes import Array

COORDINATES = (
    "onednn",
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "pytorch_nearest",
    "pytorch_nearest_exact",
)

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class Axis:
    """One spatial axis. `rounding` is None for linear resampling, and `factor` where the sizes give the ratio."""

    src_size: int
    dst_size: int
    coordinates: str = "onednn"
    rounding: str | None = None
    factor: float | None = None

    def taps(self, indices: range) -> tuple[Array, Array]:
        """Return an index of src for each of these of dst, and the weight of the element after it.

        The indices of src never fall. An element whose weight is 0 must not be read: it may be NaN, or past the end.
        """
        positions = self._positions(np.arange(indices.start, indices.stop, dtype=np.float64))
        positions = positions.astype(np.float64).clip(0, self.src_size - 1)
        if self.rounding:
            positions = ROUNDINGS[self.rounding](positions)
        first = np.floor(positions)
        return first.astype(np.int64), positions - first

    def _positions(self, at: Array) -> Any:
        """Return where these indices of dst lie in src. Each is divided last, so that a tie is exact."""
        src, dst = (1, self.factor) if self.factor else (self.src_size, self.dst_size)
        match self.coordinates:
            case "align_corners":
                return at * (self.src_size - 1) / max(self.dst_size - 1, 1)
            case "asymmetric":
                return at * src / dst
            case "pytorch_half_pixel" if self.dst_size == 1:
                return np.zeros_like(at)
            case "pytorch_nearest":  # PyTorch's rounding errors decide which element it takes
                return np.floor(at.astype(np.float32) * np.float32(src / dst))
            case "pytorch_nearest_exact":
                return np.floor((at + 0.5).astype(np.float32) * np.float32(src / dst))
            case _:
                return (at + 0.5) * src / dst - 0.5
