"""Products of matrices that go by other names become matmul, which has kernels for a few rows.

They are the inner product of vectors, and the convolution of images of one pixel, as in squeeze-excite.
"""

import math

from primdesc.network import views
from primdesc.network.graph import Network, Node
from primdesc.network.primitives import with_open_layouts
from primdesc.ops.matmul.desc import MatmulDesc


def as_matmul(network: Network) -> Network:
    """Return a network in which each such product is a matmul."""
    return network.rewritten(_as_matmul)


def _as_matmul(node: Node) -> Node | None:
    if node.op not in ("inner_product", "convolution") or not node.inputs.keys() <= {"src", "weights", "bias"}:
        return None
    src, weights = node.inputs["src"], node.inputs["weights"]
    (rows, terms), columns = src.shape[:2], node.shape[1]
    if math.prod(src.shape[2:] + node.shape[2:] + weights.shape[2:]) != 1 or weights.shape[:2] != (columns, terms):
        return None
    if any(with_open_layouts(node).query("padding_l") or ()):  # the one tap would read the padding
        return None
    inputs = {
        "src": views.reshape(src, (rows, terms)),
        "weights": views.transpose(views.reshape(weights, (columns, terms)), (1, 0)),
    }
    if "bias" in node.inputs:
        inputs["bias"] = views.reshape(node.inputs["bias"], (1, columns))
    parameters = {"attr": node.parameters["attr"]} if "attr" in node.parameters else {}
    return views.reshape(Node("matmul", inputs, (rows, columns), node.dtype, parameters, MatmulDesc), node.shape)
