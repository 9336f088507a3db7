"""Test problems. A `Case` describes one, for `primdesc bench`, `primdesc verify` and the tests alike.

There are two ways to make a case: from a problem in benchdnn's syntax with its `Settings`, and from a `Recipe` that a
`Regime` draws at random. An `Operation` knows both, and each folder of `primdesc.ops` has one.
"""
