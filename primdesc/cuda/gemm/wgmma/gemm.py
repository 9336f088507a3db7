"""`Gemm`: a problem for kernels/gemm/wgmma/scheduler.cuh, and the tilings that it may have."""

import functools
from dataclasses import dataclass, replace

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.epilogue.stores import Epilogue, boxes_epilogue, rows_epilogue, runs_epilogue
from primdesc.cuda.epilogue.target import Target
from primdesc.cuda.gemm.wgmma.pipeline import SLICE, Tiling
from primdesc.cuda.plan.sliced import Sliced
from primdesc.cuda.plan.tensor_map import ROW_BYTES, Operand
from primdesc.ir.tensor import Ints

INSTRUCTION_K_BYTES = 32
_MAX_UNPROMOTED_TERMS = 8192  # each instruction may drop 2**-13 of the sum, and 256 of them half a step of e4m3

# The tilings follow from N and K alone. With the two that split K and the kernel that adds up splits there are eight,
# which is all that a layer builds whatever its M.
LARGE, SMALL = Tiling(128, 128, "p"), Tiling(64, 64, "p")
_DEEP, _NARROW = Tiling(64, 128, "c", consumers=3), Tiling(128, 64, "p")
# A layer has one of these two: the tall one only with short rows, as else it leaves too few stages.
_TALL, _WIDE = Tiling(256, 64, "p"), Tiling(64, 256, "c")
_OTHER_LARGE = Tiling(128, 160, "p")  # instead of the wide one where it fits, as another way to fill whole waves

_OTHER_WIDTHS = {64: (32,), 128: (160, 96), 256: (192,)}  # that a tile takes instead, if they fit the columns better
_MIN_K_BYTES_FOR_HALF_BOXES = 512  # their shorter rows take longer to store, which a long sum hides


@dataclass
class Gemm:
    """A batch of products A times B, one for each line of `target`, whose pixels are the rows.

    K comes in runs of `run_length` contiguous elements, and `runs` has their number in each phase of the target. Plain
    matrices have one run. The axes of B's map are (k, run, column, batch), or if transposed (column, run, k, batch).
    """

    a: Operand | Sliced
    b: Operand
    target: Target
    run_length: int
    runs: Ints = (1,)
    transposed: tuple[bool, bool] = (False, False)  # whether K is not innermost, which only 16-bit types allow
    extra_a_rows: float = 0.0  # what loading 128 bytes of A costs beyond a plain row's load, counted in those
    is_layer: bool = True  # whether it is a convolution's, which keeps to a few kernels whatever its M

    def __post_init__(self) -> None:
        a, output, terms = self.a.tensor, self.target.tensor, self.run_length * sum(self.runs)
        self.run_bytes = self.run_length * a.dtype.itemsize
        # A step along K is the least that holds a run, as TMA is slow to fill the rest with zeros.
        self.k_bytes = 32 if self.run_bytes <= 32 else 64 if self.run_bytes <= 64 else 128
        self.short_k_bytes = (round_up(self.run_bytes, INSTRUCTION_K_BYTES) - 1) % self.k_bytes + 1  # a run's last
        self.run_steps = ceil_div(self.run_bytes, self.k_bytes)
        self.steps = self.runs[0] * self.run_steps  # of the first phase
        # Each step's sum is then added in f32: fp8 tensor cores are precise enough only for short fp8 sums.
        self.promotes = a.dtype.is_fp8 and (terms > _MAX_UNPROMOTED_TERMS or not output.dtype.is_fp8)
        read = min(a.size, self.target.lines * self.target.width * terms) + self.b.tensor.size
        written = output.size * (1 + bool(self.target.residuals))
        self.memory_bytes = read * a.dtype.itemsize + written * output.dtype.itemsize

        # The rest is for the cost model, and is the same for every tiling.
        self.tile_k, self.mean_steps = (
            self.k_bytes // a.dtype.itemsize,
            sum(self.runs) * self.run_steps / len(self.runs),
        )
        self.a_rows = 1 + self.extra_a_rows * self.k_bytes / ROW_BYTES  # what a row of A costs, counted in plain ones
        if isinstance(self.a, Operand) and self.run_bytes % self.k_bytes:
            self.a_rows += 0.8 / self.run_steps  # a row that TMA must fill up with zeros takes it nearly twice as long
        self.a_straddling = self.a.straddling(self.tile_k, self.run_length * (self.target.groups > 1))
        self.b_straddling = self.b.straddling(self.tile_k)  # unless it is transposed

    def tiles(self, tiling: Tiling) -> tuple[int, int]:
        """Return the number of tiles down the rows and across the columns of one product."""
        return ceil_div(self.target.width, tiling.m), ceil_div(self.target.channels, tiling.n)


def whole_tilings(gemm: Gemm) -> dict[Tiling, Epilogue]:
    """Return the tilings for an unsplit K, each with its epilogue."""
    target, columns = gemm.target, gemm.target.channels
    plain_epilogue = boxes_epilogue(target) or rows_epilogue(target)
    by_spare: dict[int, Epilogue | None] = {}
    is_long = sum(gemm.runs) / len(gemm.runs) * gemm.run_bytes >= _MIN_K_BYTES_FOR_HALF_BOXES
    # A transposed B comes in whole slices, and a copied A is worth sharing among as many columns as can be.
    takes_any_width = not gemm.transposed[1] and isinstance(gemm.a, Operand)
    found = {}
    for plain, tiling in _tilings(columns, gemm.k_bytes == ROW_BYTES, takes_any_width):
        spare, epilogue = -tiling.n % SLICE, None
        if spare and (is_long or tiling.n < SLICE):
            epilogue = by_spare[spare] = by_spare.get(spare) or boxes_epilogue(target, spare)
        if epilogue is None:
            tiling, epilogue = plain if spare else tiling, plain_epilogue
        if _gains_from_runs(gemm, epilogue):
            runs = runs_epilogue(target, tiling.group_columns)
            epilogue = runs if runs and is_usable(gemm, tiling, runs.is_heavy) else epilogue
        if is_usable(gemm, tiling, epilogue.is_heavy):
            found[tiling] = epilogue
    return found


def is_usable(gemm: Gemm, tiling: Tiling, is_heavy: bool = False) -> bool:
    """Return whether a tile is not half empty, and leaves registers for any promotion or heavy epilogue."""
    has_registers = not (gemm.promotes or is_heavy) or (tiling.consumers == 2 and tiling.slabs <= 2)
    return has_registers and tiling.n < gemm.target.channels + SLICE


def _gains_from_runs(gemm: Gemm, epilogue: Epilogue) -> bool:
    """Return whether an epilogue stores narrow vectors. A layer keeps its slices, and so does a prefetched operand."""
    if epilogue.sliced:
        return not (gemm.is_layer or epilogue.prefetches)
    return not epilogue.by_tma and epilogue.store_width < 4


@functools.lru_cache(maxsize=256)
def _tilings(columns: int, has_long_rows: bool, takes_any_width: bool) -> list[tuple[Tiling, Tiling]]:
    """Return each tiling that is not half empty, as it is and with the width that fits the columns."""
    pairs = []
    for plain in (LARGE, _DEEP, _NARROW, SMALL, _WIDE if has_long_rows else _TALL):
        if plain is _WIDE and columns % _OTHER_LARGE.n == 0 and takes_any_width:
            pairs.append((plain, _OTHER_LARGE))
        elif plain.n < columns + SLICE:
            pairs.append((plain, _fitted(plain, columns)))
    return pairs


def _fitted(tiling: Tiling, columns: int) -> Tiling:
    """Give it the width that wastes fewer columns, unless it needs too many more tiles for that."""

    def covered(width: int, overhead: int = 0) -> int:
        return ceil_div(columns, width) * (width + overhead)

    widths = [width for width in _OTHER_WIDTHS[tiling.n] if covered(width) < covered(tiling.n)]
    if tiling == _NARROW and 2 * SLICE < columns < 3 * SLICE:
        widths = [96]  # two tiles for three, with no more waste
    best = min([tiling.n, *widths], key=lambda width: covered(width, SLICE // 2))
    return tiling if best == tiling.n else replace(tiling, group_columns=best)
