"""Nodes that stand for a descriptor: making one from a descriptor, and a descriptor from one."""

import functools
from collections.abc import Mapping
from typing import Any

from primdesc.base.errors import check_implemented
from primdesc.core.attributes import Attr
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.problem import CopyProblem
from primdesc.memory.desc import MemoryDesc
from primdesc.network import elementwise
from primdesc.network.graph import Node, constant_node
from primdesc.network.views import laid_out

_DEFAULT_ATTR, _USUAL_ATTR = Attr(), Attr(scratchpad="user")
_STATED_BY_ATTR = ("_scale", "_zero_point")  # the ends of the names of arguments that are no keywords
_LISTED_AS_SRCS = ("concat",)  # the kinds whose descriptor takes a list of its inputs


def node_of(desc: PrimitiveDesc, inputs: Mapping[str, Node]) -> Node:
    """Return the dst of a forward descriptor on these inputs. An elementwise one becomes a node for each step."""
    problem, dst, keywords = desc.resolved.problem, desc.dst_desc, desc.keywords
    if isinstance(problem, CopyProblem):
        return _spelled_out(problem, inputs)
    if desc.kind == "prelu":
        return elementwise.apply("prelu", inputs["src"], inputs["weights"], dtype=dst.dtype)
    check_implemented(
        keywords.get("prop_kind") != "forward_training" or desc.query("num_of_outputs") == 1,
        f"this {desc.kind} has several results; an operation of a network has only one",
    )
    others = {*desc.arguments, "engine", "srcs", "prop_kind"}
    parameters = {name: value for name, value in keywords.items() if name not in others and value is not None}
    if parameters.get("attr") == _DEFAULT_ATTR:
        del parameters["attr"]
    if desc.query("prop_kind"):
        parameters["prop_kind"] = "forward_inference"
    return Node(str(desc.kind), dict(inputs), dst.dims, dst.dtype, parameters, type(desc))


def _spelled_out(problem: CopyProblem, inputs: Mapping[str, Node]) -> Node:
    expression, dtype = problem.expression, problem.output.dtype
    values = [inputs[problem.input.name]]
    for step in expression.nodes:
        if step.tensor:
            values.append(inputs[step.tensor.name])
        elif step.op == "constant":
            values.append(constant_node(step.alpha, problem.math))
        else:
            operands = (values[number] for number in step.arguments)
            is_rounded = len(values) == expression.result and not dtype.is_integral
            held = dtype if is_rounded else problem.math
            values.append(elementwise.apply(step.op, *operands, dtype=held, alpha=step.alpha, beta=step.beta))
    result = values[expression.result]
    return result if result.dtype == dtype else elementwise.apply("convert", result, dtype=dtype)


class Describer:
    """It makes descriptors of nodes on an engine. Layers repeat, and those that are alike are planned once."""

    def __init__(self, engine: Engine) -> None:
        self._make = functools.cache(functools.partial(_described, engine))

    def __call__(self, node: Node, tensors: Mapping[str, MemoryDesc], epilogue: Expression = IDENTITY) -> PrimitiveDesc:
        """Return the node's descriptor on these tensors, dst among them. It takes its scratchpad as an argument."""
        return self._make(*_form(node, tensors, epilogue))


def _form(node: Node, tensors: Mapping[str, MemoryDesc], epilogue: Expression) -> tuple[Any, ...]:
    """Return the class of the node's descriptor, and its keywords as a key."""
    keywords = {
        **node.parameters,
        **{name: desc for name, desc in tensors.items() if not name.endswith(_STATED_BY_ATTR)},
    }
    if node.op in _LISTED_AS_SRCS:
        keywords["srcs"] = tuple(keywords.pop(name) for name in node.inputs)
    if epilogue:
        keywords["epilogue"] = epilogue
    return node.desc_class, tuple(keywords.items())


def _described(engine: Engine, desc_class: Any, items: tuple[tuple[str, Any], ...]) -> PrimitiveDesc:
    keywords = dict(items)
    attr = Attr(**{**dict(keywords["attr"]), "scratchpad": "user"}) if "attr" in keywords else _USUAL_ATTR
    desc: PrimitiveDesc = desc_class(engine, **keywords | {"attr": attr})
    return desc


_on_the_cpu = functools.lru_cache(maxsize=256)(functools.partial(_described, Engine("cpu")))


def with_open_layouts(node: Node) -> PrimitiveDesc:
    """Return the node's descriptor with every tensor `any`, for an operation that chooses its layouts."""
    tensors = {name: laid_out(each.shape, each.dtype, "any") for name, each in {**node.inputs, "dst": node}.items()}
    return _on_the_cpu(*_form(node, tensors, IDENTITY))
