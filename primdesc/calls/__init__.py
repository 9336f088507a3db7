"""A call on plain arrays: what the functions of all operations share.

`libraries` knows NumPy, CuPy, PyTorch and JAX. `cache.run` turns a recipe and arrays into a launch. `Function` makes a
differentiable function of recipes. `pytorch/` is imported only once a PyTorch tensor is seen.
"""
