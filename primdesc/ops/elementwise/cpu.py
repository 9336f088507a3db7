"""A map runs on the engine's own copy."""

from primdesc.cpu.backend import COPY_IMPLEMENTATIONS

IMPLEMENTATIONS = COPY_IMPLEMENTATIONS
