"""The tables of kernels/conv/halo/data.cu: its runs, columns and steps, and where each piece of B is in the weights."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.ir.tensor import Ints
from primdesc.ops.convolution.cuda.halo.data_tilings import Tiling
from primdesc.ops.convolution.cuda.halo.halos import PIECE, joined
from primdesc.ops.convolution.cuda.halo.mma import descriptors
from primdesc.ops.convolution.cuda.halo.tiles import RUN
from primdesc.ops.convolution.cuda.phases import gemm_weights, phases_differ

_RUN = np.dtype([("offset", "i4"), ("coord", "u4")])
_COLUMN = np.dtype([("offset", "i8"), ("margin", "u4"), ("channel", "u2"), ("phase", "u2")])
_WEIGHTS_PIECE = np.dtype([("offset", "i4"), ("channel", "u2"), ("mask", "u2")])
_COORD_BITS, _PHASE_BITS = (1 << 24, 1 << 17, 1 << 10, 1), (1 << 10, 1 << 5, 1)
_NO_CHANNEL = 2**16 - 1


class _Columns(NamedTuple):
    """Some columns of B."""

    phases: Array  # (D, H, W)
    channels: Array  # of the slice
    exists: Array


class Tables:
    """The tables for shared memory, for the weights, and among the parameters. Parts go by phase, pack and columns."""

    def __init__(self, tiling: Tiling) -> None:
        self._tiling, conv = tiling, tiling.output.conv
        packing, columns, halo, source = tiling.packing, tiling.mma.columns, tiling.halo, tiling.halo.source
        self.group_stride = conv.weights_group_stride
        _, self.output_stride, self._input_stride, *self._tap_strides = gemm_weights(conv).strides
        self.weights_access = self._weights_access()
        self._piece_taps, self._piece_channels = source.piece_values()
        w = source.axes[2]
        along_w = self._piece_taps * w.taps.tap_step * self._tap_strides[2]
        self.weight_steps = np.asarray(self._piece_channels * self._input_stride + along_w, np.int32)

        # Whether some value of the input meets a weight that the problem does not have.
        spare_taps = w.lower < w.taps.offset_range[0] or any(run.taps % source.loaded_taps for run in w.taps.runs)
        self.has_zeros = packing.pack > 1 or spare_taps or (tiling.output.merged and phases_differ(tiling.output.taps))

        # The columns are permuted so that a lane's pairs make up vectors.
        order = np.arange(columns).reshape(-1, 4, max(tiling.store_width // 2, 1), 2).transpose(0, 2, 1, 3).ravel()
        vector_starts = order.reshape(-1, 4, 2).transpose(0, 2, 1).reshape(-1, 4)[:: tiling.store_width].ravel()
        loaded = np.arange(0, columns, PIECE) if self.weights_access == "across_columns" else order
        parts, a_steps, weights, stored, first_step, b_start = [], [], [], [], 0, 0
        for runs in itertools.product(*(range(len(axis.offsets)) for axis in source.axes)):
            pieces, at, is_real = self._pieces(runs)
            self.has_zeros |= not is_real.all()
            a_steps.append(descriptors(at[::2], at[1::2] - at[::2]))
            for pack, part in itertools.product(range(packing.packs), range(tiling.column_parts)):
                stored.append(self._column_table(self._columns(runs, pack, part * columns + vector_starts)))
                parts.append((first_step, len(pieces) // 2, pack * tiling.pack_pieces, b_start))
                b_start += len(pieces) * columns * tiling.chunks
                own = self._columns(runs, pack, part * columns + loaded)
                for chunk in range(tiling.chunks):
                    inputs = PIECE * (pack * tiling.pack_pieces + pieces[:, 3])
                    inputs += 0 if tiling.chunk_planes else chunk * halo.channels
                    offsets = pieces[:, :3] + (chunk * tiling.chunk_planes, 0, 0)
                    weights.append(self._weights_table(offsets, inputs, is_real, own))
            first_step += len(pieces) // 2

        run_table, run_bytes = self._runs()
        self.shared = joined(run_table.tobytes(), *(table.tobytes() for table in stored), halo.table())
        self.a_tiles = descriptors(run_bytes[::8], 0, run_bytes[1::8] - run_bytes[::8])
        self.weights, self.parts, self.a_steps = np.concatenate(weights), np.array(parts, "u4"), np.concatenate(a_steps)

    def _weights_access(self) -> str:
        """Return the `WeightsAccess` that the strides of the weights allow."""
        packing, fold = self._tiling.packing, self._tiling.halo.source.fold
        common = math.gcd(PIECE, self.group_stride, *self._tap_strides)
        if self._input_stride == fold == 1 and math.gcd(common, packing.group_inputs, self.output_stride) == PIECE:
            return "along_k"
        across = self.output_stride == 1 and math.gcd(common, packing.group_outputs, self._input_stride) == PIECE
        return "across_columns" if across else "singly"

    def _runs(self) -> tuple[Array, Array]:
        """Return each `Run` and its bytes into the halo, in eights along one axis, as an accumulator tile has them."""
        tile, (coords, at) = self._tiling.halo.tile, self._tiling.halo.runs()
        sizes = *tile[:3], tile.w // RUN
        axis = next(axis for axis in (2, 3, 0, 1) if sizes[axis] % 8 == 0)
        order = np.moveaxis(np.arange(len(at)).reshape(sizes), axis, 3).ravel()
        table = np.empty(len(at), _RUN)
        table["offset"], table["coord"] = coords @ self._tiling.output.grid_strides, coords @ _COORD_BITS
        return table[order], at[order]

    def _pieces(self, runs: Ints) -> tuple[Array, Array, Array]:
        """Return the pieces of K of a phase in the halo's order: as (D, H, W, piece), as bytes, and which are real."""
        halo = self._tiling.halo
        offsets = (axis.offsets[run] for axis, run in zip(halo.source.axes, runs, strict=True))
        pieces = np.array(list(itertools.product(*offsets, range(self._tiling.pack_pieces))), np.int64).reshape(-1, 4)
        at, count = halo.piece_bytes(pieces), len(pieces)
        numbers = np.arange(count + count % 2)
        order = np.argsort(at)[np.minimum(numbers, count - 1)]
        return pieces[order], at[order], numbers < count

    def _columns(self, runs: Ints, pack: int, wanted: Array) -> _Columns:
        """Describe the `wanted` channels of a pack, in the phase of these runs of taps, or in all merged ones."""
        output, channels = self._tiling.output, self._tiling.packing.outputs
        count, channel = np.divmod(wanted, channels)
        if output.merged:
            phases = np.stack(np.unravel_index(count % output.merged_phases, output.phases), 1)
        else:
            phase = [axis.runs[run].phase for axis, run in zip(output.taps, runs, strict=True)]
            phases = np.broadcast_to(phase, (len(wanted), 3))
        return _Columns(phases, pack * channels + channel, count < output.merged_phases)

    def _column_table(self, columns: _Columns) -> Array:
        """Return the `Column` of each vector that starts at one of `columns`."""
        output, tensor, (phases, channels, exists) = self._tiling.output, self._tiling.output.tensor, columns
        table, lasts = np.empty(len(channels), _COLUMN), (np.array(output.grid[1:]) - 1) * output.phases + phases
        table["offset"] = [tensor.offset_along(1, each) for each in channels.tolist()] + phases @ tensor.strides[2:]
        table["margin"], table["phase"] = (lasts >= tensor.dims[2:]) @ _COORD_BITS[1:], phases @ _PHASE_BITS
        table["channel"] = np.where(exists, channels, _NO_CHANNEL)
        return table

    def _weights_table(self, offsets: Array, inputs: Array, is_real: Array, columns: _Columns) -> Array:
        """Return the `WeightsPiece` of each piece of K, which starts at `offsets` and `inputs`, in each column."""
        packing = self._tiling.packing
        group, output = np.divmod(columns.channels, packing.group_outputs)
        channel = inputs[:, None] - group * packing.group_inputs
        offset = group * self.group_stride + output * self.output_stride + channel * self._input_stride
        mask = _bits(channel, self._piece_channels, packing.group_inputs) * (is_real[:, None] & columns.exists)
        for axis, taps in enumerate(self._tiling.output.taps):
            _, count, first_tap, first_offset = np.array(sorted(taps.runs))[columns.phases[:, axis]].T
            index = (offsets[:, axis, None] - first_offset) // taps.offset_step
            offset = offset + (first_tap + index * taps.tap_step) * self._tap_strides[axis]
            mask = mask & _bits(index, self._piece_taps * (axis == 2), count)
        table = np.empty(mask.shape, _WEIGHTS_PIECE)
        table["offset"], table["channel"], table["mask"] = np.where(mask, offset, 0), columns.channels, mask
        return table.ravel()


def _bits(first: Array, steps: Array, count: int | Array) -> Array:
    """Return a bit for each of `first + steps` that is from 0 up to `count`."""
    below = (steps < np.arange(PIECE + 1)[:, None]) @ (1 << np.arange(PIECE))
    return below.take(count - first, mode="clip") & ~below.take(-first, mode="clip")
