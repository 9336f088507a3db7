"""The GPU engine. Planning and compiling need no GPU; only `runtime` and its users import CuPy."""
