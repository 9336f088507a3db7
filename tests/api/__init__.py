"""The public API, statement by statement."""
