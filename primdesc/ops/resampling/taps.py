"""`Taps`: the sparse matrix that resamples one axis. Both engines and both directions work from it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from primdesc.base.dtypes import Array


class Taps(NamedTuple):
    """Output `o` is the sum of `weights[o, k] * input[first[o] + k]`.

    `first` never falls, and every tap lies inside the input. A tap whose weight is 0 adds nothing, not even a NaN.
    """

    first: Array
    weights: Array

    @classmethod
    def of_entries(cls, outputs: Array, inputs: Array, weights: Array, shape: tuple[int, int]) -> Taps:
        """Return the matrix of this shape, outputs by inputs, that is the sum of these entries."""
        output_size, input_size = shape
        first = np.full(output_size, input_size, np.int64)
        np.minimum.at(first, outputs, inputs)
        first = np.minimum.accumulate(first[::-1])[::-1]
        count = int((inputs - first[outputs]).max(initial=-1)) + 1
        first = np.minimum(first, input_size - count)
        sums = np.bincount(outputs * count + inputs - first[outputs], weights, output_size * count)
        return cls(first, sums.reshape(output_size, count))

    @classmethod
    def identity(cls, size: int) -> Taps:
        """Return the matrix that changes nothing."""
        return cls(np.arange(size, dtype=np.int64), np.ones((size, 1)))

    @property
    def width(self) -> int:
        """The number of taps that each output has."""
        return int(self.weights.shape[1])
