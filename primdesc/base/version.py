"""The version of primdesc."""

__version__ = "0.2.0"
