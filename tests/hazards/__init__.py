"""The ways in which libraries like this one break, each put to every operation or to the whole library."""
