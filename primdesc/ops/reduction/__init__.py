"""Sums, products, extrema and norms over any axes."""
