"""`Problem`: all that an implementation learns of a descriptor. `CopyProblem`: the copy that every engine provides."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal, cast

from primdesc.base.dtypes import DataType
from primdesc.base.errors import InvalidArgumentError
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.implementation import Implementation
from primdesc.ir.tensor import Ints, Tensor

_BEYOND_F32 = {DataType.f64, DataType.s64, DataType.s32}


class Problem:
    """A frozen dataclass that is valid by construction, and free of tags, `any` and defaults.

    A subclass needs only its fields, with an `output` among them or as a property. A spatial problem is always 3-D,
    with leading axes of size 1 where the user gave fewer.
    """

    if TYPE_CHECKING:  # a subclass may have these as fields or as properties

        @property
        def output(self) -> Tensor:
            """The main tensor that is written."""

        @property
        def expression(self) -> Expression:
            """The elementwise computation on the way to `output`."""

    else:
        expression = IDENTITY

    def __post_init__(self) -> None:
        for each in vars(self).values():
            if type(each) is Tensor and each.dtype is DataType.bool and not self.takes_bool(each):
                raise InvalidArgumentError(
                    f"{each.name} holds bool; expected a type of numbers, to which a reorder converts it"
                )

    def takes_bool(self, tensor: Tensor) -> bool:
        """Return whether this field may hold bool. By default it may where elements are only moved."""
        return self.flops == 0

    @classmethod
    @functools.cache
    def implementations(cls, engine: Literal["cpu", "cuda"]) -> Sequence[Implementation]:
        """Return `IMPLEMENTATIONS` of the module `engine` beside this class's own, which is imported on first use."""
        package = cls.__module__.rpartition(".")[0]
        return cast(Sequence[Implementation], importlib.import_module(f"{package}.{engine}").IMPLEMENTATIONS)

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors among the fields, with those of a field that is a tuple of them."""
        return [tensor for field in fields(cast(Any, self)) for tensor in _tensors_in(getattr(self, field.name))]

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """The tensors that are written."""
        return (self.output,)

    @property
    def math(self) -> DataType:
        """The type in which `expression` is computed."""
        return math_type(*self.tensors)

    @property
    def is_math_given(self) -> bool:
        """Whether the caller has said in which types to compute, so that a float type for s64 data is no surprise."""
        return False

    @property
    def flops(self) -> int:
        """The arithmetic operations of the definition, by default one for each result."""
        return self.output.size

    @property
    def tuning_key(self) -> tuple[str, Sequence[Tensor | None]]:
        """The parameters, as text, and the tensors that speed may depend on.

        The tuning file stores them. The default names the class and its fields, so renaming one orphans the winners.
        """
        values = {field.name: getattr(self, field.name) for field in fields(cast(Any, self))}
        plain = (name for name, value in values.items() if not (isinstance(value, Expression) or _tensors_in(value)))
        return " ".join([type(self).__name__, *(f"{name}={values[name]}" for name in plain)]), self.tensors


def _tensors_in(value: object) -> list[Tensor]:
    if isinstance(value, tuple):
        return [each for each in value if isinstance(each, Tensor)]
    return [value] if isinstance(value, Tensor) else []


def math_type(*tensors: Tensor) -> DataType:
    """Return the type of expressions and float sums: f32, or f64 where f32 cannot hold the data."""
    return DataType.f32 if _BEYOND_F32.isdisjoint([tensor.dtype for tensor in tensors]) else DataType.f64


def carrier_type(source: Tensor, target: Tensor) -> DataType:
    """Return the type in which values go from `source` to `target` where nothing is computed, so that none is lost."""
    needs_s64 = source.dtype.is_integral and DataType.s64 in (source.dtype, target.dtype)
    return DataType.s64 if needs_s64 else math_type(source, target)


@dataclass(frozen=True)
class CopyProblem:
    """A copy between tensors of equal dims, through two expressions. With neither and equal types, bits are kept.

    With `spatial_remap`, position `u` of the output's flattened axes from 2 on holds the input's position
    `spatial_remap[u]`. The prologue's operands are indexed like the input, and the epilogue's like the output.
    The two tensors share memory only where each element keeps its address.
    """

    input: Tensor
    output: Tensor
    prologue: Expression = IDENTITY
    epilogue: Expression = IDENTITY
    spatial_remap: Ints | None = None

    @functools.cached_property
    def expression(self) -> Expression:
        """The prologue, followed by the epilogue."""
        return self.prologue + self.epilogue

    @property
    def keeps_bits(self) -> bool:
        """Whether elements are moved with no conversion."""
        return not self.expression and self.input.dtype == self.output.dtype

    @property
    def math(self) -> DataType:
        """The type of the values between the two tensors. It is s64 only where nothing is computed."""
        return (math_type if self.expression else carrier_type)(self.input, self.output)

    @property
    def flops(self) -> int:
        """The arithmetic operations: one for each operation of the expression on each element."""
        return self.input.size * len(self.expression.operations)
