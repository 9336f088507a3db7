"""The GEMM for any GPU and strides, whose mainloop is mma.sync or fma behind cp.async: see kernels/gemm/gathered/."""
