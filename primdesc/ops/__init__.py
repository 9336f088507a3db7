"""The primitive descriptors: each validates what the user gave into one canonical problem."""
