"""The canonical form of an attention."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from primdesc.base.dtypes import DataType
from primdesc.ir.problem import Problem, math_type
from primdesc.ir.tensor import Tensor

HALVES = (DataType.f16, DataType.bf16)


@dataclass(frozen=True)
class AttentionProblem(Problem):
    """`output = softmax(scale * query @ key^T + mask) @ value`, on tensors of `[..., heads, length, width]`.

    There is always an axis of heads. An input's axes of size 1 broadcast. With `causal`, query `i` sees keys 0 to `i`.
    A boolean mask hides the keys for which it is false, whatever their scores.
    """

    scale: float
    causal: bool
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    output: Tensor
    fpmath: str = "strict"

    @property
    def named_tensors(self) -> dict[str, Tensor]:
        """The tensors, by the names of their fields."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def with_tensors(self, change: Callable[[str, Tensor], Tensor]) -> Self:
        """Return the problem with `change(field, tensor)` in place of each tensor."""
        changed: dict[str, Any] = {name: change(name, tensor) for name, tensor in self.named_tensors.items()}
        return replace(self, **changed)

    def takes_bool(self, tensor: Tensor) -> bool:
        return tensor is self.mask

    @property
    def has_boolean_mask(self) -> bool:
        """Whether there is a mask that selects keys, instead of being added to their scores."""
        return self.mask is not None and self.mask.dtype == DataType.bool

    @property
    def factor_type(self) -> DataType:
        """The narrowest type in which the products can take their factors. Either half holds every 8-bit type."""
        wide = {tensor.dtype for tensor in (self.query, self.key, self.value) if tensor.dtype.itemsize > 1}
        scores = math_type(*self.named_tensors.values())
        return next((half for half in HALVES if wide <= {half} and scores == DataType.f32), scores)

    def group_size(self, tensor: Tensor) -> int:
        """Return how many consecutive heads of the query share a head of `tensor`, which is the key or the value."""
        return max(self.query.dims[-3] // max(tensor.dims[-3], 1), 1)

    @property
    def flops(self) -> int:
        """The operations of the two products, without those that `causal` hides."""
        *leading, queries, width = self.query.dims
        keys = self.key.dims[-2]
        diagonal = min(queries, keys) if self.causal else 0
        pairs = diagonal * (diagonal + 1) // 2 + (queries - diagonal) * keys
        return 2 * math.prod(leading) * pairs * (width + self.value.dims[-1])
