"""Quantization that is spelled out round float operations, as ONNX has it, becomes work on the 8-bit values.

    dequantize(q) = (q - zero_point) * scale          quantize(x) = convert(round(x / scale) + zero_point)

A zero point of 0 may be left out, and `round` with it. The scales stay elementwise nodes, and so become epilogues.
"""

import math
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.core.attributes import Attr
from primdesc.network import views
from primdesc.network.elementwise import apply
from primdesc.network.graph import Network, Node, constant_node
from primdesc.network.passes import common
from primdesc.network.passes.algebra import is_float, uncast

_PRODUCTS = ("convolution", "deconvolution", "matmul")
_F32 = DataType.f32


class _Dequantized(NamedTuple):
    """A value that is `(stored - zero_point) * scale`. The scale has the value's rank."""

    stored: Node
    zero_point: float
    scale: Node

    def of(self, stored: Node, dtype: DataType) -> Node:
        """Return the same dequantization of another value."""
        shifted = apply("sub", stored, _number(self.zero_point), dtype=_F32) if self.zero_point else stored
        return apply("mul", shifted, self.scale, dtype=dtype)


class _Quantized(NamedTuple):
    """A value that is `source / scale + zero_point`, rounded to `dtype`."""

    source: Node
    zero_point: float
    scale: float
    dtype: DataType

    def quotient(self) -> Node:
        """Return the source over the scale."""
        return apply("div", self.source, _number(self.scale), dtype=_F32)

    def node(self) -> Node:
        """Return the value."""
        scaled = self.quotient()
        shifted = apply("add", apply("round", scaled), _number(self.zero_point)) if self.zero_point else scaled
        return apply("convert", shifted, dtype=self.dtype)


def lowered(network: Network) -> Network:
    """Return a network whose products read 8-bit factors, and that moves 8-bit values where it only moves values."""
    products = (node for node in network.nodes if node.op in _PRODUCTS)
    if not any(_as_dequantized(node.inputs["src"]) and _as_dequantized(node.inputs["weights"]) for node in products):
        return network
    for rule in _unsigned, _hoisted, _product, _average:
        network = common.merged(network.rewritten(rule))
    return _without_passing_stores(network).rewritten(_inverted)


def _number(value: float) -> Node:
    return constant_node(value, _F32)


def _is_8_bit(node: Node) -> bool:
    return node.dtype.is_int8 or node.dtype.is_fp8


def _as_dequantized(node: Node) -> _Dequantized | None:
    """Read a value as a dequantization, or as a view of one, which is a dequantization of that view."""
    passed = []
    while (node := uncast(node)).op in ("reshape", "transpose", "slice"):
        passed.append(node)
        node = node.src
    if node.op != "mul" or not is_float(node) or node.dtype == DataType.f64:
        return None
    stored, zero_point, scale = node.src, 0.0, node.inputs["src_1"]
    if stored.op == "sub" and stored.dtype == _F32 and (shift := _uniform(stored.inputs["src_1"])) is not None:
        stored, zero_point = stored.src, shift
    is_exact = not zero_point or (stored.dtype.is_int8 and _holds(stored.dtype, zero_point))
    if not (_is_8_bit(stored) and stored.shape == node.shape and is_exact and is_float(scale)):
        return None
    for view in reversed(passed):
        if (viewed := _viewed_scale(scale, view)) is None:
            return None
        stored, scale = views.reapplied(view, stored), viewed
    return _Dequantized(stored, zero_point, scale)


def _uniform(node: Node) -> float | None:
    """Return the number that all the elements of a constant are."""
    while node.op == "reshape":
        node = node.src
    values = node.parameters["values"] if node.op == "constant" and node.size else None
    return None if values is None or values.min() != values.max() else float(values.min())


def _holds(dtype: DataType, value: float) -> bool:
    return dtype.limits[0] <= value <= dtype.limits[1] and value == round(value)


def _viewed_scale(scale: Node, view: Node) -> Node | None:
    """Return the scale under the indices of a view of what it scales, or None if it would not broadcast."""
    if view.op == "transpose":
        return views.transpose(scale, view.parameters["axes"])
    shape = [1] * len(view.shape)
    for old, new in views.reshaped_runs(view.src.shape, view.shape) if scale.size > 1 and view.op == "reshape" else ():
        if all(scale.shape[axis] == view.src.shape[axis] for axis in old):
            shape[new.start : new.stop] = view.shape[new.start : new.stop]
    return views.reshape(scale, shape) if math.prod(shape) == scale.size else None


def _as_quantized(node: Node) -> _Quantized | None:
    """Read a value as a quantization by one positive scale."""
    if node.op != "convert" or not _is_8_bit(node):
        return None
    scaled, zero_point = node.src, 0.0
    if scaled.op == "add" and scaled.src.op == "round" and (shift := scaled.inputs["src_1"].number) is not None:
        scaled, zero_point = scaled.src.src, shift
    scale = _scale_of(scaled)
    is_plain = scale and scaled.src.shape == node.shape and _holds(node.dtype, zero_point)
    return _Quantized(scaled.src, zero_point, scale, node.dtype) if scale and is_plain else None


def _scale_of(quotient: Node) -> float | None:
    number = quotient.inputs["src_1"].number if quotient.op == "div" and quotient.dtype == _F32 else None
    return number if number and 1e-30 < number < 1e30 else None


def _as_round_trip(node: Node) -> tuple[_Quantized, _Dequantized] | None:
    """Read a value as one that is quantized to 8-bit integers and dequantized again."""
    found = _as_dequantized(node) if node.op == "mul" else None
    quantized = _as_quantized(found.stored) if found and found.stored.dtype.is_int8 else None
    return (quantized, found) if quantized and found else None


def _unsigned(node: Node) -> Node | None:
    """Store as u8 what has the zero point -128 in s8, as all after a ReLU has. A product then needs no zero point."""
    trip = _as_round_trip(node)
    if not (trip and trip[0].zero_point == trip[1].zero_point == -128):
        return None
    return trip[1]._replace(zero_point=0).of(trip[0]._replace(zero_point=0, dtype=DataType.u8).node(), node.dtype)


def _algorithm(node: Node) -> str:
    return str(getattr(node.parameters.get("geometry"), "algorithm", node.parameters.get("algorithm")))


def _moves_values(node: Node) -> bool:
    """Return whether each element is one of the inputs', and the same one after any increasing function of those."""
    picks = node.op in ("pooling", "resampling") and _algorithm(node).endswith(("max", "nearest"))
    return "attr" not in node.parameters and (node.is_view or node.op == "concat" or picks)


def _hoisted(node: Node) -> Node | None:
    """Quantize before the nodes that only move dequantized values, which may undo that dequantization."""
    wanted = _as_quantized(node)
    return _moved(wanted) if wanted and not node.is_constant else None


def _moved(wanted: _Quantized, depth: int = 4) -> Node | None:
    source = uncast(wanted.source)
    if found := _as_dequantized(source):
        is_undone = (found.zero_point, found.scale.number, found.stored.dtype) == wanted[1:]
        return found.stored if is_undone else wanted.node()
    if not depth or not _moves_values(source):
        return None
    pieces = {name: _moved(wanted._replace(source=each), depth - 1) for name, each in source.inputs.items()}
    return source.but(inputs=pieces, dtype=wanted.dtype) if all(pieces.values()) else None


def _product(node: Node) -> Node | None:
    """Multiply the stored factors, and scale the sums."""
    if node.op not in _PRODUCTS or not is_float(node) or not node.inputs.keys() <= {"src", "weights", "bias"}:
        return None
    attr, is_matmul = node.parameters.get("attr", Attr()), node.op == "matmul"
    src, weights = _as_dequantized(node.inputs["src"]), _as_dequantized(node.inputs["weights"])
    if not (src and weights) or attr.post_ops or src.scale.size > 1 or node.dtype == DataType.f64:
        return None
    if src.zero_point and src.stored.op == "pad":  # as the convolution's own, that border would be the zero point
        return None
    if weights.stored.dtype == DataType.u8 and weights.stored.is_constant:  # tensor cores take s8 weights
        centred = apply("sub", weights.stored, _number(128), dtype=_F32)
        weights = _Dequantized(apply("convert", centred, dtype=DataType.s8), weights.zero_point - 128, weights.scale)
    is_plain = weights.stored.dtype != DataType.u8 and not weights.zero_point
    scale = _scale_of_channels(node, weights.scale)
    if scale is None or src.stored.dtype.is_fp8 != weights.stored.dtype.is_fp8 or not (is_plain or is_matmul):
        return None

    factors = {"src": src, "weights": weights}
    zero_points = {name: each.zero_point for name, each in factors.items() if each.zero_point}
    inputs = {name: each.stored for name, each in factors.items()}
    inputs |= {f"{name}_zero_point": constant_node(value, DataType.s32) for name, value in zero_points.items()}
    parameters = {**node.parameters, "attr": Attr(zero_points=dict.fromkeys(zero_points, 0))}
    sums = node.but(inputs=inputs, dtype=_F32, parameters=parameters)
    scaled = apply("mul", sums, apply("mul", scale, src.scale, dtype=_F32), dtype=node.dtype)
    if (bias := node.inputs.get("bias")) is None:
        return scaled
    return apply("add", scaled, bias if is_matmul else _along_channels(bias, node))


def _scale_of_channels(node: Node, scale: Node) -> Node | None:
    """Return the scale of the weights on the axes of the result, or None if it varies within a sum."""
    if scale.size == 1 or node.op == "matmul":
        return views.reshape(scale, (1,)) if scale.size == 1 else scale if scale.shape[-2] == 1 else None
    channels = node.inputs["weights"].shape[: 1 - len(node.shape)]  # with any axis of groups
    if math.prod(scale.shape[len(channels) :]) > 1:
        return None
    return _along_channels(views.broadcast(views.reshape(scale, scale.shape[: len(channels)]), channels), node)


def _along_channels(vector: Node, node: Node) -> Node:
    return views.reshape(vector, (1, node.shape[1], *[1] * (len(node.shape) - 2)))


def _average(node: Node) -> Node | None:
    """Average the stored values, and dequantize the averages."""
    algorithm = _algorithm(node)
    found = _as_dequantized(node.src) if node.op in ("pooling", "reduction") and is_float(node) else None
    if not found or found.scale.size > 1 or "attr" in node.parameters:
        return None
    if algorithm.endswith(("mean", "exclude_padding")) or (
        algorithm.endswith("include_padding") and not found.zero_point
    ):
        return found.of(node.but(inputs={"src": found.stored}, dtype=_F32), node.dtype)
    return None


def _without_passing_stores(network: Network) -> Network:
    """Round and clip in registers what is quantized only to be dequantized for one elementwise node.

    So a convolution takes the residual add after it. Where two such values meet, the earlier is stored, in 8 bits.
    """

    def is_passing(node: Node, user: Node) -> bool:
        trip = _as_round_trip(node) if node.shape == user.shape and not node.is_constant else None
        return trip is not None and all(len(network.users[each]) == 1 for each in (node, node.src, trip[1].stored))

    users = (node for node in network.nodes if node.is_elementwise)
    deepest = {user: max(user.inputs.values(), key=lambda source: source.depth) for user in users}
    passing = {source for user, source in deepest.items() if is_passing(source, user)}
    originals = iter(network.nodes)  # the order in which the rule sees them
    return network.rewritten(lambda node: _in_registers(node) if next(originals) in passing else None)


def _in_registers(node: Node) -> Node:
    trip = _as_round_trip(node)
    assert trip
    quantized, found = trip
    low, high = (limit - quantized.zero_point for limit in quantized.dtype.limits)
    clipped = apply("clip", apply("round", quantized.quotient()), alpha=low, beta=high)
    return found._replace(zero_point=found.zero_point - quantized.zero_point).of(clipped, node.dtype)


def _inverted(node: Node) -> Node | None:
    """Multiply by the inverse of a scale, as a descriptor does, since a division would outlast the store."""
    quotient = node.src if node.op == "round" or (node.op == "convert" and _is_8_bit(node)) else None
    if not (quotient and quotient.op == "div" and quotient.src.depth and (scale := _scale_of(quotient))):
        return None  # an input is still divided exactly
    return node.but(inputs={"src": apply("mul", quotient.src, _number(1 / scale), dtype=_F32)})
