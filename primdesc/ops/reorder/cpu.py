"""A reorder runs on the engine's own copy."""

from primdesc.cpu.copy import IMPLEMENTATIONS

__all__ = ["IMPLEMENTATIONS"]
