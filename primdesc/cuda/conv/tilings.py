"""The tilings of the implicit GEMM, and the cost model that ranks them without running anything."""

from typing import NamedTuple

from primdesc.cuda.device import DeviceInfo


class Tiling(NamedTuple):
    """`consumers` warpgroups each hold `group_rows` pixels by `n` channels: of one tile, or in pingpong of two."""

    group_rows: int
    n: int
    pingpong: bool = False
    consumers: int = 2

    @property
    def m(self) -> int:
        """The pixels of a tile."""
        return self.group_rows if self.pingpong else self.consumers * self.group_rows

    @property
    def name(self) -> str:
        """Such as 128x128p for pingpong, or 128x256c for cooperative."""
        return f"{self.m}x{self.n}{'p' if self.pingpong else 'c'}"


TILINGS = (
    Tiling(128, 128, pingpong=True),
    Tiling(64, 256, pingpong=True),
    Tiling(64, 192, pingpong=True),
    Tiling(64, 128, pingpong=True),
    Tiling(256, 64, pingpong=True),
    Tiling(128, 64, pingpong=True),
    Tiling(64, 64, pingpong=True),
    Tiling(64, 256),
    Tiling(64, 192),
    Tiling(64, 128),
    Tiling(64, 64),
    Tiling(128, 128),
    Tiling(128, 64),
    Tiling(64, 128, consumers=3),
    Tiling(64, 192, consumers=3),
)


class Gemm(NamedTuple):
    """What the cost model knows of a problem."""

    pixels: int
    channels: int
    steps: int  # stages that a tile takes: taps times 64-channel slices
    memory_bytes: int  # that must cross from and to device memory


def estimated_cycles(gemm: Gemm, tiling: Tiling, stages: int, device: DeviceInfo) -> float:
    """The time of the busiest SM."""
    tiles = -(-gemm.pixels // tiling.m) * -(-gemm.channels // tiling.n)
    rounds = -(-tiles // device.sm_count)
    step = max(tiling.m * tiling.n / 32, (tiling.m + tiling.n) * 128 / 56)
    epilogue = tiling.group_rows * tiling.n / 16
    return rounds * gemm.steps * step + epilogue * (1 if tiling.pingpong else rounds)
