"""Answers recorded from oneDNN, and the cases of five upstream test files."""
