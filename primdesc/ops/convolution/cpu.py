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
from primdesc.cpu import tiling, windows
from primdesc.cpu.chunks import Box, boxes, elementwise_shape, select, shape_of, split, whole
from primdesc.cpu.contraction import contract
from primdesc.cpu.expression import Output
from primdesc.cpu.runtime import in_numpy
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


def _run(problem: ConvProblem, arguments: Arguments) -> None:
    output = Output(problem.output, arguments, problem.math, problem.expression)
    convolution = _Convolution(problem, arguments)
    is_wgrad = problem.direction == "backward_weights"
    for box, total in convolution.weights_sums() if is_wgrad else convolution.data_sums():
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


class _Convolution:
    """One execution: its tile, its operands, and the sums of each direction."""

    def __init__(self, problem: ConvProblem, arguments: Arguments) -> None:
        self.problem, window = problem, problem.window
        self.src, self.weights, self.dst = (View(t, arguments) for t in (problem.src, problem.weights, problem.dst))
        self.zero_point = View(problem.input_zero_point, arguments) if problem.input_zero_point else None
        self.padded = whole(problem.src.dims[2:])  # the positions whose gradients count
        if problem.border != "zeros" and problem.dst.size:
            reach = windows.span_of(window, whole(problem.dst.dims[2:]), whole(window.kernel))
            self.padded = tuple(range(a.start, max(a.stop, b.stop)) for a, b in zip(reach, self.padded, strict=True))

        spatial = shape_of(self.padded) if problem.direction == "backward_data" else problem.dst.dims[2:]
        batch, groups = problem.src.dims[0], problem.groups
        loops = tiling.loops(batch, groups, problem.group_oc, problem.group_ic, spatial, window.kernel)
        if problem.direction == "forward":
            self.tile = tiling.gathering_tile(loops, window)
            terms = self.tile.ic * math.prod(self.tile.taps)  # in the sums of one matrix product
        elif problem.direction == "backward_data":
            self.tile = tiling.scattering_tile(loops, window, problem.dst.dims[2:])
            terms = self.tile.oc
        else:
            self.tile = tiling.gathering_tile(tiling.limit_positions(loops, _POSITIONS_PER_PRODUCT), window)
            terms = self.tile.batch * math.prod(self.tile.spatial)
        self.order = windows.working_order(problem.src, self.tile.ic)
        self.dtype = _product_type(problem, terms)
        self.is_integer = problem.accumulator == DataType.s32
        self.wide: type[np.generic] = np.int64 if self.is_integer else np.float64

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
        channels = _channels(groups, oc, oc_step), _channels(groups, ic, ic_step)
        return groups if group_step else range(1), *channels, *taps

    def data_sums(self) -> Iterator[tuple[Box, Array]]:
        """Yield each box of dst or of diff_src with its complete sums."""
        problem, tile = self.problem, self.tile
        if problem.direction == "forward":
            terms, group_size, tile_channels = self._fprop_terms, problem.group_oc, tile.oc
        else:
            terms, group_size, tile_channels = self._dgrad_terms, problem.group_ic, tile.ic
        dims = (problem.output.dims[0], problem.groups, group_size, *problem.output.dims[2:])
        for batch, groups, channels, *spatial in boxes(dims, (tile.batch, tile.groups, tile_channels, *tile.spatial)):
            box = (batch, _channels(groups, channels, group_size), *spatial)
            yield box, _sum(terms(batch, groups, channels, box[2:]), shape_of(box), self.wide)

    def _fprop_terms(self, batch: range, groups: range, oc: range, positions: Box, /) -> Iterator[Array]:
        """Yield windows of src times weights, for each tile of channels and taps."""
        for ic in split(range(self.problem.group_ic), self.tile.ic):
            for taps in boxes(self.problem.window.kernel, self.tile.taps):
                src = self.read_windows(batch, groups, ic, positions, taps)
                yield self.multiply(_FORWARD, src, self.read_weights(groups, oc, ic, taps))

    def _dgrad_terms(self, batch: range, groups: range, ic: range, target: Box, /) -> Iterator[Array]:
        """Yield what `target` receives from itself, and from each span of the border that reads it."""
        sizes, border = self.problem.src.dims[2:], self.problem.border
        axes = zip(target, self.padded, sizes, self.tile.spatial, strict=True)
        readers = [windows.border_readers(*axis, border) for axis in axes]
        for span in itertools.product(*readers):
            gradient = self._gradient(batch, groups, ic, span)
            for axis, size in enumerate(sizes):
                gradient = windows.fold_border(gradient, 2 + axis, span[axis], target[axis], size, border)
            yield gradient

    def _gradient(self, batch: range, groups: range, ic: range, span: Box) -> Array:
        """Return the gradient of a span of src, where each position of the padding has one of its own.

        Dst times weights gives windows that are added into the span, so no inserted zero can meet an infinity.
        """
        problem, window = self.problem, self.problem.window
        leading = (len(batch), len(groups) * len(ic))
        total = filled(leading + shape_of(span), self.order, np.int64 if self.is_integer else self.dtype, 0)
        for positions, taps in windows.windows_reaching(window, span, self.tile.taps, problem.dst):
            for oc in split(range(problem.group_oc), self.tile.oc):
                dst = self.read_dst(batch, groups, oc, positions)
                product = self.multiply(_BACKWARD_DATA, dst, self.read_weights(groups, oc, ic, taps))
                windows.add_windows(total, span, product.reshape(leading + product.shape[3:]), window, positions, taps)
        return total

    def weights_sums(self) -> Iterator[tuple[Box, Array]]:
        """Yield each box of diff_weights with its complete sums."""
        problem, tile = self.problem, self.tile
        dims = (problem.groups, problem.group_oc, problem.group_ic, *problem.window.kernel)
        for box in boxes(dims, (tile.groups, tile.oc, tile.ic, *tile.taps)):
            groups, oc, ic, taps = box[0], box[1], box[2], box[3:]
            total = _sum(self._wgrad_terms(groups, oc, ic, taps), shape_of(box), self.wide)
            if problem.flip:
                total = np.flip(total, (3, 4, 5))
            if problem.weights_group_steps[2]:  # the groups lie along the I axis
                total = total.swapaxes(0, 1)
            stored = self.weights_box(groups, oc, ic, taps)
            yield stored, total.reshape(shape_of(stored))

    def _wgrad_terms(self, groups: range, oc: range, ic: range, taps: Box) -> Iterator[Array]:
        """Yield dst times windows of src, for each tile of images and positions."""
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


IMPLEMENTATIONS = in_numpy(_run, "BLAS matrix products over tiles of unfolded windows")
