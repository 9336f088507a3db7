"""Problems in benchdnn's syntax that are plain dims, such as `2x19x16x64n"logits"`, and their options."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from primdesc.base.errors import check
from primdesc.cases.layers import Layer, check_shape, split_label
from primdesc.ir.tensor import Ints

_DIMS = re.compile(r"[0-9]{1,18}(x[0-9]{1,18})*_?")


@dataclass(frozen=True)
class Shape:
    """The dims of a tensor, with the problem's name and how often its network runs it."""

    dims: Ints
    name: str = ""
    count: int = 1

    @property
    def problem(self) -> str:
        """The dims as text."""
        return "x".join(map(str, self.dims))

    def with_batch(self, batch: int) -> Self:
        """Return the shape with another first dim."""
        return replace(self, dims=(batch, *self.dims[1:]))


def parse_shape(text: str) -> Shape:
    """Read the dims and the name that one benchdnn problem states."""
    dims, _, label = text.partition("n")
    check(_DIMS.fullmatch(dims), f"problem {text!r}: expected dims, as in 2x19x16x64")
    sizes = tuple(map(int, dims.rstrip("_").split("x")))
    check_shape(all(sizes), f"problem {dims!r}: expected dims of 1 or more, as an empty tensor takes no time")
    return Shape(sizes, *split_label(label))


@dataclass(frozen=True)
class ShapeWithOptions:
    """A problem whose options, such as its layouts and algorithm, are part of it."""

    driver: str
    shape: Any  # a `Shape`, or what else the driver reads: it has `name`, `count`, `problem` and `with_batch`
    options: tuple[tuple[str, str], ...]
    caption: str  # the options in a few words

    def __getitem__(self, option: str) -> str:
        return dict(self.options)[option]

    @property
    def name(self) -> str:
        """The name that its list gives it."""
        return str(self.shape.name)

    @property
    def count(self) -> int:
        """How many times its network runs it."""
        return int(self.shape.count)

    @property
    def problem(self) -> str:
        """The problem as a line of a list."""
        options = [f"--{name}={value}" for name, value in self.options if value]
        return " ".join([f"--{self.driver}", *options, self.shape.problem])

    @property
    def label(self) -> str:
        """The problem as a table names it."""
        return f"{self.name or self.shape.problem} {self.caption}"

    def with_batch(self, batch: int) -> Self:
        """Return the problem with another batch size."""
        return replace(self, shape=self.shape.with_batch(batch))


ListedProblem: TypeAlias = Layer | ShapeWithOptions  # a line of a list, which leaves the `Settings` open
