"""The reduce pipeline, which summarises each row of a tensor and computes each element's result from the summary.

An operation describes its formulas as a `rows.Reduction`, views its tensors as `rows.Rows`, and gives those to the
planners of `short` and `staged`, which are fastest in that order. kernels/reduce/summary.cuh has the C++ side.
"""
