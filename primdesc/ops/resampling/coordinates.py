"""`Axis`: where each element of dst lies in src, and which elements it blends there."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.ops.resampling.taps import Taps

COORDINATES = (
    "onednn",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "align_scaled_corners",
    "asymmetric",
    "pytorch_nearest",
    "pytorch_nearest_exact",
    "pytorch_nearest_f64",
    "pytorch_nearest_exact_f64",
    "pytorch_nearest_exact_fused",
)

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}

FILTERS = "triangle", "cubic", "area"


class Filter(NamedTuple):
    """How a linear resampling weighs the elements around a position."""

    name: str = "triangle"
    antialias: bool = False
    exclude_outside: bool = False
    cubic_coefficient: float = -0.75

    def weights(self, distances: Array) -> Array:
        """Return the triangle, or Keys's cubic, at these distances from its centre."""
        if self.name == "triangle":
            return np.where(distances < 1, 1 - distances, 0)
        a, x = self.cubic_coefficient, np.minimum(distances, 2)
        return np.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (x - 1) * (x - 2) ** 2)


TRIANGLE = Filter()


@dataclass(frozen=True)
class Axis:
    """One spatial axis. It has a `rounding` if it takes the nearest element, and else a `filter`.

    `factor` is None where the sizes give the ratio.
    """

    src_size: int
    dst_size: int
    coordinates: str = "onednn"
    rounding: str | None = None
    filter: Filter = TRIANGLE
    factor: float | None = None

    def taps(self, backward: bool) -> Taps:
        """Return the matrix from src to dst, or backward its transpose."""
        shape = self.dst_size, self.src_size
        if shape == (1, 1):
            return Taps.identity(1)
        if 0 in shape:
            return Taps(np.zeros(shape[backward], np.int64), np.zeros((shape[backward], 0)))
        indices, weights = self._area() if self.filter.name == "area" else self._around_positions()
        in_dst, taps = np.nonzero(weights)
        in_src = np.minimum(np.maximum(indices[in_dst, taps], 0), self.src_size - 1).astype(np.int64)
        if backward:
            return Taps.of_entries(in_src, in_dst, weights[in_dst, taps], shape[::-1])
        return Taps.of_entries(in_dst, in_src, weights[in_dst, taps], shape)

    def _area(self) -> tuple[Array, Array]:
        """Return indices of src and their weights, a row for each index of dst, for the mean of what that touches."""
        edges = np.arange(self.dst_size + 1, dtype=np.int64)[:, None] * self.src_size
        begin, end = edges[:-1] // self.dst_size, -(-edges[1:] // self.dst_size)
        indices = begin + np.arange((end - begin).max())
        return indices, (indices < end) / (end - begin)

    def _around_positions(self) -> tuple[Array, Array]:
        """Return indices of src, which may lie outside it, and their weights, a row for each index of dst."""
        positions = self._positions(np.arange(self.dst_size, dtype=np.float64)).astype(np.float64)[:, None]
        if self.rounding:
            return ROUNDINGS[self.rounding](positions), np.ones_like(positions)
        stretch = max(1 / (self.factor or self.dst_size / self.src_size), 1) if self.filter.antialias else 1
        radius = stretch * (2 if self.filter.name == "cubic" else 1)
        if radius == 1:  # the same as clamping the indices, but the weight at an end is exactly 1
            positions = np.minimum(np.maximum(positions, 0), self.src_size - 1)
        indices = np.floor(positions - radius) + np.arange(1, math.ceil(2 * radius) + 1)
        weights = self.filter.weights(np.abs(indices - positions) / stretch)
        if self.filter.exclude_outside:
            weights *= (indices >= 0) & (indices < self.src_size)
        if self.filter.exclude_outside or stretch > 1:
            totals = weights.sum(1, keepdims=True)
            weights /= np.where(totals == 0, 1, totals)
        return indices, weights

    def _positions(self, at: Array) -> Any:
        """Return where these indices of dst lie in src. Each is divided last, so that a tie is exact."""
        src, dst = (1, self.factor) if self.factor else (self.src_size, self.dst_size)
        scaled_size = self.src_size * dst / src
        match self.coordinates:
            case "align_corners":
                return at * (self.src_size - 1) / max(self.dst_size - 1, 1)
            case "align_scaled_corners":
                return at * (self.src_size - 1) / (scaled_size - 1 if scaled_size > 1 else 1)
            case "asymmetric":
                return at * src / dst
            case "half_pixel_symmetric":
                return (at + 0.5 + (scaled_size - self.dst_size) / 2) * src / dst - 0.5
            case "pytorch_half_pixel" if self.dst_size == 1:
                return np.zeros_like(at)
            # The rounding errors of PyTorch's kernels decide which element they take.
            case "pytorch_nearest":
                return np.floor(at.astype(np.float32) * np.float32(src / dst))
            case "pytorch_nearest_exact":
                return np.floor((at + 0.5).astype(np.float32) * np.float32(src / dst))
            case "pytorch_nearest_f64":
                return np.floor((at * (src / dst)).astype(np.float32))
            case "pytorch_nearest_exact_f64":
                return np.floor(((at + 0.5) * (src / dst)).astype(np.float32))
            case "pytorch_nearest_exact_fused":
                centres = ((at + 0.5) * float(np.float32(src / dst)) - 0.5).astype(np.float32)
                return np.floor(centres + np.float32(0.5))
            case _:
                return (at + 0.5) * src / dst - 0.5
