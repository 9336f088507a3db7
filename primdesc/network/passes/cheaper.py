"""Powers and divisions by a number become the cheaper operations that NumPy and PyTorch also take for them."""

from primdesc.base.dtypes import DataType
from primdesc.network.elementwise import apply
from primdesc.network.graph import Network, Node, constant_node
from primdesc.network.passes.algebra import is_float

_POWERS = {1: "convert", 2: "square", -1: "reciprocal", 0.5: "sqrt", -0.5: "rsqrt"}


def substituted(network: Network) -> Network:
    """Return a network with no such power, and no division of 16-bit results by a number."""
    return network.rewritten(_substituted)


def _substituted(node: Node) -> Node | None:
    if node.op not in ("pow", "power", "div") or not is_float(node) or node.src.shape != node.shape:
        return None
    src, dtype = node.src, node.dtype
    if node.op == "pow":
        number = node.parameters.get("beta") if node.parameters.get("alpha") == 1 else None
    else:
        number = node.inputs["src_1"].number
    if node.op == "div":
        is_usual = number and dtype.itemsize == 2 and 1e-30 < abs(number) < 1e30
        return apply("mul", src, constant_node(1 / number, DataType.f32), dtype=dtype) if number and is_usual else None
    if number == 3:
        return apply("mul", apply("square", src, dtype=dtype), src, dtype=dtype)
    return apply(_POWERS[number], src, dtype=dtype) if number in _POWERS else None
