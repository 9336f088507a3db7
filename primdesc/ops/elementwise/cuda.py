"""A map runs on the engine's own copy."""

from primdesc.cuda.map import IMPLEMENTATIONS

__all__ = ["IMPLEMENTATIONS"]
