"""`primdesc verify`: every plan of random problems on a GPU, against the CPU engine. See docs/verifying.md.

`regimes` draws trials, `survey` plans them, and `coverage` sees that they reach every implementation. `check` runs one,
and `shrink` cuts a failing one down. `campaign` spreads that work over `workers`, and `report` counts it.
"""
