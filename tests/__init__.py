"""The tests of primdesc."""
