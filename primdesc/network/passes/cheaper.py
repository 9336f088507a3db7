"""Powers by a number become the cheaper operations that NumPy and PyTorch also take for them.

A division by a number stays one. Its result may go unrounded into a `floor` or a comparison, and `41 * (1 / 41) < 1`.
"""

from primdesc.network.elementwise import apply
from primdesc.network.graph import Network, Node
from primdesc.network.passes.algebra import is_float

_POWERS: dict[float | None, str] = {1: "convert", 2: "square", -1: "reciprocal", 0.5: "sqrt", -0.5: "rsqrt"}


def substituted(network: Network) -> Network:
    """Return a network with no such power."""
    return network.rewritten(_substituted)


def _substituted(node: Node) -> Node | None:
    if node.op not in ("pow", "power") or not is_float(node) or node.src.shape != node.shape:
        return None
    src, dtype = node.src, node.dtype
    if node.op == "pow":  # alpha * x ** beta
        number = node.parameters.get("beta") if node.parameters.get("alpha") == 1 else None
    else:
        number = node.inputs["src_1"].number
    if number == 3:
        return apply("mul", apply("square", src, dtype=dtype), src, dtype=dtype)
    return apply(_POWERS[number], src, dtype=dtype) if number in _POWERS else None
