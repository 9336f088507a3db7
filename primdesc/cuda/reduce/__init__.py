"""The reduce pipeline, which summarises each row of a tensor. It has two halves.

`totals` writes results for each row, over any axes and with expressions at both ends. It views tensors as a `nest`.
kernels/reduce/totals.cu has the C++ side.

`short` and `staged` write a result for each element from its row's summary, and are fastest in that order. An operation
describes its formulas to them as a `rows.Reduction`, and its tensors as `rows.Rows`: see kernels/reduce/summary.cuh.
"""
