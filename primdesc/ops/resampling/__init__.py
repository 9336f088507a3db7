"""Resizing the spatial axes, by the nearest neighbour or with a filter."""
