"""Max and average pooling, forward and backward."""

import functools

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cpu import tiling, windows
from primdesc.cpu.chunks import Box, boxes, shape_of, whole
from primdesc.cpu.expression import Output
from primdesc.cpu.runtime import in_numpy
from primdesc.cpu.tensors import View, filled
from primdesc.ir.backend import Arguments
from primdesc.ir.window import Window
from primdesc.ops.pooling.problem import PoolingProblem

_TAP_AXES = (5, 6, 7)  # of an array of windows
_PER_TAP = (..., None, None, None)  # spreads a value of dst over its window


def _run(problem: PoolingProblem, arguments: Arguments) -> None:
    output = Output(problem.output, arguments, problem.math, problem.expression)
    workspace = View(problem.workspace, arguments) if problem.workspace else None
    if problem.backward:
        _backward(problem, View(problem.dst, arguments), workspace, output)
    else:
        _forward(problem, View(problem.src, arguments), workspace, output)
        if workspace:
            workspace.clear_padding()
    output.clear_padding()


def _loops(problem: PoolingProblem) -> tiling.Tile:
    batch, channels, *spatial = problem.output.dims
    return tiling.loops(batch, channels, 1, 1, tuple(spatial), problem.window.kernel)


def _forward(problem: PoolingProblem, src: View, workspace: View | None, dst: Output) -> None:
    window, math = problem.window, problem.math.numpy
    tile = tiling.gathering_tile(_loops(problem), window)
    order = windows.working_order(problem.src, tile.groups)
    least = problem.math.limits[0] if problem.math.is_integer else -np.inf
    fill = least if problem.algorithm == "max" else 0

    @functools.lru_cache(maxsize=1)  # the maximum and its tap are found in the same windows
    def read(box: Box, taps: Box) -> Array:
        patch = windows.read_patch(src, box[:2] + windows.span_of(window, box[2:], taps), math, order, fill=fill)
        # With the taps outermost, NumPy reduces whole planes at a time and not a few taps.
        copy = filled(shape_of(box + taps), _TAP_AXES + order, math)
        copy[...] = windows.unfold(patch, window, box[2:], taps)
        return copy

    for box in boxes(problem.dst.dims, (tile.batch, tile.groups, *tile.spatial)):
        parts = list(boxes(window.kernel, tile.taps))
        if problem.algorithm != "max":
            total = functools.reduce(np.add, (read(box, taps).sum(_TAP_AXES, np.float64) for taps in parts))
            dst.store(box, total / _divisors(problem, box[2:]))
            continue
        maximum = functools.reduce(np.maximum, (read(box, taps).max(_TAP_AXES) for taps in parts))
        first_inside, count = _taps_within(window, box[2:], whole(problem.src.dims[2:]))
        if workspace:
            ranks = (_best_rank(maximum, read(box, taps), _tap_numbers(window, taps)) for taps in parts)
            best = functools.reduce(np.minimum, ranks)
            # The padding ties with a maximum of the least value, and must not win.
            workspace.write(box, np.where(maximum == least, first_inside, np.maximum(best, ~best)))
        dst.store(box, maximum if count.all() else np.where(count, maximum, math.type(problem.lowest)))


def _backward(problem: PoolingProblem, diff_dst: View, workspace: View | None, diff_src: Output) -> None:
    window = problem.window
    tile = tiling.scattering_tile(_loops(problem), window, problem.dst.dims[2:])
    order = windows.working_order(problem.src, tile.groups)
    for box in boxes(problem.src.dims, (tile.batch, tile.groups, *tile.spatial)):
        total = filled(shape_of(box), order, np.float64, 0)
        for positions, taps in windows.windows_reaching(window, box[2:], tile.taps, problem.dst):
            dst_box = box[:2] + positions
            gradient = diff_dst.read(dst_box, problem.math.numpy)
            if workspace and problem.algorithm == "max":
                shares = filled(shape_of(dst_box + taps), _TAP_AXES + order, gradient.dtype, 0)
                won = np.empty_like(shares, bool)
                np.equal(workspace.read(dst_box, np.int64)[_PER_TAP], _tap_numbers(window, taps), out=won)
                np.copyto(shares, gradient[_PER_TAP], where=won)
            else:
                share = gradient / _divisors(problem, positions)
                shares = np.broadcast_to(share[_PER_TAP], shape_of(dst_box + taps))
            windows.add_windows(total, box[2:], shares, window, positions, taps)
        diff_src.store(box, total)


def _tap_numbers(window: Window, taps: Box) -> Array:
    """Return the row-major index in the kernel of each of `taps`."""
    z, y, x = np.ix_(*(np.arange(run.start, run.stop) for run in taps))
    numbers: Array = (z * window.kernel[1] + y) * window.kernel[2] + x
    return numbers


def _best_rank(maximum: Array, values: Array, numbers: Array) -> Array:
    """Return the lowest rank in each window. A tap with the maximum ranks as its number, and a NaN as `~number`."""
    ranks = np.where(values == maximum[_PER_TAP], numbers, np.iinfo(np.int64).max)
    best: Array = np.where(np.isnan(values), ~numbers, ranks).min(_TAP_AXES)
    return best


def _taps_within(window: Window, positions: Box, span: Box) -> tuple[Array, Array]:
    """Return the number of each position's first tap in `span` (0 if it has none), and how many taps it has there."""
    first, count = np.array(0), np.array(1)
    for axis, indices in enumerate(np.ix_(*(np.arange(run.start, run.stop) for run in positions))):
        origins = indices * window.strides[axis] - window.pad_begin[axis]
        size, dilation = window.kernel[axis], window.dilations[axis]
        # The first tap at or after an edge is ceil((edge - origin) / dilation).
        begin, end = (np.clip(-((origins - edge) // dilation), 0, size) for edge in (span[axis].start, span[axis].stop))
        first, count = first * size + begin, count * (end - begin)
    return np.where(count, first, 0), count


def _divisors(problem: PoolingProblem, positions: Box) -> Array:
    """Return what an average divides by at each position. A window with nothing to count has the average 0."""
    window, sizes = problem.window, problem.src.dims[2:]
    counted = whole(sizes)
    if problem.algorithm == "avg_include_padding":
        axes = zip(sizes, window.pad_begin, window.pad_end, strict=True)
        counted = tuple(range(-begin, size + end) for size, begin, end in axes)
    return _taps_within(window, positions, counted)[1].clip(min=1)


IMPLEMENTATIONS = in_numpy(_run, "NumPy reductions over tiles of unfolded windows")
