"""The CPU engine: NumPy over chunks of bounded size. It knows no operation."""
