"""A seeded mutation fuzzer for everything that primdesc parses. `python -m tests.fuzz` is the long run."""
