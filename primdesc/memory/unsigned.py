from primdesc.memory.exchange import from_uint64  # TRANSITIONAL: primdesc.memory.exchange

__all__ = ["from_uint64"]
