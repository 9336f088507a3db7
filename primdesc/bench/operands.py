"""Random arguments, for scripts."""

from primdesc.operands import Operands, argument_descs, on_stream, random_memory, random_operands

__all__ = ["Operands", "argument_descs", "on_stream", "random_memory", "random_operands"]
