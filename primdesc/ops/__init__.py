"""The operations. Each folder holds all that is particular to one."""
