"""The passes: pure functions from a network to an equal one that is cheaper, or that fuses better.

Each file but algebra.py has one: a rule that `Network.rewritten` applies to every node, which drops the dead ones too.
"""

import functools

from primdesc.network.graph import Network
from primdesc.network.passes import (
    activations,
    attention,
    batch_norm,
    casts,
    cheaper,
    common,
    layer_norm,
    padding,
    products,
    quantized,
    sink_views,
    splits,
)

# In order, each with the reason why it comes there.
PASSES = (
    common.merged,  # so that the others see one node where a value is computed twice
    splits.rejoined,
    quantized.lowered,  # while the scales are still divisors, and before attention takes the products
    cheaper.substituted,  # so that the next three need know fewer spellings
    activations.recognised,
    layer_norm.recognised,
    attention.recognised,
    casts.absorbed,  # into the normalizations that were recognised too
    batch_norm.folded,
    padding.absorbed,
    products.as_matmul,
    sink_views.sunk,  # after those that add views
    common.merged,  # for the views that the others made twice
)


def optimized(network: Network) -> Network:
    """Return the network after all passes."""
    return functools.reduce(lambda current, run: run(current), PASSES, network)
