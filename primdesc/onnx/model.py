"""`Model`: an ONNX graph that has been checked and put in order. All that it needs and we lack is one refusal."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from primdesc.base.dtypes import DataType
from primdesc.base.errors import InvalidArgumentError, UnimplementedError, check
from primdesc.base.values import as_int, show
from primdesc.network.traced import Traced
from primdesc.onnx import reading
from primdesc.onnx.operators import OPERATORS, Operator, operator_of
from primdesc.onnx.values import literal

MAX_NODES = 100_000
MAX_DEPTH = 10_000  # the nodes on a path from an input to an output

_DOMAINS = ("", "ai.onnx")
_OLDEST_OPSET = 7
_REDEFINED = {"Clip": 11, "Resize": 11}  # before these opsets, the same arguments meant something else
_NO_ELEMENTS_READ = {"Shape": 0, "Size": 0, "CastLike": 1}  # the input of which only the shape or the type counts


class NodeArg(NamedTuple):
    """An input or an output, as onnxruntime describes it. A size that is not fixed is its name, or None."""

    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]


class Step(NamedTuple):
    """A node of the graph, with its attributes as Python values. An omitted input or output has an empty name."""

    op_type: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]

    @property
    def operator(self) -> Operator:
        """The function that lowers it."""
        return operator_of(self.op_type)

    def __str__(self) -> str:
        return f"the {self.op_type} node {show(self.name or self.outputs[0])}"


class Model:
    """A model's `steps` in order, its `weights`, and its `inputs` and `outputs` with their `types`, all by name.

    `unranked` are the inputs that may have any shape, and `settings` those whose elements set a shape.
    """

    def __init__(self, source: Any) -> None:
        proto, folder = reading.parsed(source)
        graph, self._reader, self._lacks = proto.graph, reading.TensorReader(folder), set[str]()
        as_int(len(graph.node), "the number of nodes", high=MAX_NODES)
        self._context = _context_of(proto)
        self.opset: int = self._context.opset_imports[""]
        if self.opset > onnx.defs.onnx_opset_version():
            self._lacks.add(f"opset {self.opset}, which is newer than the installed onnx package")
        if graph.sparse_initializer:
            self._lacks.add("sparse initializers")

        self.weights = {tensor.name: self._tensor(tensor) for tensor in graph.initializer}
        declared = [each for each in graph.input if each.name not in self.weights]
        self.inputs, self.outputs = ([_node_arg(each) for each in ends] for ends in (declared, graph.output))
        self.types = {each.name: self._declared_type(each.type) for each in (*graph.output, *declared)}
        self.unranked = {each.name for each in declared if not each.type.tensor_type.HasField("shape")}
        steps = [self._step(node) for node in graph.node]
        self.settings: set[str] = set()
        try:
            given = [each.name for each in (*graph.initializer, *declared)]
            self.steps = _in_order(steps, given, [each.name for each in self.outputs])
            self._find_settings()
        except InvalidArgumentError:
            if not self._lacks:  # which may be the cause, and says more
                raise
        if self._lacks:
            raise UnimplementedError(f"the model needs what primdesc lacks: {'; '.join(sorted(self._lacks))}")

    def _step(self, node: onnx.NodeProto) -> Step:
        op_type = node.op_type if node.domain in _DOMAINS else f"{node.domain}::{node.op_type}"
        outputs = tuple(node.output)
        step = Step(op_type, node.name, tuple(node.input), outputs, {})
        if op_type not in OPERATORS:
            self._lacks.add(f"the operator {show(op_type)}")
            return step
        check(outputs, f"a {op_type} node has no output")
        self._check_definition(node, step)
        if len(step.inputs) > len(step.operator.inputs) and not step.operator.is_variadic:
            self._lacks.add(f"{op_type} with {len(step.inputs)} inputs")
        return step._replace(attributes={each.name: self._attribute(step, each) for each in node.attribute})

    def _check_definition(self, node: onnx.NodeProto, step: Step) -> None:
        """Check the node against ONNX's definition of its operator, in the model's opset."""
        oldest = max(self.opset, _REDEFINED.get(step.op_type, _OLDEST_OPSET))
        try:
            schema = onnx.defs.get_schema(step.op_type, self.opset)
            if not schema.deprecated and step.op_type != "Constant":  # whose tensor the checker would copy
                onnx.checker.check_node(_in_default_domain(node), self._context)
        except (onnx.checker.ValidationError, onnx.defs.SchemaError, ValueError) as failure:
            raise InvalidArgumentError(f"{step} is invalid: {str(failure).splitlines()[0]}") from None
        if schema.since_version != onnx.defs.get_schema(step.op_type, oldest).since_version:
            self._lacks.add(f"{step.op_type} before opset {oldest}")

    def _attribute(self, step: Step, attribute: onnx.AttributeProto) -> Any:
        name, operator = attribute.name, step.operator
        if name not in operator.attributes:
            self._lacks.add(f"{step.op_type} with the attribute {show(name)}")
            return None
        check(attribute.type and not attribute.ref_attr_name, f"{step} has no value for {name}")
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self._tensor(value)
        if name in operator.types:
            return self._type(value) if value else None
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        if name in operator.choices and value not in operator.choices[name]:
            self._lacks.add(f"{step.op_type} with {name}={show(value)}")
        return tuple(value) if isinstance(value, list) else value

    def _type(self, code: int) -> DataType:
        dtype = reading.type_of(code)
        if dtype is None:
            self._lacks.add(f"the type {reading.name_of_type(code)}")
        return dtype or DataType.undef

    def _declared_type(self, declared: onnx.TypeProto) -> DataType:
        """Return the type of an input or an output, which is `undef` if the model leaves it open."""
        kind = declared.WhichOneof("value")
        if kind not in (None, "tensor_type"):
            self._lacks.add(f"an input or an output of {kind.replace('_', ' ')}")
        return self._type(code) if (code := declared.tensor_type.elem_type) else DataType.undef

    def _tensor(self, tensor: onnx.TensorProto) -> Traced:
        dtype = self._type(tensor.data_type)
        return literal(0) if self._lacks else literal(self._reader.values(tensor, dtype), dtype)

    def _find_settings(self) -> None:
        """Follow each value that sets a shape back to the inputs. Only a scalar or a vector may be among those."""
        needed: dict[str, str] = {}  # the operator that needs each value's elements
        for step in (step for step in reversed(self.steps) if step.op_type in OPERATORS):
            if reader := next((needed[name] for name in step.outputs if name in needed), None):
                unread = _NO_ELEMENTS_READ.get(step.op_type)
                needed |= {name: reader for index, name in enumerate(step.inputs) if name and index != unread}
            pairs = zip(step.operator.inputs, step.inputs, strict=False)
            needed |= {name: step.op_type for parameter, name in pairs if name and parameter in step.operator.known}
        for each in (each for each in self.inputs if each.name in needed):
            self.settings.add(each.name)
            if len(each.shape) > 1:
                self._lacks.add(f"{needed[each.name]} with sizes that depend on the data in {show(each.name)}")


def _context_of(proto: onnx.ModelProto) -> Any:
    versions = [each.version for each in proto.opset_import if each.domain in _DOMAINS]
    check(proto.opset_import, "the model names no opset, so it is damaged or no ONNX model")
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {"": as_int(max(versions, default=1), "the opset", 1, 2**31 - 1)}
    return context


def _in_default_domain(node: onnx.NodeProto) -> onnx.NodeProto:
    """Return the node with the empty name for its domain, which is the only one that the checker knows."""
    return onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output, attribute=node.attribute)


def _node_arg(declared: onnx.ValueInfoProto) -> NodeArg:
    tensor = declared.type.tensor_type
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    return NodeArg(declared.name, f"tensor({reading.name_of_type(tensor.elem_type)})", shape)


def _in_order(steps: Sequence[Step], given: Iterable[str], results: Iterable[str]) -> list[Step]:
    """Return each step after those whose outputs it reads."""
    makers: dict[str, int | None] = {}
    made = ((name, index) for index, step in enumerate(steps) for name in step.outputs if name)
    for name, maker in (*((name, None) for name in given), *made):
        check(name not in makers, f"the value {show(name)} is defined twice")
        makers[name] = maker

    def sources(names: Iterable[str]) -> Iterator[int]:
        for name in names:
            if name not in makers:
                raise InvalidArgumentError(f"the value {show(name)} is read, and nothing defines it")
            if (maker := makers[name]) is not None:
                yield maker

    list(sources(results))
    earlier = {index: list(sources(filter(None, step.inputs))) for index, step in enumerate(steps)}
    depths: dict[int, int] = {}
    try:
        for index in graphlib.TopologicalSorter(earlier).static_order():
            depths[index] = 1 + max((depths[source] for source in earlier[index]), default=0)
    except graphlib.CycleError as cycle:
        raise InvalidArgumentError(f"the graph has a cycle through {steps[cycle.args[1][0]]}") from None
    as_int(max(depths.values(), default=0), "the depth of the graph", high=MAX_DEPTH)
    return [steps[index] for index in depths]
