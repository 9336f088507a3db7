"""The GEMM pipelines, which know no operation: two mainloops, split-K, and the ranking of their plans.

An operation describes its problem as the `Gemm` of `wgmma` (Hopper) or of `gathered` (any GPU and strides), gets that
mainloop's candidates, and hands them to `ranking.ranked`. tests/cuda/gemm/test_matmul.py does so for plain matrices.
"""
