"""primdesc inside the programs that people already have."""
