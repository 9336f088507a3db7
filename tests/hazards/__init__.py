"""The ways in which libraries like this one break, a file for each kind."""
