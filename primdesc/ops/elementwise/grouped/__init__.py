"""Many independent maps as one primitive, as a grouped GEMM is for products."""
