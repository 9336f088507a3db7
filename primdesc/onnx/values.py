"""Constant values while a model is lowered: making them, reading them on the host, and their part in promotion."""

import functools
from typing import Annotated, Any, TypeAlias

import numpy as np

from primdesc.base.dtypes import Array, DataType, as_dtype
from primdesc.base.errors import check
from primdesc.core.primitive import Primitive
from primdesc.engine.engine import Engine, Stream
from primdesc.network.desc import NetworkDesc
from primdesc.network.graph import Network, Node, constant_node
from primdesc.network.traced import Traced
from primdesc.network.tracing import network_of

# The annotation of an operator's input whose elements it needs as Python numbers, because they set a shape.
Known: TypeAlias = Annotated[tuple[Any, ...], "known"]

MAX_HOST_ELEMENTS = 2**24  # of a value that is computed on the host while a model is lowered


def literal(values: Any, dtype: DataType | None = None) -> Traced:
    """Return a constant of values that no one else changes, with no copy. They keep their type unless one is given."""
    node = constant_node(values, dtype or as_dtype(np.asarray(values).dtype))
    return Traced(node, is_scalar=np.ndim(values) == 0)


def number(value: float, like: Traced) -> Traced:
    """Return a float for arithmetic with `like`. It is not rounded to 16 bits."""
    return literal(value, DataType.f64 if like.node.dtype == DataType.f64 else DataType.f32)


def check_host_size(size: float, what: str) -> None:
    """Refuse to compute too large a value on the host."""
    check(size <= MAX_HOST_ELEMENTS, f"{what} would have {size} elements; the limit is {MAX_HOST_ELEMENTS}")


def given(value: Traced) -> Array | None:
    """Return the elements of a constant, or of a view of one, and None if they would have to be computed."""
    node = value.node
    while node.is_view:
        node = node.src
    return evaluated(value) if node.op == "constant" and value.size <= MAX_HOST_ELEMENTS else None


def evaluated(value: Traced) -> Array:
    """Return the elements of a value that depends on no input."""
    nodes, arrays = Network([], [value.node]).nodes, dict[Node, Array]()
    computed = sum(node.size for node in nodes if node.op != "constant" and not node.is_view)
    check_host_size(max(computed, *(node.size for node in nodes if node.op == "broadcast"), 0), "its constants")
    for node in nodes:
        arrays[node] = _computed(node, {name: arrays[source] for name, source in node.inputs.items()})
    return arrays[value.node].reshape(value.shape)


def _computed(node: Node, inputs: dict[str, Array]) -> Any:
    match node.op:
        case "constant":
            return node.parameters["values"]
        case "reshape":
            return inputs["src"].reshape(node.shape)
        case "transpose":
            return inputs["src"].transpose(node.parameters["axes"])
        case "broadcast":
            return np.broadcast_to(inputs["src"], node.shape)
        case "slice":
            axes = zip(node.parameters["starts"], node.parameters["steps"], node.shape, strict=True)
            return inputs["src"][tuple(slice(start, start + step * count, step) for start, step, count in axes)]
        case "concat":
            return np.concatenate(list(inputs.values()), node.parameters["axis"])
    return _on_the_cpu_engine(node, inputs)


def _on_the_cpu_engine(node: Node, inputs: dict[str, Array]) -> Array:
    sources = {name: constant_node(np.ascontiguousarray(inputs[name]), x.dtype) for name, x in node.inputs.items()}
    engine, result = Engine("cpu"), np.empty(node.shape, node.dtype.numpy)
    desc = NetworkDesc(engine, network_of([], {"dst": Traced(node.but(inputs=sources))}), fuse=False)
    Primitive(desc).execute(Stream(engine), dst=result)
    return result


def common_type(*values: Traced) -> DataType:
    """Return the type of an operator's result, where its operands have one type in the model.

    They differ only in a model that runs in 16 bits. The result then has 16 bits, unless an operand in f32 depends on
    an input or is a constant that needs f32's range, as a mask's or an epsilon does.
    """
    types = {value.node.dtype for value in values}
    if len(types) == 1:
        return types.pop()
    check(
        types in ({DataType.f32, DataType.f16}, {DataType.f32, DataType.bf16}),
        f"the operands hold {' and '.join(sorted(types))}; expected one type",
    )
    (half,) = types - {DataType.f32}
    return half if all(value.node.dtype == half or fits(value, half) for value in values) else DataType.f32


def fits(value: Traced, half: DataType) -> bool:
    """Return whether the value is made only of constants that are well within the range of a 16-bit type."""
    if not value.node.is_constant:
        return False
    sources = (node for node in Network([], [value.node]).nodes if node.op == "constant" and node.dtype == "f32")
    return all(_is_in_range(node.parameters["values"], half) for node in sources)


def _is_in_range(values: Array, half: DataType) -> bool:
    reduced = functools.partial(np.max, where=np.isfinite(values), initial=0)
    largest, highest = float(max(reduced(values), reduced(-values))), half.limits[1]
    is_epsilon = values.size == 1 and 0 < largest < 4 / highest
    return largest <= highest / 4 and not is_epsilon
