"""The tilings of kernels/conv/wgmma/data.cu that a layer may have.

They follow from its channels alone. With the two that split K and the kernel that adds up splits there are eight, which
is all that a channels-last layer builds at any batch and image size.
"""

import functools
import math

from primdesc.cuda.epilogue.stores import Epilogue, rows_epilogue, warpgroup_epilogue
from primdesc.cuda.gemm.wgmma.pipeline import SLICE, Tiling
from primdesc.cuda.plan.tensor_map import ROW_BYTES
from primdesc.ops.convolution.cuda.phases import taps_by_phase
from primdesc.ops.convolution.cuda.wgmma.data_gemm import DataGemm
from primdesc.ops.convolution.cuda.wgmma.im2col import Unfolded

LARGE, SMALL = Tiling(128, 128, "p"), Tiling(64, 64, "p")
_DEEP, _NARROW = Tiling(64, 128, "c", consumers=3), Tiling(128, 64, "p")
# A layer has one of these two: the tall one only with short rows, as else it leaves too few stages.
_TALL, _WIDE = Tiling(256, 64, "p"), Tiling(64, 256, "c")
_OTHER_LARGE = Tiling(128, 160, "p")  # in place of the wide one where it fits, as another way to fill whole waves

_OTHER_WIDTHS = {64: (32,), 128: (160, 96), 256: (192,)}  # that a tile takes instead, if they fit the channels better
_MIN_K_BYTES_FOR_HALF_BOXES = 512  # their shorter rows take longer to store, which a long sum hides


def whole_tilings(gemm: DataGemm) -> dict[Tiling, Epilogue]:
    """Those that do not split K."""

    @functools.cache
    def epilogue_for(spare_channels: int) -> Epilogue | None:
        return warpgroup_epilogue(gemm.target, spare_channels)

    plain_epilogue, taps = epilogue_for(0) or rows_epilogue(gemm.target), taps_by_phase(gemm.axes)
    is_long = sum(taps) / len(taps) * gemm.channel_bytes >= _MIN_K_BYTES_FOR_HALF_BOXES
    found = {}
    for plain in (LARGE, _DEEP, _NARROW, SMALL, _WIDE if gemm.k_bytes == ROW_BYTES else _TALL):
        tiling = _fitted(plain, gemm.target.channels)
        if plain == _WIDE and gemm.target.channels % _OTHER_LARGE.n == 0 and _reads_rows_by_tma(gemm):
            tiling = _OTHER_LARGE
        spare = -tiling.n % SLICE
        epilogue = epilogue_for(spare) if spare and (is_long or tiling.n < SLICE) else None
        if epilogue is None:
            tiling, epilogue = plain if spare else tiling, plain_epilogue
        if is_usable(gemm, tiling, epilogue.is_heavy):
            found[tiling] = epilogue
    return found


def is_usable(gemm: DataGemm, tiling: Tiling, is_heavy: bool = False) -> bool:
    """Not half empty, and with registers left for a second set of sums, or for a heavy epilogue."""
    has_registers = tiling.consumers == 2 and tiling.group_rows * tiling.group_columns <= 64 * 128
    return tiling.n < gemm.target.channels + SLICE and (has_registers or not (gemm.promotes or is_heavy))


def _reads_rows_by_tma(gemm: DataGemm) -> bool:
    """Transposed weights come in whole slices, and a copied input is worth sharing among as many columns as can be."""
    return not gemm.transposed and isinstance(gemm.input, Unfolded)


def _fitted(tiling: Tiling, channels: int) -> Tiling:
    """With the width that wastes fewer columns, unless it needs too many more tiles for that."""

    def covered(width: int, overhead: int = 0) -> int:
        return math.ceil(channels / width) * (width + overhead)

    if tiling.n >= channels + SLICE:
        return tiling
    widths = [width for width in _OTHER_WIDTHS[tiling.n] if covered(width) < covered(tiling.n)]
    if tiling == _NARROW and 2 * SLICE < channels < 3 * SLICE:
        widths = [96]  # two tiles for three, with no more waste
    return tiling._replace(group_columns=min([tiling.n, *widths], key=lambda width: covered(width, SLICE // 2)))
