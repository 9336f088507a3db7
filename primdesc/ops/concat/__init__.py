"""Joining tensors along an axis."""
