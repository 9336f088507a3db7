"""Plumbing that the rest is built on: errors, element types, enumerations, checks of values, and files."""
