"""The mainloops of a matrix product, and split-K."""
