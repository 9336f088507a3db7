"""Seeded random problems, compared element by element with the oracle."""
