"""Planners for convolution: a folder or a file for each family of kernels, beside what they share."""
