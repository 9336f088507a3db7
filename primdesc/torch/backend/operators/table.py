"""The table itself, and what its rows have in common.

A row takes a `Call` and then the operator's own arguments, with a traced value for each tensor. Its result is cast and
reshaped to PyTorch's. The row of an operator with several results yields them, and is asked only for as many as the
graph uses. A row that cannot take a call raises one of primdesc's errors, which is then the reason that users see.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from primdesc.base.dtypes import DataType
from primdesc.ir.tensor import Ints
from primdesc.network.graph import Node, constant_node
from primdesc.network.traced import Traced

Row: TypeAlias = Callable[..., Any]
R = TypeVar("R", bound=Row)

ROWS: dict[str, Row] = {}  # by the name of one overload, as `aten.max.dim`, or of all, as `aten.add`


class Bounds(NamedTuple):
    """PyTorch's demand that each of the `indices` is at least `lowest`, and below `length`."""

    indices: Node
    lowest: int
    length: int


class Call(NamedTuple):
    """What PyTorch says of an operator's first result, and the `fpmath` that its switches allow.

    A row that takes indices from the user adds to `bounds`, which is the whole network's.
    """

    shape: Ints
    dtype: DataType
    convolution_math: str
    matmul_math: str
    bounds: list[Bounds]

    @property
    def math(self) -> DataType:
        """The type in which PyTorch computes such a result, and holds the Python numbers that go into it."""
        if self.dtype.is_integral:
            return DataType.s64
        return DataType.f64 if self.dtype == DataType.f64 else DataType.f32


def row(names: str, namespace: str = "aten") -> Callable[[R], R]:
    """Return a decorator that enters a function in the table, for each of the operators in `names`."""

    def enter(function: R) -> R:
        ROWS.update({f"{namespace}.{name}": function for name in names.split()})
        return function

    return enter


def row_for(operator: Any) -> Row | None:
    """Return the row of an operator's overload, if it has one."""
    return ROWS.get(str(operator)) or ROWS.get(str(getattr(operator, "overloadpacket", None)))


def literal(values: Any, dtype: DataType) -> Traced:
    """Return a Python number, or a new NumPy array, as a constant."""
    return Traced(constant_node(values, dtype), is_scalar=not getattr(values, "ndim", 0))
