"""Eltwise, binary and sum. Each is an expression on the engines' copy, and has no kernel of its own."""
