"""What planners know of a GPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DeviceInfo:
    """Plain facts, so that any GPU can be planned for on a machine that has none."""

    sm: int  # the compute capability, as in sm_90
    sm_count: int
    shared_bytes: int  # the most shared memory that a block can ask for

    @property
    def arch(self) -> str:
        """The compiler's target. wgmma needs sm_90a, whose code runs on sm_90 alone."""
        return "sm_90a" if self.sm == 90 else f"sm_{self.sm}"
