"""The time that a tiling takes. The constants are fitted to an H200, in cycles of one SM unless they say otherwise."""

import math

from primdesc.base.integers import ceil_div
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.toeplitz.boxes import STRIPS
from primdesc.ops.convolution.cuda.toeplitz.tilings import Tiling
from primdesc.ops.convolution.cuda.toeplitz.view import CHUNK, Moves

_CYCLES_PER_MICROSECOND = 1755
_BYTES_PER_MICROSECOND = 3.85e6
_LAUNCH_MICROSECONDS = 1.76
_CLUSTER_MICROSECONDS = 0.0541  # for each channel of a block

_MMA = 0.684
_FRAGMENT = 0.617  # one pass of ldmatrix over the banks
_DIAGONALS = 3.96  # adding up a group of them
_CHUNK = 0.268  # on its way into or out of shared memory
_UNFINISHED_CHUNK = 0.63  # more, where sums go through shared memory unrounded
_TAP = 0.438  # into or out of the table
_ROUND = 34.7  # a warp's addresses for one round of loads

# For eight elements of a tensor, in the order (load, store).
_PAIRS = 0.45, 0.07
_ELEMENTS = 0.5, 3.7
_SCATTERED = 2.9, 25.0  # single elements, with other channels between the columns
_SHORT_ROW = 0.5  # more, if a row is no longer than a chunk
_OCTETS = 1.11  # for all of a pixel's octets in a block

_ROUND_LATENCY = 174
_WARP_SLOWNESS = 3.69  # how much longer one warp takes over its channels than the whole SM would
_ALONE = 1.2  # how much longer the work takes if nothing goes on while a tile is loaded
_DEPTH = 1.12  # and if the filter has a depth
_UNHIDDEN = 0.248  # the share of a block's own latency that other blocks never fill


def microseconds(tiling: Tiling) -> float:
    """Of the first launch."""
    view = tiling.view
    blocks = ceil_div(tiling.splits * tiling.channel_tiles, tiling.device.sm_count)  # on the busiest SM
    tiles = blocks * ceil_div(tiling.box.tiles, tiling.splits)
    work = tiling.channels * (_arithmetic(tiling) + _moves(tiling))
    table = tiling.channels * math.prod(view.kernel) * _TAP
    busy = tiles * (work + tiling.warps * tiling.rounds * _ROUND) + blocks * table
    latency = tiling.rounds * _ROUND_LATENCY + work / tiling.warps * _WARP_SLOWNESS
    together = min(blocks, tiling.resident_blocks)
    waiting = tiles * latency / together
    if together == 1 and not tiling.overlaps:
        busy *= _ALONE

    on_chip = (math.hypot(busy, waiting) + _UNHIDDEN * waiting) / _CYCLES_PER_MICROSECOND
    on_chip *= _DEPTH if view.kernel[0] > 1 else 1
    memory = sum(t.size * t.dtype.itemsize for t in (view.input, view.output, *view.pixel_operands))
    overlapped = math.cbrt(on_chip**3 + (memory / _BYTES_PER_MICROSECOND) ** 3)
    return _LAUNCH_MICROSECONDS + overlapped + _CLUSTER_MICROSECONDS * tiling.channels * (tiling.cluster > 1)


def _arithmetic(tiling: Tiling) -> float:
    """For one channel of a tile."""
    view, rows = tiling.view, tiling.box.rows
    depth, height, _ = view.kernel
    read = view.rows_read(rows)
    chunks = view.reach + view.reach % 2 * view.for_weights
    products = view.row_products(rows) * chunks / 2
    diagonals = height * len(view.diagonal_groups) * view.for_weights
    return depth * (
        products * _MMA + len(read) * chunks * tiling.box.column_pitch[1] * _FRAGMENT + diagonals * _DIAGONALS
    )


def _moves(tiling: Tiling) -> float:
    """For one channel of a tile."""
    view, box = tiling.view, tiling.box
    strip_chunks = STRIPS * box.rows
    cycles = (box.plane_chunks + strip_chunks) * _CHUNK + strip_chunks * _UNFINISHED_CHUNK * (view.strip_sets > 1)
    outputs = view.output.size / view.output.dims[1] / box.tiles / CHUNK
    inputs = outputs * box.plane_chunks / (box.strips * box.rows)
    cycles += inputs * _access(tiling, view.input, view.input_moves, store=False)
    cycles += outputs * _access(tiling, view.output, view.output_moves, store=not view.for_weights)
    return cycles + outputs * len(view.pixel_operands) * _access(tiling, view.output, view.output_moves, store=False)


def _access(tiling: Tiling, tensor: Tensor, moves: Moves, store: bool) -> float:
    if moves == "octets":
        return _OCTETS * CHUNK / tiling.channels
    if tensor.strides[4] * tiling.view.axes[2].dilation > CHUNK:
        return _SCATTERED[store]
    row = min(tensor.dims[4], tiling.box.w.strips * CHUNK)
    return (_PAIRS if moves == "pairs" else _ELEMENTS)[store] + _SHORT_ROW * CHUNK / row
