"""The shapes of a block's work, and what they need of an SM."""

from typing import NamedTuple


class Tiling(NamedTuple):
    """Warps of `warp_rows` by `warp_columns`, and a ring of `stages` steps, each `step_bytes` along the terms.

    Registers are shared out so that an SM can hold `occupancy` blocks. A warp of fewer than 64 columns is only for
    GEMMs that have no more than it has.
    """

    warps_down: int
    warps_across: int
    warp_rows: int
    warp_columns: int
    step_bytes: int
    stages: int
    occupancy: int

    @property
    def rows(self) -> int:
        """The rows of a block's tile."""
        return self.warps_down * self.warp_rows

    @property
    def columns(self) -> int:
        """The columns of a block's tile."""
        return self.warps_across * self.warp_columns

    @property
    def warps(self) -> int:
        """The warps of a block."""
        return self.warps_down * self.warps_across

    @property
    def name(self) -> str:
        """The start of a variant's name, such as 128x128x64w4s4."""
        return f"{self.rows}x{self.columns}x{self.step_bytes}w{self.warps}s{self.stages}"

    def shared_bytes(self, itemsize: int, index_bits: int, padded: bool) -> int:
        """Return the size of the stages and the tables of offsets. `padded` adds 16 bytes to each term's two lines."""
        padding = 32 * self.step_bytes // itemsize if padded else 0
        offsets = self.rows + self.columns + 4 * 32 * self.warps
        return self.stages * ((self.rows + self.columns) * self.step_bytes + padding) + offsets * index_bits // 4


# Large, middling and small tiles. A layer takes one of each tier, chosen by its fixed extents alone, so that it
# needs few kernels whatever its varying extent. Of equals it takes the first.
Tiers = tuple[tuple[Tiling, ...], ...]

# Where both operands come in vectors of 16 bytes.
MMA_WIDE_LOADS: Tiers = (
    (
        Tiling(2, 2, 64, 64, 128, 3, 2),
        Tiling(2, 2, 64, 64, 64, 4, 2),
        Tiling(4, 1, 64, 64, 64, 4, 2),
        Tiling(1, 4, 64, 64, 64, 4, 2),
    ),
    (
        Tiling(2, 2, 32, 64, 128, 3, 3),
        Tiling(4, 1, 32, 64, 128, 3, 3),
        Tiling(4, 1, 32, 32, 128, 3, 3),
        Tiling(4, 1, 32, 16, 128, 3, 3),
    ),
    (Tiling(4, 1, 16, 64, 128, 3, 4), Tiling(1, 4, 16, 64, 64, 3, 3)),
)
# Smaller loads need more registers for their offsets and their data.
MMA_NARROW_LOADS: Tiers = (
    (Tiling(4, 2, 32, 64, 64, 3, 1),),
    (
        Tiling(2, 2, 32, 64, 64, 3, 2),
        Tiling(4, 1, 32, 64, 64, 3, 2),
        Tiling(4, 1, 32, 32, 64, 3, 3),
        Tiling(4, 1, 32, 16, 64, 3, 4),
    ),
    (Tiling(4, 1, 16, 64, 64, 3, 4), Tiling(1, 2, 16, 64, 64, 3, 4)),
)
FMA_F32: Tiers = (
    (Tiling(2, 2, 64, 64, 32, 3, 2), Tiling(4, 1, 64, 64, 32, 3, 2)),
    (
        Tiling(2, 2, 32, 64, 64, 2, 3),
        Tiling(4, 1, 32, 64, 64, 2, 3),
        Tiling(4, 1, 32, 32, 64, 3, 4),
        Tiling(4, 1, 32, 16, 64, 3, 4),
    ),
    (Tiling(4, 1, 16, 64, 64, 3, 4), Tiling(1, 2, 16, 64, 64, 3, 6)),
)
FMA_F64: Tiers = (
    (Tiling(4, 1, 32, 64, 64, 3, 2), Tiling(4, 1, 32, 16, 64, 3, 4)),
    (Tiling(4, 1, 16, 64, 64, 3, 3), Tiling(1, 2, 16, 64, 64, 3, 4)),
)
