"""What planners know of a GPU."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from primdesc.cuda.cost.profile import REFERENCE, Profile

WARP = 32  # threads
RESERVED_BYTES = 1024  # of an SM's shared memory, which the system takes for each block
_BANKS = 32


def bank_passes(words: Iterable[int]) -> int:
    """Return the passes over the banks in which a warp reaches these 4-byte words of shared memory."""
    counts = [0] * _BANKS
    for word in set(words):
        counts[word % _BANKS] += 1
    return max(counts)


@dataclass(frozen=True)
class DeviceInfo:
    """Plain facts, so that any GPU can be planned for on a machine that has none."""

    sm: int  # the compute capability, as in sm_90
    sm_count: int
    shared_bytes: int  # the most shared memory that a block can ask for
    # A cache blob is named by the repr, and does not depend on these two.
    max_cluster: int = field(default=8, repr=False)  # the most blocks of a cluster, from sm_90 on
    profile: Profile = field(default=REFERENCE, repr=False)

    @property
    def arch(self) -> str:
        """The compiler's target. wgmma needs sm_90a, whose code runs on sm_90 alone."""
        return "sm_90a" if self.sm == 90 else f"sm_{self.sm}"

    def allows_cluster(self, blocks: int) -> bool:
        """Whether this many blocks can be launched as one cluster."""
        return self.sm >= 90 and blocks <= self.max_cluster

    def blocks_that_fit(self, shared_bytes: int) -> int:
        """How many blocks with this much shared memory an SM has room for."""
        return (self.shared_bytes + RESERVED_BYTES) // (shared_bytes + RESERVED_BYTES)

    def shared_bytes_each(self, blocks: int) -> int:
        """The most shared memory of a block, if an SM is to hold this many."""
        return (self.shared_bytes + RESERVED_BYTES) // blocks - RESERVED_BYTES


H200 = DeviceInfo(sm=90, sm_count=132, shared_bytes=232448)  # the card to which the cost models are fitted
