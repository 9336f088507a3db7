"""What a problem is made of, and what an engine provides to run one."""
