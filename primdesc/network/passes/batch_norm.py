"""Batch normalization by given statistics becomes `x * scale + shift`, which any epilogue can hold.

The scale is not multiplied into the weights of a convolution before it. In 16 bits those products may overflow or
become subnormal, whereas the epilogue works in f32. The weights also need no copy that way.

A large mean would cancel the digits of f32 data, so there it is subtracted first, unless the data is a product's sum,
whose own rounding is as large.
"""

from primdesc.base.dtypes import DataType
from primdesc.network import views
from primdesc.network.elementwise import apply
from primdesc.network.graph import Network, Node, constant_node

_PRODUCTS = ("convolution", "deconvolution", "inner_product", "matmul")


def folded(network: Network) -> Network:
    """Return a network whose batch normalizations all compute their own statistics."""
    return network.rewritten(_folded)


def _folded(node: Node) -> Node | None:
    if node.op != "batch_normalization" or "mean" not in node.inputs or node.src.dtype.is_integral:
        return None
    if not set(node.parameters["flags"]) <= {"use_global_stats", "use_scale", "use_shift"} or "attr" in node.parameters:
        return None
    src, vectors, math = node.inputs["src"], node.inputs, DataType.f64 if node.dtype == "f64" else DataType.f32
    epsilon = constant_node(node.parameters["epsilon"], math)
    deviation = apply("sqrt", apply("add", vectors["variance"], epsilon, dtype=math))
    scale = apply("div", vectors.get("scale") or constant_node(1, math), deviation, dtype=math)
    shift, shape = vectors.get("shift") or constant_node(0, math), (1, src.shape[1], *[1] * (len(src.shape) - 2))
    if src.dtype == math and src.op not in _PRODUCTS:
        src = apply("sub", src, views.reshape(vectors["mean"], shape))
    else:
        shift = apply("sub", shift, apply("mul", vectors["mean"], scale, dtype=math), dtype=math)
    scaled = apply("mul", src, views.reshape(scale, shape), dtype=math)
    return apply("add", scaled, shift if shift.size == 1 else views.reshape(shift, shape), dtype=node.dtype)
