"""`Recipe`: what makes a random case, as plain values that print as a line of JSON.

Layouts hold no dims here, so that shrinking can change any size on its own.
"""

from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt

from primdesc.base.errors import check
from primdesc.base.values import FrozenModel
from primdesc.cases.attributes import masked_dims
from primdesc.cases.settings import Direction
from primdesc.core.attributes import Binary, Eltwise, PostOp, Prelu, Sum
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc

_NOT_OPTIONS = ("engine", "attr", "hint", "impl", "allow_empty")


class View(FrozenModel):
    """A tensor's type, and how it lies in memory."""

    dtype: str = "f32"
    tag: str | None = None
    before: dict[int, NonNegativeInt] = Field(default={})  # by axis, the elements of a parent before this view
    after: dict[int, NonNegativeInt] = Field(default={})
    step: PositiveInt = 1  # multiplies every stride
    repeats: Ints = ()  # the axes whose stride is 0
    shift: NonNegativeInt = 0  # elements between an aligned address and the buffer

    def desc(self, dims: Ints) -> MemoryDesc:
        """Return the descriptor for these dims."""
        starts = [self.before.get(axis, 0) for axis in range(len(dims))]
        whole = [starts[axis] + dim + self.after.get(axis, 0) for axis, dim in enumerate(dims)]
        desc = MemoryDesc(whole, self.dtype, self.tag)
        if self.step > 1 or self.repeats:
            strides = [0 if axis in self.repeats else self.step * stride for axis, stride in enumerate(desc.strides)]
            desc = MemoryDesc(whole, self.dtype, strides=strides)
        return desc.submemory(dims, starts) if self.before or self.after else desc


class PostOpRecipe(FrozenModel):
    """A post-op: `sum`, `prelu`, or the short name of an eltwise or binary algorithm, which has an `operand`."""

    name: str
    alpha: float | None = None
    beta: float | None = None
    operand: View | None = None
    mask: NonNegativeInt = 0  # the axes along which an operand varies

    def over(self, dims: Ints) -> PostOp:
        """Return the post-op for an output of these dims."""
        if self.name == "sum":
            zero_point = self.beta or 0.0
            check(zero_point.is_integer(), f"the beta of sum is {zero_point}; expected an integer, its zero point")
            return Sum(1 if self.alpha is None else self.alpha, int(zero_point))
        if self.name == "prelu":
            return Prelu(self.mask)
        if self.operand is None:
            return Eltwise(self.name, self.alpha, self.beta)
        return Binary(self.name, self.operand.desc(masked_dims(dims, self.mask)))


class Recipe(FrozenModel):
    """The line that `primdesc verify --replay` reads. Tensors have their names in the forward pass.

    In this class every tensor has the same dims. A subclass adds sizes and views, and overrides `tensor_dims`.
    """

    primitive: str
    direction: Direction = "forward"
    dims: Ints  # of src
    options: dict[str, Any] = Field(default={})  # other keywords of the descriptor
    post_ops: tuple[PostOpRecipe, ...] = ()
    scales: dict[str, int] = Field(default={})
    zero_points: dict[str, int] = Field(default={})
    src: View = View()
    dst: View = View()
    diff_dst: View | None = None  # where it differs from the forward dst
    fpmath: str = "strict"
    inference: bool = False
    in_place: str | None = None  # this and the next two are those of `Case`
    numbers: bool = False
    seed: NonNegativeInt = 0

    @property
    def line(self) -> str:
        """The recipe as JSON."""
        return self.model_dump_json(exclude_defaults=True)

    @property
    def views(self) -> dict[str, View]:
        """The view of each tensor, by name."""
        return {name: value for name, value in self if isinstance(value, View)}

    def parameters(self) -> dict[str, Any]:
        """Return the descriptor's keywords, other than its tensors and attributes."""
        for name in self.options:
            check(name not in _NOT_OPTIONS, f"options has {name!r}; expected only parameters of the operation")
        return dict(self.options)

    def tensor_dims(self) -> dict[str, Ints]:
        """Return the dims of each tensor, by its name in the forward pass."""
        return dict.fromkeys(self.views, self.dims)
