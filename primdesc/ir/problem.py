"""`Problem`: all that an implementation learns of a primitive descriptor."""

from __future__ import annotations

import abc
import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

from primdesc.base.dtypes import DataType
from primdesc.ir.expression import Expression
from primdesc.ir.implementation import Implementation
from primdesc.ir.tensor import Tensor


class Problem(abc.ABC):
    """A frozen dataclass that is valid by construction, and free of tags, `any` and defaults.

    A spatial problem is always 3-D, with leading axes of size 1 where the user gave fewer.
    """

    package: ClassVar[str]  # that of its operation, whose modules `cpu` and `cuda` each have `IMPLEMENTATIONS`

    @classmethod
    def implementations(cls, engine: Literal["cpu", "cuda"]) -> Sequence[Implementation]:
        """Return those of one engine, fastest first. They are imported on first use, to keep start-up quick."""
        listed: Sequence[Implementation] = importlib.import_module(f"{cls.package}.{engine}").IMPLEMENTATIONS
        return listed

    if TYPE_CHECKING:  # a subclass may have these as fields or as properties

        @property
        def output(self) -> Tensor:
            """The main tensor that is written."""

        @property
        def expression(self) -> Expression:
            """What is computed elementwise on the way to `output`."""

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """The tensors that are written."""
        return (self.output,)

    @property
    @abc.abstractmethod
    def math(self) -> DataType:
        """The type in which `expression` is computed."""

    @property
    @abc.abstractmethod
    def flops(self) -> int:
        """The arithmetic operations of the definition."""

    @property
    @abc.abstractmethod
    def tuning_key(self) -> tuple[str, Sequence[Tensor | None]]:
        """The parameters, as text, and the tensors that speed may depend on. The tuning file stores them."""


def math_type(*tensors: Tensor) -> DataType:
    """The type that steps and float sums are computed in: f32, or f64 where f32 cannot hold the data."""
    wide = any(tensor.dtype in (DataType.f64, DataType.s64, DataType.s32) for tensor in tensors)
    return DataType.f64 if wide else DataType.f32


def carrier_type(source: Tensor, target: Tensor) -> DataType:
    """The type in which values go from `source` to `target` where nothing is computed, so that none is lost."""
    needs_s64 = source.dtype.is_integer and DataType.s64 in (source.dtype, target.dtype)
    return DataType.s64 if needs_s64 else math_type(source, target)
