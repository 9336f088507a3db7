"""Pad and gather, in which each result is one element of the input or else a constant."""
