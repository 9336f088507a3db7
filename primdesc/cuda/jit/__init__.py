"""The compiler and its caches. It needs NVRTC, and no GPU."""
