"""`Costs`: the constants that all cost models share, and the base of each model.

A model is a frozen dataclass whose fields are its fitted constants. Each is in microseconds on the reference card, or
is a ratio, and its annotation says how it scales to other cards:

    @dataclass(frozen=True)
    class StencilCosts(Costs):
        start: OnChip = 0.3  # until the first tile has landed
        multiply_add: ByF32 = 0.000198
        overlap: Ratio = 2.96

        def microseconds(self, work: Workload) -> float:
            on_chip = work.multiply_adds * self.multiply_add
            return self.launch + self.start + overlapped(self.overlap, on_chip, self.memory(work.nbytes))

    estimate = StencilCosts.on(device.profile).estimate(work)

`python -m benchmarks.fit_costs` fits every such constant to benchmarks/sweep.json, and writes it back into its class.
"""

import dataclasses
import functools
import math
from typing import Annotated, Any, NamedTuple, Self, TypeAlias

from primdesc.cuda.cost.profile import REFERENCE, Profile

# Microseconds that shrink as this rate of the profile grows.
OnChip: TypeAlias = Annotated[float, "clock"]
ByMma: TypeAlias = Annotated[float, "mma_rate"]
ByF32: TypeAlias = Annotated[float, "f32_rate"]
InMemory: TypeAlias = Annotated[float, "bandwidth"]
# These are the same on every card.
Fixed: TypeAlias = float  # microseconds
Ratio: TypeAlias = float


@dataclasses.dataclass(frozen=True)
class Costs:
    """What launches and device memory cost, in every model."""

    launch: Fixed = 1.35  # of a plan's first kernel
    next_launch: Fixed = 1.66
    megabyte: InMemory = 0.225  # from or to device memory

    @classmethod
    @functools.cache
    def on(cls, profile: Profile) -> Self:
        """Return the constants for a card."""
        constants = dict(vars(cls()))
        for field in dataclasses.fields(cls):
            for rate in getattr(field.type, "__metadata__", ()):
                constants[field.name] *= getattr(REFERENCE, rate) / getattr(profile, rate)
        return cls(**constants)

    def memory(self, nbytes: float) -> float:
        """Return the time in which this many bytes cross from or to device memory."""
        return nbytes * self.megabyte / 1e6

    def extra_pass(self, nbytes: float) -> float:
        """Return the time of one more kernel that is bound by memory, such as a copy or the sum of split-K."""
        return self.next_launch + self.memory(nbytes)

    def microseconds(self, work: Any) -> float:
        """Return the time of a workload. It must be plain arithmetic, as the fitter repeats it many times."""
        raise NotImplementedError

    def estimate(self, work: Any) -> "Estimate":
        """Return the time of a workload, in the form that a plan keeps for the fitter."""
        return Estimate(self.microseconds(work), self, work)


class Estimate(NamedTuple):
    """A time, with the model and the workload that gave it."""

    microseconds: float
    costs: Costs
    work: Any


def overlapped(norm: float, *times: float) -> float:
    """Return the time of things that run side by side. A `norm` of 1 adds them, and infinity takes the longest."""
    total = 0.0
    for time in times:
        total += time**norm
    return math.pow(total, 1 / norm)
