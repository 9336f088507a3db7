"""How a kernel gets from its accumulators, through an expression, to its output."""
