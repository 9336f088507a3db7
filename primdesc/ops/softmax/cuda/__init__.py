"""Planners for the softmax kernels that run at the speed of memory."""
