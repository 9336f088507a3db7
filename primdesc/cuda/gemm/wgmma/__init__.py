"""The GEMM for Hopper, whose mainloop is wgmma behind TMA: see kernels/gemm/wgmma/."""
