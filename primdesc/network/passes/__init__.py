"""The passes: pure functions from a network to an equal one that is cheaper, or that fuses better.

Each file has one. Most are a rule that `Network.rewritten` applies to every node, which also drops the dead ones.
"""

import functools

from primdesc.network.graph import Network
from primdesc.network.passes import batch_norm, common, padding, products, sink_views

# In order, each with the reason why it comes there.
PASSES = (
    common.merged,  # so that the others see one node where a value is computed twice
    batch_norm.folded,
    padding.absorbed,
    products.as_matmul,
    sink_views.sunk,  # after those that add views
    common.merged,  # for the views that the others made twice
)


def optimized(network: Network) -> Network:
    """Return the network after all passes."""
    return functools.reduce(lambda current, run: run(current), PASSES, network)
