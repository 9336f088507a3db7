"""Layer and RMS normalization are found where they are spelled out, over any axes.

    deviation / sqrt(mean(deviation ** 2) + epsilon),  where the deviation is `x - mean(x)`, or for RMS `x` itself

Any scale and shift stay as they are, and become the epilogue.
"""

import itertools
import math

from primdesc.ir.tensor import Ints
from primdesc.network import views
from primdesc.network.graph import Network, Node
from primdesc.network.passes.algebra import are_near, as_product, as_scaled, as_shifted, is_float, uncast
from primdesc.ops.normalization.desc import LayerNormalizationForwardDesc


def recognised(network: Network) -> Network:
    """Return a network with one node for each such normalization."""
    return network.rewritten(_recognised)


def _recognised(node: Node) -> Node | None:
    operands = [uncast(source) for source in node.inputs.values()]
    if node.op == "div" and operands[1].op == "sqrt":
        return _normalization(node, operands[0], operands[1].src)
    for deviation, factor in itertools.permutations(operands) if node.op == "mul" else ():
        if factor.op == "rsqrt":
            return _normalization(node, deviation, factor.src)
        if factor.op == "reciprocal" and factor.src.op == "sqrt":
            return _normalization(node, deviation, factor.src.src)
    return None


def _normalization(node: Node, deviation: Node, under_root: Node) -> Node | None:
    epsilon, variance = as_shifted(under_root)
    squares, axes = _as_mean(variance)
    if squares is None or as_product(squares) != (1, [deviation] * 2) or not 0 <= epsilon < math.inf:
        return None
    if deviation.shape != node.shape or not is_float(deviation) or not is_float(node):
        return None
    x = deviation
    if deviation.op == "sub":
        averaged, mean_axes = _as_mean(deviation.inputs["src_1"])
        if averaged and uncast(averaged) is uncast(deviation.src) and mean_axes == axes:
            x = uncast(averaged)
    order = (*(axis for axis in range(len(x.shape)) if axis not in axes), *axes)
    rows = views.transpose(x, order)
    flags = ("rms_norm",) if x is deviation else ()
    parameters = {"axis": -len(axes), "epsilon": epsilon, "flags": flags, "prop_kind": "forward_inference"}
    norm = Node("layer_normalization", {"src": rows}, rows.shape, node.dtype, parameters, LayerNormalizationForwardDesc)
    return views.transpose(norm, views.inverse(order))


def _as_mean(node: Node) -> tuple[Node | None, Ints]:
    """Return the value of which the node is a mean and the axes of that, or None."""
    number, reduction = as_scaled(node)
    if reduction.op != "reduction" or not (reduction.size and is_float(reduction)) or "attr" in reduction.parameters:
        return None, ()
    count = {"sum": reduction.src.size // reduction.size, "mean": 1}.get(
        str(reduction.parameters.get("algorithm", "sum")).removeprefix("reduction_")
    )
    axes = tuple(axis for axis, dim in enumerate(reduction.src.shape) if dim != reduction.shape[axis])
    return (reduction.src, axes) if count and axes and are_near([number * count], [1], reduction) else (None, ())
