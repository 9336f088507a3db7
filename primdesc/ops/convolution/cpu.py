"""Convolution in its three directions, each as matrix products over tiles.

A pass walks over boxes of its output. It sums each over the remaining loops, then stores it once.
In formulas: n is the batch, g the group, o and i are channels of dst and src in a group, dhw positions, zyx taps.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from primdesc.base.dtypes import Array, DataType
from primdesc.cpu import borders, tiling, windows
from primdesc.cpu.chunks import Box, boxes, elementwise_shape, select, shape_of, split, whole
from primdesc.cpu.contraction import contract
from primdesc.cpu.expression import Output
from primdesc.cpu.plan import in_numpy
from primdesc.cpu.tensors import View, filled
from primdesc.ir.backend import Arguments
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.problem import ConvProblem

_FORWARD = "ngidhwzyx,goizyx->ngodhw"
_BACKWARD_DATA = "ngodhw,goizyx->ngidhwzyx"
_BACKWARD_WEIGHTS = "ngodhw,ngidhwzyx->goizyx"
_LETTER_ORDER = {windows.CHANNELS_FIRST: "oizyxndhw", windows.CHANNELS_LAST: "ndhwozyxi"}

# BLAS sums in the math type, and its error grows with the length. Longer sums for the weights continue in f64.
_POSITIONS_PER_PRODUCT = 1 << 14


def run(problem: ConvProblem, arguments: Arguments) -> None:
    """Execute the problem."""
    direction = {"forward": _Forward, "backward_data": _BackwardData, "backward_weights": _BackwardWeights}
    output = Output(problem.output, arguments, problem.math, problem.expression)
    for box, total in direction[problem.direction](problem, arguments).results():
        output.store(box, total.astype(problem.accumulator.numpy, copy=False))  # from 64 bits, s32 wraps
    output.clear_padding()
    if problem.diff_bias and problem.bias_source:
        diff_bias = Output(problem.diff_bias, arguments, DataType.f64)  # so that the sum is rounded once
        _sum_channels(View(problem.bias_source, arguments), diff_bias)


def _sum_channels(source: View, diff_bias: Output) -> None:
    """Sum over every axis but the channels."""
    dims, shape = source.tensor.dims, elementwise_shape(source.tensor)
    for channels in split(range(dims[1]), shape[1]):
        total = np.zeros(len(channels))
        for batch, *spatial in boxes((dims[0], *dims[2:]), (shape[0], *shape[2:])):
            total += source.read((batch, channels, *spatial), np.float64).sum((0, 2, 3, 4))
        diff_bias.store((channels,), total)
    diff_bias.clear_padding()


def _product_type(problem: ConvProblem, terms: int) -> np.dtype[Any]:
    """Return the type to multiply matrices in. BLAS has no integers, but floats are exact while the sums fit them."""
    if problem.accumulator != DataType.s32:
        return problem.math.numpy

    def magnitude(tensor: Tensor | None) -> float:
        return max(map(abs, tensor.dtype.limits)) if tensor else 0

    bound = terms * (magnitude(problem.input) + magnitude(problem.input_zero_point)) * magnitude(problem.weights)
    return np.dtype(np.float32 if bound <= 2**24 else np.float64 if bound <= 2**53 else np.int64)


def _sum(terms: Iterable[Array], shape: Ints, wide: type[np.generic]) -> Array:
    """Return the sum of terms that we own, or zeros if there are none. Two or more are added in the `wide` type."""
    total = None
    for term in terms:
        if total is None:
            total = term
        else:
            total = total.astype(wide, copy=False)
            total += term
    return np.zeros(shape, wide) if total is None else total.reshape(shape)


def _channels(groups: range, channels: range, group_size: int) -> range:
    """Return the channels counted over all groups. A tile has whole groups or part of one, so they are consecutive."""
    return range(groups[0] * group_size + channels.start, groups[-1] * group_size + channels.stop)


def _split_groups(data: Array, groups: range) -> Array:
    """Reshape (N, C, ...) to (N, G, C/G, ...)."""
    return data.reshape(len(data), len(groups), -1, *data.shape[2:])


class _Pass:
    """The part that the directions share: the tile, and reading its operands."""

    def __init__(self, problem: ConvProblem, arguments: Arguments, tile: tiling.Tile, terms: int) -> None:
        """Prepare a pass in which the sums of one matrix product have `terms` terms."""
        self.problem, self.tile = problem, tile
        self.src, self.weights, self.dst = (View(t, arguments) for t in (problem.src, problem.weights, problem.dst))
        self.zero_point = View(problem.input_zero_point, arguments) if problem.input_zero_point else None
        self.order = windows.working_order(problem.src, tile.ic)
        self.dtype = _product_type(problem, terms)
        self.is_integer = problem.accumulator == DataType.s32
        self.wide: type[np.generic] = np.int64 if self.is_integer else np.float64

    def results(self) -> Iterator[tuple[Box, Array]]:
        """Return each box of the output with its complete sums."""
        raise NotImplementedError

    def multiply(self, formula: str, left: Array, right: Array) -> Array:
        """Compute one matrix product for each group."""
        product = contract(formula, left, right, _LETTER_ORDER[self.order])
        return product.astype(np.int64, copy=False) if self.is_integer else product

    def read_windows(self, batch: range, groups: range, ic: range, positions: Box, taps: Box) -> Array:
        """Return windows of src, as ngidhwzyx."""
        problem = self.problem
        box = (batch, _channels(groups, ic, problem.group_ic), *windows.span_of(problem.window, positions, taps))
        patch = windows.read_patch(self.src, box, self.dtype, self.order, problem.border, zero_point=self.zero_point)
        return _split_groups(windows.unfold(patch, problem.window, positions, taps), groups)

    def read_dst(self, batch: range, groups: range, oc: range, positions: Box) -> Array:
        """Return a box of dst, as ngodhw."""
        box = (batch, _channels(groups, oc, self.problem.group_oc), *positions)
        return _split_groups(windows.read_shifted(self.dst, box, self.dtype, self.zero_point), groups)

    def read_weights(self, groups: range, oc: range, ic: range, taps: Box) -> Array:
        """Return a box of the weights, as goizyx."""
        values = self.weights.read(self.weights_box(groups, oc, ic, taps), self.dtype)
        if self.problem.weights_group_steps[2]:  # the groups lie along the I axis
            values = values.reshape(len(oc), len(groups), len(ic), *shape_of(taps)).swapaxes(0, 1)
        else:
            values = values.reshape(shape_of((groups, oc, ic, *taps)))
        return np.flip(values, (3, 4, 5)) if self.problem.flip else values

    def weights_box(self, groups: range, oc: range, ic: range, taps: Box) -> Box:
        """Return where these weights lie in their tensor."""
        group_step, oc_step, ic_step = self.problem.weights_group_steps
        if self.problem.flip:
            taps = tuple(range(k - t.stop, k - t.start) for k, t in zip(self.problem.window.kernel, taps, strict=True))
        return (
            groups if group_step else range(1),
            _channels(groups, oc, oc_step),
            _channels(groups, ic, ic_step),
            *taps,
        )


def _loops(problem: ConvProblem, spatial: Ints) -> tiling.Tile:
    batch, kernel = problem.src.dims[0], problem.window.kernel
    return tiling.loops(batch, problem.groups, problem.group_oc, problem.group_ic, spatial, kernel)


class _Forward(_Pass):
    """The fprop pass: dst is windows of src times weights."""

    def __init__(self, problem: ConvProblem, arguments: Arguments) -> None:
        tile = tiling.gathering_tile(_loops(problem, problem.dst.dims[2:]), problem.window)
        super().__init__(problem, arguments, tile, terms=tile.ic * math.prod(tile.taps))

    def results(self) -> Iterator[tuple[Box, Array]]:
        problem, tile = self.problem, self.tile
        dims = (problem.dst.dims[0], problem.groups, problem.group_oc, *problem.dst.dims[2:])
        for batch, groups, oc, *positions in boxes(dims, (tile.batch, tile.groups, tile.oc, *tile.spatial)):
            box = (batch, _channels(groups, oc, problem.group_oc), *positions)
            yield box, _sum(self._terms(batch, groups, oc, box[2:]), shape_of(box), self.wide)

    def _terms(self, batch: range, groups: range, oc: range, positions: Box) -> Iterator[Array]:
        for ic in split(range(self.problem.group_ic), self.tile.ic):
            for taps in boxes(self.problem.window.kernel, self.tile.taps):
                src = self.read_windows(batch, groups, ic, positions, taps)
                yield self.multiply(_FORWARD, src, self.read_weights(groups, oc, ic, taps))


class _BackwardData(_Pass):
    """The dgrad pass: dst times weights gives windows to add into src. No inserted zero can meet an infinity."""

    def __init__(self, problem: ConvProblem, arguments: Arguments) -> None:
        self.padded = whole(problem.src.dims[2:])  # the positions whose gradients count
        if problem.border != "zeros" and problem.dst.size:
            reach = windows.span_of(problem.window, whole(problem.dst.dims[2:]), whole(problem.window.kernel))
            self.padded = tuple(range(a.start, max(a.stop, b.stop)) for a, b in zip(reach, self.padded, strict=True))
        tile = tiling.scattering_tile(_loops(problem, shape_of(self.padded)), problem.window, problem.dst.dims[2:])
        super().__init__(problem, arguments, tile, terms=tile.oc)

    def results(self) -> Iterator[tuple[Box, Array]]:
        problem, tile = self.problem, self.tile
        dims = (problem.src.dims[0], problem.groups, problem.group_ic, *problem.src.dims[2:])
        for batch, groups, ic, *target in boxes(dims, (tile.batch, tile.groups, tile.ic, *tile.spatial)):
            box = (batch, _channels(groups, ic, problem.group_ic), *target)
            if problem.border == "zeros":
                yield box, self._gradient(batch, groups, ic, box[2:])
            else:
                yield box, _sum(self._folded_gradients(batch, groups, ic, box[2:]), shape_of(box), self.wide)

    def _gradient(self, batch: range, groups: range, ic: range, span: Box) -> Array:
        """Return the gradient of a span of src, where each position of the padding has one of its own."""
        problem, window = self.problem, self.problem.window
        leading = (len(batch), len(groups) * len(ic))
        total = filled(leading + shape_of(span), self.order, np.int64 if self.is_integer else self.dtype, 0)
        for taps in boxes(window.kernel, self.tile.taps):
            positions = windows.positions_reaching(window, span, taps, whole(problem.dst.dims[2:]))
            if not all(positions):
                continue
            for oc in split(range(problem.group_oc), self.tile.oc):
                dst = self.read_dst(batch, groups, oc, positions)
                product = self.multiply(_BACKWARD_DATA, dst, self.read_weights(groups, oc, ic, taps))
                windows.add_windows(total, span, product.reshape(leading + product.shape[3:]), window, positions, taps)
        return total

    def _folded_gradients(self, batch: range, groups: range, ic: range, target: Box) -> Iterator[Array]:
        """Yield what `target` receives from itself, and from each span of the border that reads it."""
        sizes, border = self.problem.src.dims[2:], self.problem.border
        axes = zip(target, self.padded, sizes, self.tile.spatial, strict=True)
        readers = [borders.readers(run, padded, size, border, longest) for run, padded, size, longest in axes]
        for span in itertools.product(*readers):
            gradient = self._gradient(batch, groups, ic, span)
            for axis, size in enumerate(sizes):
                gradient = borders.fold(gradient, 2 + axis, span[axis], target[axis], size, border)
            yield gradient


class _BackwardWeights(_Pass):
    """The wgrad pass: dst times windows of src, summed over images and positions."""

    def __init__(self, problem: ConvProblem, arguments: Arguments) -> None:
        loops = tiling.limit_positions(_loops(problem, problem.dst.dims[2:]), _POSITIONS_PER_PRODUCT)
        tile = tiling.gathering_tile(loops, problem.window)
        super().__init__(problem, arguments, tile, terms=tile.batch * math.prod(tile.spatial))

    def results(self) -> Iterator[tuple[Box, Array]]:
        problem, tile = self.problem, self.tile
        dims = (problem.groups, problem.group_oc, problem.group_ic, *problem.window.kernel)
        for box in boxes(dims, (tile.groups, tile.oc, tile.ic, *tile.taps)):
            groups, oc, ic, taps = box[0], box[1], box[2], box[3:]
            total = _sum(self._terms(groups, oc, ic, taps), shape_of(box), self.wide)
            if problem.flip:
                total = np.flip(total, (3, 4, 5))
            if problem.weights_group_steps[2]:  # the groups lie along the I axis
                total = total.swapaxes(0, 1)
            stored = self.weights_box(groups, oc, ic, taps)
            yield stored, total.reshape(shape_of(stored))

    def _terms(self, groups: range, oc: range, ic: range, taps: Box) -> Iterator[Array]:
        problem = self.problem
        for batch in split(range(problem.dst.dims[0]), self.tile.batch):
            for positions in boxes(problem.dst.dims[2:], self.tile.spatial):
                dst = self.read_dst(batch, groups, oc, positions)
                src = self.read_windows(batch, groups, ic, positions, taps)
                product = self.multiply(_BACKWARD_WEIGHTS, dst, src)
                if problem.border == "zeros" and np.isnan(product).any():
                    self._redo_without_padding(product, dst, src, positions, taps)
                yield product

    def _redo_without_padding(self, product: Array, dst: Array, src: Array, positions: Box, taps: Box) -> None:
        """Redo the sums of taps that leave src, as the padding's zero makes NaN of a gradient that is not finite."""
        inside = whole(self.problem.src.dims[2:])
        for tap in itertools.product(*(split(run, 1) for run in taps)):
            kept = windows.positions_reaching(self.problem.window, inside, tap, positions)
            if kept == positions:
                continue
            sums = select(product, taps, tap)
            sums[...] = 0
            if all(kept):
                kept_dst, kept_src = select(dst, positions, kept), select(src, positions + taps, kept + tap)
                sums[...] = self.multiply(_BACKWARD_WEIGHTS, kept_dst, kept_src)


IMPLEMENTATIONS = in_numpy(run, "BLAS matrix products over tiles of unfolded windows")
