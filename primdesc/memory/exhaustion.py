from primdesc.base.errors import allocating  # TRANSITIONAL: primdesc.base.errors
from primdesc.base.errors import translate_exhaustion as translate

__all__ = ["allocating", "translate"]
