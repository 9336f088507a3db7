"""The cost model: a profile of the card, the base of each kernel family's model, and the fitter."""
