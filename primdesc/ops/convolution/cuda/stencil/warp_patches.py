"""What a warp sums on tensor cores in depthwise backward weights: see kernels/conv/stencil/weights_mma.cu."""

import functools
from dataclasses import dataclass

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.ops.convolution.cuda.stencil.axes import PatchAxis, even_share
from primdesc.ops.convolution.cuda.stencil.patch import Patch
from primdesc.ops.convolution.cuda.stencil.stencil import Stencil, has_planes

_LANES = 8
_COLUMNS, _STRIDED_COLUMNS = (14, 8), (4,)  # with more, too few tiles would fit on an SM
_MAX_PRODUCTS = 32  # of four registers each


@dataclass(frozen=True)
class WarpPatch(Patch):
    """One row of positions of 8 channels. A warp takes 16 at once."""

    by_warps = True
    workers = 32
    batch = 16

    @property
    def name(self) -> str:
        """Its part of a variant's name."""
        return f"mma{self.axes[2].outputs}"

    @property
    def products(self) -> int:
        """Those that each pair of positions adds to."""
        d, h, w = self.axes
        return d.chunk * h.chunk * _reach(w)

    @functools.cached_property
    def sums(self) -> int:
        """Those that a thread hands over at the end."""
        return self.chunk_taps

    @functools.cached_property
    def registers(self) -> int:
        """About what a thread needs."""
        return 4 * self.products + 2 * self.axes[2].outputs + 52

    @functools.cached_property
    def instructions(self) -> float:
        """For one chunk of 16 patches."""
        d, h, w = self.axes
        loads = w.outputs // 2 + d.chunk * h.chunk * ceil_div(w.span(w.chunk), 2)
        return 2 * (self.tensor_instructions + loads)

    @property
    def multiply_adds(self) -> int:
        """None of them are on CUDA cores."""
        return 0

    @property
    def tensor_instructions(self) -> int:
        """Those of them that run on tensor cores."""
        return self.axes[2].outputs // 2 * self.products


def warp_patch(stencil: Stencil) -> WarpPatch | None:
    """The one that fits the rows best, if the problem suits tensor cores."""
    source, gradient = stencil.input, stencil.output
    halves = source.dtype == gradient.dtype and source.dtype in (DataType.f16, DataType.bf16)
    halves &= stencil.accumulator == DataType.f32
    if not (stencil.for_weights and stencil.depthwise and halves) or stencil.in_planes or has_planes(gradient):
        return None
    d, h, w = stencil.axes
    widths = _COLUMNS if w.step == 1 else _STRIDED_COLUMNS
    columns = min(widths, key=lambda n: ceil_div(w.length, n) * (n + w.kernel))
    row = PatchAxis(w, columns, even_share(w.kernel, max(_MAX_PRODUCTS // 2 - w.step, 1)))
    rows = _MAX_PRODUCTS // _reach(row)
    if not rows or (d.kernel > 1 and d.kernel * h.kernel > rows):  # a volume's taps are better off on CUDA cores
        return None
    return WarpPatch(stencil, _LANES, (PatchAxis(d, 1, d.kernel), PatchAxis(h, 1, even_share(h.kernel, rows)), row))


def _reach(row: PatchAxis) -> int:
    return row.axis.step + (row.chunk - 1) * row.axis.dilation + 1
