"""The shapes of a block's work, and what they need of an SM."""

from typing import NamedTuple

from primdesc.cuda.plan.device import DeviceInfo


class Tiling(NamedTuple):
    """Warps of `warp_rows` by `warp_columns`, and a ring of `stages` steps, each `step_bytes` along the terms.

    Registers are shared out so that an SM can hold `resident` blocks. A warp of fewer than 64 columns is only for
    GEMMs that have no more than it has.
    """

    warps_down: int
    warps_across: int
    warp_rows: int
    warp_columns: int
    step_bytes: int
    stages: int
    resident: int

    @property
    def rows(self) -> int:
        """Of a block's tile."""
        return self.warps_down * self.warp_rows

    @property
    def columns(self) -> int:
        """Of a block's tile."""
        return self.warps_across * self.warp_columns

    @property
    def warps(self) -> int:
        """Of a block."""
        return self.warps_down * self.warps_across

    @property
    def name(self) -> str:
        """As in a variant."""
        return f"{self.rows}x{self.columns}x{self.step_bytes}w{self.warps}s{self.stages}"

    def shared_bytes(self, itemsize: int, index_bits: int, padded: bool) -> int:
        """The stages, then the tables of places. With `padded`, each term's two lines have 16 bytes more."""
        padding = 32 * self.step_bytes // itemsize if padded else 0
        places = self.rows + self.columns + 4 * 32 * self.warps
        return self.stages * ((self.rows + self.columns) * self.step_bytes + padding) + places * index_bits // 4

    def blocks_per_sm(self, shared_bytes: int, device: DeviceInfo) -> int:
        """0 if not even one fits."""
        return min(self.resident, device.blocks_that_fit(shared_bytes))


# Large, middling and small tiles. A layer takes one of each tier, chosen by its channels alone, so that its batch and
# image sizes need few kernels between them. Of equals it takes the first.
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
# Smaller loads need more registers for their places and their data.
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
