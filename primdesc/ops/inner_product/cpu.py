"""Inner product in NumPy, which is convolution's routine."""

from primdesc.ops.convolution import cpu

IMPLEMENTATIONS = cpu.IMPLEMENTATIONS
