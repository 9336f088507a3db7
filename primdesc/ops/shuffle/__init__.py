"""Shuffling the groups of an axis, as ShuffleNet does with its channels."""
