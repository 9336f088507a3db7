"""Attention is found where it is spelled out, as `softmax(scale * query @ key^T + mask) @ value`.

The batch axes may be merged for the products, and the scale may be on either factor. A query from which every key is
masked by -inf then gives zeros, as in PyTorch's own attention, where the softmax gave NaN.
"""

import itertools
import math

from primdesc.base.dtypes import DataType
from primdesc.network import views
from primdesc.network.elementwise import apply, cast
from primdesc.network.graph import Network, Node, constant_node
from primdesc.network.passes.algebra import as_scaled, is_float, uncast
from primdesc.ops.attention.desc import AttentionDesc

_ABSORBING = -1e30  # adding a score to this changes nothing, so a mask may add it where the network selects it


def recognised(network: Network) -> Network:
    """Return a network with one node for each such attention."""
    return network.rewritten(_recognised)


def _recognised(node: Node) -> Node | None:
    if not _is_plain_product(node) or (softmax := _unguarded(_unmerged(node.inputs["src"]))).op != "softmax":
        return None
    rank, parameters = len(softmax.shape), softmax.parameters
    if (
        parameters.get("axis", -1) % rank != rank - 1
        or "log" in parameters.get("algorithm", "")
        or "attr" in parameters
    ):
        return None
    masked = _unmerged(softmax.src)
    for scores, mask in _unmasked(masked):
        scale, product = as_scaled(_unmerged(scores))
        if _is_plain_product(product := _unmerged(product)) and product.size == masked.size:
            return _attention(node, product, masked.shape[:-2], scale, mask)
    return None


def _attention(second: Node, first: Node, batch: tuple[int, ...], scale: float, mask: Node | None) -> Node | None:
    factors = [(first, "src"), (first, "weights"), (second, "weights")]
    query, keys, value = (_over_batch(product.inputs[name], product, batch) for product, name in factors)
    if not (query and keys and value) or math.prod(batch) != math.prod(second.shape[:-2]):
        return None
    (query_scale, query), (key_scale, keys) = _as_scaled_in(query, value.dtype), _as_scaled_in(keys, value.dtype)
    scale *= query_scale * key_scale
    if not (query.dtype == keys.dtype == value.dtype and is_float(query) and math.isfinite(scale)):
        return None
    rank = len(batch) + 2
    inputs = {
        "query": views.broadcast(query, (*batch, *query.shape[-2:])),
        "key": views.transpose(keys, (*range(rank - 2), rank - 1, rank - 2)),
        "value": value,
        **({"mask": mask} if mask else {}),
    }
    parameters = {"scale": scale, **{name: first.parameters[name] for name in first.parameters.keys() & {"attr"}}}
    result = Node("attention", inputs, (*batch, *second.shape[-2:]), second.dtype, parameters, AttentionDesc)
    return views.reshape(result, second.shape)


def _as_scaled_in(node: Node, dtype: DataType) -> tuple[float, Node]:
    """Return a number and a value whose product is the node, unless that value would have another type."""
    number, value = as_scaled(node)
    return (number, value) if value.dtype == dtype else (1.0, node)


def _is_plain_product(node: Node) -> bool:
    attr = node.parameters.get("attr")
    return node.op == "matmul" and len(node.inputs) == 2 and not (attr and attr.post_ops) and node.size > 0


def _unmerged(node: Node) -> Node:
    """Return the matrices before any conversions, and any reshapes of their batch."""
    while (node := uncast(node)).op == "reshape" and node.src.shape[-2:] == node.shape[-2:]:
        node = node.src
    return node


def _unguarded(node: Node) -> Node:
    """Return `p` for `where(isnan(p), 0, p)`, by which exporters give zeros for a query that sees no key."""
    if node.op != "select" or node.src.number != 0:
        return node
    _, weights, condition = node.inputs.values()
    return _unmerged(weights) if condition.op == "ne" and set(condition.inputs.values()) == {weights} else node


def _unmasked(node: Node) -> list[tuple[Node, Node | None]]:
    """Return each way to read the node as scores and a mask of `AttentionDesc`."""
    operands = list(node.inputs.values())
    if node.op == "add":
        return [(scores, mask) for scores, mask in itertools.permutations(operands) if is_float(mask)]
    if node.op != "select":
        return [(node, None)]
    found: list[tuple[Node, Node | None]] = []
    for position, fill in enumerate(operands[:2]):
        if fill.number == -math.inf:  # a mask of bool, which also hides a score that is NaN
            condition = cast(operands[2], DataType.bool)
            kept = condition if position else apply("eq", condition, constant_node(0, DataType.bool))
            found.append((operands[1 - position], kept))
        elif fill.number is not None and fill.number <= _ABSORBING:
            values = [constant_node(fill.number if each == position else 0, DataType.f32) for each in range(2)]
            found.append((operands[1 - position], apply("select", *values, operands[2])))
    return found


def _over_batch(factor: Node, product: Node, batch: tuple[int, ...]) -> Node | None:
    """Return a factor of the product with these batch axes, each of which may be 1, or None if it has no such form."""
    if product.shape[:-2] == batch:
        return factor
    return views.reshape(factor, (*batch, *factor.shape[-2:])) if factor.shape[:-2] == product.shape[:-2] else None
