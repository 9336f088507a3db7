"""GELU and SiLU are found where they are spelled out, as `x` times a gate. Each has a cheaper form of its own."""

import itertools
import math

from primdesc.network.elementwise import apply
from primdesc.network.graph import Network, Node
from primdesc.network.passes.algebra import are_near, as_polynomial, as_product, as_scaled, as_shifted, is_float

_TANH_SLOPE = math.sqrt(2 / math.pi)
# `x / 2 * (1 + f(p(x)))`, by the function f: the coefficients of p, and the operation.
_GELUS = {
    "erf": ((0, math.sqrt(0.5)), "gelu_erf"),
    "tanh": ((0, _TANH_SLOPE, 0, 0.044715 * _TANH_SLOPE), "gelu_tanh"),
}


def recognised(network: Network) -> Network:
    """Return a network with one node for each such activation."""
    return network.rewritten(_recognised)


def _recognised(node: Node) -> Node | None:
    number, factors = as_product(node) if node.op in ("mul", "div") else (1, [])
    for x, gate in itertools.permutations(factors) if len(factors) == 2 else ():
        shift, rest = as_shifted(gate)
        scale, function = as_scaled(rest)
        if function.op not in (*_GELUS, "logistic") or x.shape != node.shape or not is_float(x):
            continue
        inner, outer = as_polynomial(function.src, x), (number * shift, number * scale)
        if function.op == "logistic":
            if inner is not None and len(inner) == 2 and not inner[0] and outer == (0, 1):
                return apply("swish", x, dtype=node.dtype, alpha=float(inner[1]))
        elif are_near(inner, _GELUS[function.op][0], node) and are_near(outer, (0.5, 0.5), node):
            return apply(_GELUS[function.op][1], x, dtype=node.dtype)
    return None
