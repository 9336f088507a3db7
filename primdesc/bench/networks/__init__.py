"""Whole networks in the benchmark: timing them and their partitions, the models and their peer, and the picture."""
