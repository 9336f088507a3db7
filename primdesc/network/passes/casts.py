"""An operation that computes in f32 whatever it reads takes 16-bit data as it is, with no copy in f32 before it."""

from primdesc.base.dtypes import DataType
from primdesc.network.graph import Network, Node

_COMPUTING_IN_F32 = ("batch_normalization", "group_normalization", "layer_normalization", "reduction", "softmax")


def absorbed(network: Network) -> Network:
    """Return a network in which no such operation reads a widened value. Autocast leaves many."""
    return network.rewritten(_absorbed)


def _absorbed(node: Node) -> Node | None:
    if node.op not in _COMPUTING_IN_F32 or not any(map(_is_widened, node.inputs.values())):
        return None
    return node.but(inputs={name: each.src if _is_widened(each) else each for name, each in node.inputs.items()})


def _is_widened(node: Node) -> bool:
    return node.op == "convert" and node.dtype == DataType.f32 and node.src.dtype in (DataType.f16, DataType.bf16)
