"""`Band`: an axis's matrix, cut into groups of neighbouring outputs that each blend a short window of inputs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from primdesc.base.dtypes import Array, DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import require
from primdesc.ops.resampling.taps import Taps

_MAX_SPAN = 32  # the bits of a mask


class Band(NamedTuple):
    """Output `o` of group `g` is the sum of `weights[g, o, k] * input[starts[g] + k]`.

    A window may reach beyond the input, where its weights are 0. kernels/resampling/band.cuh is the other half.
    """

    starts: Array
    weights: Array
    size: int  # of the output, whose last group may be cut short

    @classmethod
    def of(cls, taps: Taps, input_size: int, outputs: int, math: DataType, aligned: int = 1) -> Band:
        """Return the band whose groups have this many `outputs`.

        If groups of several lie a whole number of inputs apart, their windows are evenly spaced, so that those at the
        ends have their taps where the others do. Every start is a multiple of `aligned`, which must divide that number.
        """
        size, weights = len(taps.first), taps.weights.astype(math.numpy)
        groups, (step, rest) = ceil_div(size, outputs), divmod(outputs * input_size, size)
        starts = taps.first[::outputs] if rest or outputs == aligned == 1 else np.arange(groups) * step
        at, tap = weights.nonzero()
        require(len(at), "every weight along an axis is 0; expected some that are not")
        group, output = np.divmod(at, outputs)
        places = taps.first[at] + tap - starts[group]
        lowest = int(places.min()) // aligned * aligned
        span = int(places.max()) - lowest + 1
        require(span <= _MAX_SPAN, f"{outputs} outputs blend a window of {span} inputs; expected at most {_MAX_SPAN}")
        dense = np.zeros((groups, outputs, span), weights.dtype)
        dense[group, output, places - lowest] = weights[at, tap]
        return cls(starts + lowest, dense, size)

    def lies_within(self, input_size: int) -> bool:
        """Return whether no window reaches beyond the input."""
        return bool(self.starts[0] >= 0 and self.starts[-1] + self.weights.shape[2] <= input_size)

    @property
    def inputs(self) -> int:
        """How many places of the window are loaded."""
        return int(np.count_nonzero(self.weights.any((0, 1))))

    @property
    def constant(self) -> str:
        """The C++ `Band`, which says where the weights are not 0."""
        _, outputs, span = self.weights.shape
        counts, bits = np.count_nonzero(self.weights, 0), 1 << np.arange(span)
        existing = (self.size - 1 - np.arange(outputs)[:, None]) // outputs + 1  # the groups that have each output
        possible, certain = ((counts > 0) @ bits).tolist(), ((counts == existing) @ bits).tolist()
        weighs = possible != certain or counts.sum() != np.count_nonzero(self.weights == 1)
        taps = ", ".join(f"Taps<{some:#x}, {every:#x}>" for some, every in zip(possible, certain, strict=True))
        return f"Band<{str(weighs).lower()}, {span}, {taps}>{{}}"

    @property
    def table(self) -> bytes:
        """The weights of the possible taps, in the order in which neighbouring threads read neighbouring vectors."""
        weights, per_vector = self.weights[:, self.weights.any(0)], VECTOR_BYTES // self.weights.itemsize
        groups, count = weights.shape
        padded = np.zeros((groups, ceil_div(count, per_vector) * per_vector), weights.dtype)
        padded[:, :count] = weights
        return padded.reshape(groups, -1, per_vector).swapaxes(0, 1).tobytes()
