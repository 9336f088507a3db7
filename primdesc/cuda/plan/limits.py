"""Limits that the fast kernels of all operations share."""

MAX_COUNT = 2**31 - 2**12  # kernels count rows and columns in s32, and a last tile overhangs
