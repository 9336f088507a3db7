"""`Gemm`: a problem for kernels/gemm/wgmma/scheduler.cuh, before a tiling is chosen."""

from dataclasses import dataclass

from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.epilogue.target import Target
from primdesc.cuda.gemm.wgmma.pipeline import Tiling
from primdesc.cuda.plan.operands import Operand
from primdesc.cuda.plan.sliced import Sliced
from primdesc.ir.tensor import Ints

INSTRUCTION_K_BYTES = 32
_MAX_UNPROMOTED_TERMS = 8192  # each instruction may drop 2**-13 of the sum, and 256 of them half a step of e4m3


@dataclass(frozen=True)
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

    @property
    def run_bytes(self) -> int:
        """The size of a run of K."""
        return self.run_length * self.a.tensor.dtype.itemsize

    @property
    def k_bytes(self) -> int:
        """The size of a step along K: the least that holds a run, as TMA is slow to fill the rest with zeros."""
        return 32 if self.run_bytes <= 32 else 64 if self.run_bytes <= 64 else 128

    @property
    def run_steps(self) -> int:
        """The steps along K for each run."""
        return ceil_div(self.run_bytes, self.k_bytes)

    @property
    def steps(self) -> int:
        """The steps along K in the first phase."""
        return self.runs[0] * self.run_steps

    @property
    def short_k_bytes(self) -> int:
        """The bytes that the last step of a run multiplies."""
        return (round_up(self.run_bytes, INSTRUCTION_K_BYTES) - 1) % self.k_bytes + 1

    @property
    def promotes(self) -> bool:
        """Whether each step's sum is added in f32: fp8 tensor cores are precise enough only for short fp8 sums."""
        is_long = self.run_length * sum(self.runs) > _MAX_UNPROMOTED_TERMS
        return self.a.tensor.dtype.is_fp8 and (is_long or not self.target.tensor.dtype.is_fp8)

    @property
    def memory_bytes(self) -> int:
        """The bytes that must cross from and to device memory."""
        a, output = self.a.tensor, self.target.tensor
        read = min(a.size, self.target.lines * self.target.width * sum(self.runs) * self.run_length)
        written = output.size * (1 + bool(self.target.residuals))
        return (read + self.b.tensor.size) * a.dtype.itemsize + written * output.dtype.itemsize

    def tiles(self, tiling: Tiling) -> tuple[int, int]:
        """Return the number of tiles down the rows and across the columns of one product."""
        return ceil_div(self.target.width, tiling.m), ceil_div(self.target.channels, tiling.n)
