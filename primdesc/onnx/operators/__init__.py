"""The table of operators. Each is a function on traced values, whose signature says all that the rest needs to know.

| Parameter | Is |
| --- | --- |
| Positional | An input, in ONNX's order. If an older opset has it as an attribute, that comes under the same name |
| Annotated `Known` | An input whose elements set a shape. The function gets them as a flat tuple |
| Keyword-only | An attribute. A `Literal` lists the values that primdesc has, and a `DataType` is one of ONNX's types |
| `opset`, `fpmath` | The model's opset, and the session's option |
| `outputs`, `first_type` | The number of the node's outputs, and the type of its first input |
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, get_args, get_origin

from primdesc.base.dtypes import DataType
from primdesc.onnx.operators import elementwise, normalization, products, reductions, resizing, shapes, windows
from primdesc.onnx.values import Known

OPERATORS: dict[str, Callable[..., Any]] = {
    **elementwise.OPERATORS,
    **normalization.OPERATORS,
    **products.OPERATORS,
    **reductions.OPERATORS,
    **resizing.OPERATORS,
    **shapes.OPERATORS,
    **windows.OPERATORS,
}

_CONTEXT = {"opset", "fpmath", "outputs", "first_type"}


class Operator(NamedTuple):
    """A function of the table, and the names of its parameters by their kind."""

    function: Callable[..., Any]
    inputs: list[str]
    is_variadic: bool
    known: set[str]
    attributes: set[str]
    choices: Mapping[str, tuple[Any, ...]]
    types: set[str]
    context: set[str]


@functools.cache
def operator_of(op_type: str) -> Operator:
    """Read the signature of an operator's function."""
    parameters = inspect.signature(OPERATORS[op_type]).parameters
    hints = {name: each.annotation for name, each in parameters.items()}
    known = {name for name, hint in hints.items() if hint == Known}
    keywords = {name for name, each in parameters.items() if each.kind == each.KEYWORD_ONLY}
    return Operator(
        OPERATORS[op_type],
        inputs=[name for name, each in parameters.items() if each.kind == each.POSITIONAL_OR_KEYWORD],
        is_variadic=any(each.kind == each.VAR_POSITIONAL for each in parameters.values()),
        known=known,
        attributes=(keywords | known) - _CONTEXT,
        choices={name: get_args(hint) for name, hint in hints.items() if get_origin(hint) is Literal},
        types={name for name, hint in hints.items() if DataType in (hint, *get_args(hint))},
        context=keywords & _CONTEXT,
    )
