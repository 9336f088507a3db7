"""`primdesc verify`: every plan of random problems on a GPU, against the CPU engine. See docs/verifying.md.

`series` draws recipes, and `survey` plans them so that they reach every implementation. `arena` runs a plan and judges
it. `campaign` spreads that work over `workers`, and `report` counts it.
"""
