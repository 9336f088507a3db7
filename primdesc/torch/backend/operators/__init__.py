"""The table from ATen's operators to functions on traced values. Each module here fills in a part of it."""

from primdesc.torch.backend.operators import elementwise, layers, movement, statistics
from primdesc.torch.backend.operators.table import Call, row_for

__all__ = ["Call", "elementwise", "layers", "movement", "row_for", "statistics"]
