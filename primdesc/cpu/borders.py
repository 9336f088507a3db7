"""Border modes: which element a position outside a tensor reads, and the adjoint of that reading."""

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cpu.chunks import split


def source_indices(positions: range, size: int, border: str) -> Array:
    """Return the index that each position reads on an axis of `size` elements, for any border but `zeros`."""
    indices = np.arange(positions.start, positions.stop)
    if border == "replicate":
        return indices.clip(0, size - 1)
    if border == "circular":
        return indices % size
    repeats_edge = border == "symmetric"
    period = 2 * size if repeats_edge else max(2 * size - 2, 1)
    indices %= period
    return np.where(indices < size, indices, period - repeats_edge - indices)


def readers(target: range, padded: range, size: int, border: str, longest: int) -> list[range]:
    """Return disjoint runs of at most `longest` positions of `padded`, which hold all that read from `target`."""
    if len(padded) <= longest:
        return [padded]
    runs = [target]
    for run in split(range(padded.start, 0), longest) + split(range(size, padded.stop), longest):
        indices = source_indices(run, size, border)
        if (hits := np.flatnonzero((indices >= target.start) & (indices < target.stop))).size:
            runs.append(run[hits[0] : hits[-1] + 1])
    return runs


def fold(gradient: Array, axis: int, positions: range, target: range, size: int, border: str) -> Array:
    """Along `axis`, add the gradient of each of `positions` to the index that it reads, and keep `target`."""
    if positions == target:
        return gradient
    gradient = np.moveaxis(gradient, axis, 0)
    folded = np.zeros_like(gradient, shape=(len(target), *gradient.shape[1:]))
    own = np.arange(positions.start, positions.stop)
    indices = source_indices(positions, size, border)
    wanted = (indices >= target.start) & (indices < target.stop)
    # Positions inside the tensor read distinct elements, so only the others need the much slower `add.at`.
    inside, outside = wanted & (indices == own), wanted & (indices != own)
    folded[indices[inside] - target.start] = gradient[inside]
    np.add.at(folded, indices[outside] - target.start, gradient[outside])
    return np.moveaxis(folded, 0, axis)
