"""Tests of `primdesc verify`."""
