"""The CPU engine: NumPy over chunks of bounded size. `backend.py` is the way in."""
