"""Batches of matrix products."""
