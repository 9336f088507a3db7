"""Reorder, which is the engine's copy with scales and zero points."""
