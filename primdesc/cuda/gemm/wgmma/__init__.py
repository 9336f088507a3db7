"""The GEMM on Hopper, whose mainloop is wgmma behind TMA: see kernels/gemm/wgmma.cuh."""
