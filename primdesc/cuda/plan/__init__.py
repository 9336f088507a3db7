"""What planners build plans from. All of it is plain data, and needs no GPU."""
