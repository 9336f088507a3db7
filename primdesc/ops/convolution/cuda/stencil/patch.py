"""What one thread sums in its registers, and how many instructions that takes."""

import functools
import math
from dataclasses import dataclass
from typing import ClassVar

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ops.convolution.cuda.stencil.axes import PatchAxis
from primdesc.ops.convolution.cuda.stencil.stencil import Stencil
from primdesc.ops.convolution.cuda.stencil.views import patch_access


@dataclass(frozen=True)
class Patch:
    """`lanes` output channels at a box of positions."""

    stencil: Stencil
    lanes: int
    axes: tuple[PatchAxis, ...]
    whole_planes: bool = False  # whether it is read from those, and not from a tile with a halo

    by_warps: ClassVar[bool] = False
    workers: ClassVar[int] = 1  # the threads that share it
    batch: ClassVar[int] = 1  # the patches that they take at once

    @property
    def name(self) -> str:
        """Its part of a variant's name."""
        box = "x".join(str(a.outputs) for a in self.axes[not self.stencil.has_depth :])
        return f"{'planes' if self.whole_planes else self.lanes}x{box}"

    @property
    def input_lanes(self) -> int:
        """The input channels that are read at once."""
        return self.lanes if self.stencil.depthwise else 1

    @functools.cached_property
    def outputs(self) -> int:
        """Its elements."""
        return self.lanes * math.prod(a.outputs for a in self.axes)

    @functools.cached_property
    def chunks(self) -> int:
        """Of the taps of all the input channels of a group."""
        return self.stencil.group_inputs * math.prod(a.chunks for a in self.axes)

    @functools.cached_property
    def chunk_taps(self) -> int:
        """Of a whole chunk."""
        return math.prod(a.chunk for a in self.axes)

    @functools.cached_property
    def sums(self) -> int:
        """Those that stay in registers."""
        return self.lanes * self.chunk_taps if self.stencil.for_weights else self.outputs

    @functools.cached_property
    def unrolled(self) -> int:
        """The multiply-adds of a chunk."""
        return self.outputs * self.chunk_taps // math.prod(a.axis.spread for a in self.axes)

    @property
    def code(self) -> int:
        """The multiply-adds that are compiled. Outside backward weights, a short last chunk has its own."""
        taps = (a.chunk + (0 if self.stencil.for_weights else a.axis.kernel % a.chunk) for a in self.axes)
        return self.unrolled * math.prod(taps) // self.chunk_taps

    @functools.cached_property
    def tile_bytes(self) -> float:
        """A thread's share of a tile, without the halo."""
        s = self.stencil
        inputs = math.prod(a.advance for a in self.axes) * self.lanes * s.group_inputs / s.group_outputs
        nbytes = inputs * s.input.dtype.itemsize
        return (nbytes + self.outputs * s.output.dtype.itemsize) / self.chunks if s.for_weights else nbytes

    @property
    def row_weights(self) -> int:
        """The weights of a chunk's row, in whole vectors."""
        count = self.axes[2].chunk * self.lanes
        return count if count <= 2 else ceil_div(count, 4) * 4

    @property
    def set_weights(self) -> int:
        """The weights of all lanes: an odd number of vectors, so that neighbouring sets are in different banks."""
        return (ceil_div(self.chunks * self.axes[0].chunk * self.axes[1].chunk * self.row_weights, 4) | 1) * 4

    @functools.cached_property
    def registers(self) -> int:
        """About what a thread needs."""
        d, h, w = self.axes
        live_rows = min(d.chunk * h.chunk, d.outputs * h.outputs if d.chunk == 1 else d.outputs * h.chunk * h.outputs)
        other = live_rows * (w.outputs if self.stencil.for_weights else min(w.chunk, 8)) * self.lanes
        has_operands = any(operand.dims[4] > 1 for operand in self.stencil.conv.expression.operands)
        extras = self.stencil.for_weights + self.whole_planes + has_operands
        values = self.sums + min(w.span(w.chunk) * self.input_lanes, 40) + min(other, 72)
        return (values + 15) * self.stencil.conv.math.itemsize // 4 + 15 + 24 * extras

    @functools.cached_property
    def instructions(self) -> float:
        """For one patch, or in backward weights for one chunk of it."""
        s, (d, h, w) = self.stencil, self.axes
        columns = min(w.span(w.chunk), w.outputs * w.chunk)
        run = math.gcd(VECTOR_BYTES // s.input.dtype.itemsize, w.advance, w.chunk_advance) if s.in_planes else 1
        run, masks = (1, 1) if self.whole_planes else (run, 0)
        loads = (columns / run + (run > 1)) * self.input_lanes if s.in_planes else columns
        row = 1 + loads + columns * self.input_lanes * (_conversion(s.input.dtype) + masks)
        chunk = self.unrolled + d.span(d.chunk) * h.span(h.chunk) * row
        if s.for_weights:
            return chunk + self.outputs * (_conversion(s.output.dtype) + 1 / self.lanes + masks) + 45
        chunk += d.chunk * h.chunk * ceil_div(self.row_weights, 4) + 4
        taps = s.group_inputs * math.prod(a.axis.kernel for a in self.axes)
        stores = self.outputs / (1 if self.whole_planes else math.prod(patch_access(s.output, self.lanes, w)))
        return (
            chunk * taps / self.chunk_taps
            + self.outputs * (0.7 + 2 * len(s.conv.expression.operations))
            + 3 * stores
            + 60
        )

    @property
    def multiply_adds(self) -> int:
        """Those of them that do the work."""
        s = self.stencil
        return (
            self.unrolled if s.for_weights else self.unrolled * s.group_inputs * s.conv.window.taps // self.chunk_taps
        )

    @property
    def tensor_instructions(self) -> int:
        """Those of them that run on tensor cores."""
        return 0


def _conversion(dtype: DataType) -> float:
    return 0 if dtype == DataType.f32 else 2 if dtype.is_integer else 1
