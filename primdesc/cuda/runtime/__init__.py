"""Contexts, streams and launches. Nothing else in the engine calls CuPy or the driver."""
