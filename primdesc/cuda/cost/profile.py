"""`Profile`: how fast a card is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

# Multiply-adds of one SM in a cycle, by compute capability: 16-bit mma.sync, f32 and f64. No attribute has them.
_RATES = {80: (1024, 64, 32), 87: (1024, 128, 2), 90: (1280, 128, 64), 100: (1024, 128, 64), 103: (1024, 128, 2)}
_RATES_OF_OTHERS = 512, 128, 2


@dataclass(frozen=True)
class Profile:
    """The peak rates of a card. Every fitted cost is scaled by one of them, from the card that it was fitted on."""

    clock: float  # cycles in a microsecond
    bandwidth: float  # bytes of device memory in a microsecond
    l2_bytes: int
    mma_rate: float  # multiply-adds of one SM in a microsecond: 16-bit mma.sync,
    f32_rate: float  # f32,
    f64_rate: float  # and f64

    @classmethod
    def of(cls, sm: int, megahertz: float, gigabytes_per_second: float, l2_bytes: int) -> Self:
        """Return the profile of a card with this compute capability and these figures from its data sheet."""
        mma, f32, f64 = (rate * megahertz for rate in _RATES.get(sm, _RATES_OF_OTHERS))
        return cls(megahertz, gigabytes_per_second * 1e3, l2_bytes, mma, f32, f64)

    @classmethod
    def from_attributes(cls, sm: int, attributes: Mapping[str, int]) -> Self:
        """Return the profile that CuPy's device attributes describe. A rate that they lack is the reference card's."""
        megahertz = attributes.get("ClockRate", 0) / 1e3
        transfers = 2 * attributes.get("MemoryClockRate", 0) / 1e6  # in a nanosecond, on both edges of the clock
        gigabytes = round(transfers * attributes.get("GlobalMemoryBusWidth", 0) / 8)
        return cls.of(
            sm, megahertz or REFERENCE.clock, gigabytes or REFERENCE.bandwidth / 1e3, attributes["L2CacheSize"]
        )

    @property
    def f64_slowdown(self) -> float:
        """How many times longer a multiply-add takes in f64 than in f32."""
        return self.f32_rate / self.f64_rate


REFERENCE = Profile.of(sm=90, megahertz=1980, gigabytes_per_second=4814, l2_bytes=60 * 2**20)  # an H200
