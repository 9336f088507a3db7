"""Planners for the convolution kernels on tensor cores, and what they share."""
