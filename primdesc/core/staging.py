from primdesc.core.arguments import Staging  # TRANSITIONAL: primdesc.core.arguments

__all__ = ["Staging"]
