"""Planners of the fast pooling kernels."""
