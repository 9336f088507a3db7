"""The tables of kernels/conv/halo/data.cu: its runs, columns and steps, and where each piece of B is in the weights."""

import itertools
from typing import NamedTuple

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.cuda.halo.data_shapes import Shape
from primdesc.ops.convolution.cuda.halo.halos import PIECE, Halo, joined
from primdesc.ops.convolution.cuda.halo.products import descriptors
from primdesc.ops.convolution.cuda.phases import phases_differ

_WEIGHTS_PIECE = np.dtype([("offset", "i4"), ("channel", "u2"), ("mask", "u2")])


class Tables(NamedTuple):
    """For shared memory, for global memory, and for the kernel's parameters."""

    shared: bytes
    weights: Array
    parts: Array
    a_tiles: Array
    a_steps: Array
    has_zeros: bool  # whether some value of the input meets a weight that the problem does not have


def tables(shape: Shape) -> Tables:
    """Parts go by phase, then by pack, then by range of columns."""
    packing, product, halo, reaches = shape.packing, shape.product, shape.halo, shape.halo.source.reaches
    order, vector_starts = _column_order(product.columns, shape.store_width)
    loaded = np.arange(0, product.columns, PIECE) if shape.weights_access == "across_columns" else order
    parts, a_steps, weights, columns, first_step, b_start = [], [], [], [], 0, 0
    has_zeros = (
        packing.pack > 1 or (shape.output.merged and phases_differ(shape.output.axes)) or halo.source.loads_spare_taps
    )
    for numbers in itertools.product(*(range(len(reach.offsets)) for reach in reaches)):
        pieces, at, is_real = _pieces(shape, numbers)
        has_zeros |= not is_real.all()
        a_steps.append(descriptors(at[::2], at[1::2] - at[::2]))
        for pack, across in itertools.product(range(packing.packs), range(shape.column_parts)):
            first = across * product.columns
            columns.append(shape.output.columns(*_columns(shape, numbers, pack, first + order[vector_starts])))
            parts.append((first_step, len(pieces) // 2, pack * shape.pack_pieces, b_start))
            b_start += len(pieces) * product.columns * shape.chunks
            own = _columns(shape, numbers, pack, first + loaded)
            for chunk in range(shape.chunks):
                planes, channels = (chunk * shape.chunk_planes, 0) if shape.chunk_planes else (0, chunk * halo.channels)
                inputs = channels + PIECE * (pack * shape.pack_pieces + pieces[:, 3])
                weights.append(_weights_pieces(shape, pieces[:, :3] + (planes, 0, 0), inputs, is_real, own))
        first_step += len(pieces) // 2

    places, slots = _runs_by_slab(halo)
    shared = joined(shape.output.runs(places).tobytes(), np.concatenate(columns).tobytes(), halo.table())
    a_tiles = descriptors(slots[::8], 0, slots[1::8] - slots[::8])
    return Tables(shared, np.concatenate(weights), np.array(parts, "u4"), a_tiles, np.concatenate(a_steps), has_zeros)


def _runs_by_slab(halo: Halo) -> tuple[Array, Array]:
    places, slots = halo.runs()
    order = np.moveaxis(np.arange(len(slots)).reshape(*halo.tile[:3], -1), halo.tile.slab_axis, 3).ravel()
    return places[order], slots[order]


class _Columns(NamedTuple):
    """Those of a part."""

    phases: Array  # (D, H, W)
    channels: Array  # of the slice
    exists: Array


def _column_order(columns: int, store_width: int) -> tuple[Array, Array]:
    """What each column holds, so that a lane's pairs make up vectors; and where each lane's each vector starts."""
    order = np.arange(columns).reshape(-1, 4, max(store_width // 2, 1), 2).transpose(0, 2, 1, 3).ravel()
    by_lane = np.arange(columns).reshape(-1, 4, 2).transpose(0, 2, 1).reshape(-1, 4)
    return order, by_lane[::store_width].ravel()


def _columns(shape: Shape, numbers: Ints, pack: int, wanted: Array) -> _Columns:
    """`wanted` counts the channels of a pack, in the phase with these `numbers` or in one phase after another."""
    output, channels = shape.output, shape.packing.outputs
    count, channel = np.divmod(wanted, channels)
    if output.merged:
        phases = np.stack(np.unravel_index(count % output.merged_phases, output.phases), 1)
    else:
        phase = [axis.runs[number].phase for axis, number in zip(output.axes, numbers, strict=True)]
        phases = np.broadcast_to(phase, (len(wanted), 3))
    return _Columns(phases, pack * channels + channel, count < output.merged_phases)


def _pieces(shape: Shape, numbers: Ints) -> tuple[Array, Array, Array]:
    """The pieces of K in a phase, in the order of the halo: as (D, H, W, piece), as bytes, and which are real."""
    offsets = (reach.offsets[number] for reach, number in zip(shape.halo.source.reaches, numbers, strict=True))
    pieces = np.array(list(itertools.product(*offsets, range(shape.pack_pieces))), np.int64).reshape(-1, 4)
    at, count = shape.halo.piece_bytes(pieces[:, :3], pieces[:, 3]), len(pieces)
    numbered = np.arange(count + count % 2)
    order = np.argsort(at)[np.minimum(numbered, count - 1)]
    return pieces[order], at[order], numbered < count


def _weights_pieces(shape: Shape, offsets: Array, inputs: Array, is_real: Array, columns: _Columns) -> Array:
    """`WeightsPiece` for each piece of K, which starts at `offsets` and `inputs`, and each column."""
    source, packing, strides = shape.halo.source, shape.packing, shape.weights_strides
    group, in_group = np.divmod(columns.channels, packing.group_outputs)
    channel = inputs[:, None] - group * packing.group_inputs
    offset = group * strides.group + in_group * strides.output + channel * strides.input
    mask = _bits(channel, source.piece_channels, packing.group_inputs) * (is_real[:, None] & columns.exists)
    for axis, reach in enumerate(source.reaches):
        _, count, first_tap, first_offset = np.array(sorted(reach.taps.runs))[columns.phases[:, axis]].T
        index = (offsets[:, axis, None] - first_offset) // reach.taps.offset_step
        offset = offset + (first_tap + index * reach.taps.tap_step) * strides.taps[axis]
        mask = mask & _bits(index, source.piece_taps * (axis == 2), count)
    table = np.empty(mask.shape, _WEIGHTS_PIECE)
    table["offset"], table["channel"], table["mask"] = np.where(mask, offset, 0), columns.channels, mask
    return table.ravel()


def _bits(first: Array, steps: Array, count: int | Array) -> Array:
    """A bit for each of `first + steps` that is from 0 up to `count`."""
    below = (steps < np.arange(PIECE + 1)[:, None]) @ (1 << np.arange(PIECE))
    return below.take(count - first, mode="clip") & ~below.take(-first, mode="clip")
