"""The tables of kernels/conv/halo/data.cu: its runs, parts and batches, and where each piece of B is in the weights."""

import itertools
from typing import NamedTuple

import numpy as np

from primdesc.cuda.conv.halo.data_shapes import Shape
from primdesc.cuda.conv.halo.halos import PIECE, Source, batch_table
from primdesc.cuda.conv.halo.products import TILE_ROWS
from primdesc.cuda.conv.halo.tiles import RUN
from primdesc.cuda.conv.phases import gemm_weights
from primdesc.dtypes import Array
from primdesc.problems import ConvProblem, Ints

_RUN = np.dtype([("halo_at", "u4"), ("pixel", "u4"), ("at", "u2", 4)])
_WEIGHTS_PIECE = np.dtype([("offset", "i4"), ("channel", "u2"), ("mask", "u2")])


class WeightsStrides(NamedTuple):
    """Those of the weights, as this pass sees them."""

    group: int
    output: int
    input: int
    taps: Ints

    @classmethod
    def of(cls, conv: ConvProblem) -> "WeightsStrides":
        """Whether or not the weights have an axis for the groups."""
        group = sum(step * stride for step, stride in zip(conv.weights_group_steps, conv.weights.strides, strict=False))
        _, output, each_input, *taps = gemm_weights(conv).strides
        return cls(group, output, each_input, tuple(taps))

    def within_piece(self, source: Source) -> Array:
        """From the weight of a piece's first value to that of each."""
        along_w = source.reaches[2].taps.tap_step * self.taps[2]
        return source.piece_channels * self.input + source.piece_taps * along_w


class Tables(NamedTuple):
    """Those for shared memory, and that of the weights."""

    shared: bytes
    weights: bytes
    has_zeros: bool  # whether some value of the input meets a weight that the problem does not have


def tables(shape: Shape, store_width: int) -> Tables:
    """Parts go by phase, then by pack, then by range of columns."""
    packing, product, reaches = shape.packing, shape.product, shape.halo.source.reaches
    columns = _column_order(product.columns, store_width)
    parts, offsets, weights, first_batch = [], [], [], 0
    has_zeros = packing.pack > 1 or shape.target.merged
    has_zeros |= any(run.taps % shape.halo.source.loaded_taps for run in reaches[2].taps.runs)
    for numbers in itertools.product(*(range(len(reach.offsets)) for reach in reaches)):
        pieces, exists = _pieces(shape, numbers)
        has_zeros |= not exists.all()
        phase = [reach.taps.runs[number].phase for reach, number in zip(reaches, numbers, strict=True)]
        line = 0 if shape.target.merged else int(np.ravel_multi_index(phase, shape.target.phases))
        batches = len(pieces) // (2 * product.batch_steps)
        for pack, column_part in itertools.product(range(packing.packs), range(shape.column_parts)):
            channel = pack * packing.outputs + column_part * product.columns
            parts.append((first_batch, batches, channel, line))
            first_batch += batches * shape.chunks
            sheets = pieces[:, 3] + pack * shape.pack_sheets
            for chunk in range(shape.chunks):
                offsets.append(shape.halo.piece_bytes(pieces[:, :3], sheets))
                inputs = chunk * shape.halo.channels + PIECE * sheets
                weights.append(_weights_pieces(shape, phase, pieces[:, :3], inputs, channel + columns, exists))
    shared = _runs(shape) + np.array(parts, np.int32).tobytes()
    shared += batch_table(np.concatenate(offsets), product.batch_steps)
    return Tables(shared, np.concatenate(weights).tobytes(), has_zeros)


def _column_order(columns: int, store_width: int) -> Array:
    """The channel of each column, so that the pairs of columns that a lane holds make up vectors."""
    pairs = max(store_width // 2, 1)
    return np.arange(columns).reshape(-1, 4, pairs, 2).transpose(0, 2, 1, 3).ravel()


def _runs(shape: Shape) -> bytes:
    """The runs that a tile lacks lie in an image beyond it."""
    at, halo_at = shape.halo.runs()
    _, planes, lines, width = shape.grid
    runs = np.zeros(TILE_ROWS // RUN * shape.product.down, _RUN)
    runs["at"] = np.iinfo(np.uint16).max
    pixels = at @ (planes * lines * width, lines * width, width, 1)
    runs["halo_at"][: len(at)], runs["pixel"][: len(at)], runs["at"][: len(at)] = halo_at, pixels, at
    return runs.tobytes()


def _pieces(shape: Shape, numbers: Ints) -> tuple[Array, Array]:
    """The (D, H, W) offset and the sheet of each piece of K in a phase, and whether it is real or fills a batch."""
    offsets = (reach.offsets[number] for reach, number in zip(shape.halo.source.reaches, numbers, strict=True))
    pieces = list(itertools.product(*offsets, range(shape.pack_sheets)))
    filling = pieces[:1] * (-len(pieces) % (2 * shape.product.batch_steps))
    return np.array(pieces + filling, np.int64).reshape(-1, 4), np.arange(len(pieces + filling)) < len(pieces)


def _weights_pieces(
    shape: Shape, phase: list[int], offsets: Array, inputs: Array, outputs: Array, exists: Array
) -> Array:
    """`WeightsPiece` for each piece of K, which starts at `offsets` and `inputs`, and each of `outputs`."""
    source, packing, strides = shape.halo.source, shape.packing, WeightsStrides.of(shape.conv)
    if shape.target.merged:
        number, in_group = np.divmod(outputs, shape.conv.output.dims[1])
        phases = np.unravel_index(number % np.prod(shape.target.phases), shape.target.phases)
        group = np.zeros_like(outputs)
    else:
        group, in_group = np.divmod(outputs, packing.group_outputs)
        phases = tuple(np.array([each]) for each in phase)

    # Axes are (piece, column, value of the piece).
    channel = inputs[:, None] - group * packing.group_inputs
    offset = group * strides.group + in_group * strides.output + channel * strides.input
    mask = _bits(channel, source.piece_channels, packing.group_inputs) * exists[:, None]
    for axis, (reach, own) in enumerate(zip(source.reaches, phases, strict=True)):
        _, count, first_tap, first_offset = np.array(sorted(reach.taps.runs))[own].T
        index = (offsets[:, axis, None] - first_offset) // reach.taps.offset_step
        offset = offset + (first_tap + index * reach.taps.tap_step) * strides.taps[axis]
        mask = mask & _bits(index, source.piece_taps * (axis == 2), count)
    table = np.empty(mask.shape, _WEIGHTS_PIECE)
    table["offset"], table["channel"], table["mask"] = np.where(mask, offset, 0), outputs, mask
    return table.ravel()


def _bits(first: Array, steps: Array, count: int | Array) -> Array:
    """A bit for each of `first + steps`, which ascend in runs, that is from 0 up to `count`."""
    below = np.array([np.packbits(steps < limit, bitorder="little")[0] for limit in range(PIECE + 1)])
    return below[np.clip(count - first, 0, PIECE)] & ~below[np.clip(-first, 0, PIECE)]
