"""The canonical form of an attention."""

import math
from dataclasses import dataclass

from primdesc.ir.problem import Problem
from primdesc.ir.tensor import Tensor


@dataclass(frozen=True)
class AttentionProblem(Problem):
    """`output = softmax(scale * query @ key^T + mask) @ value`, on tensors of `[..., heads, length, width]`.

    There is always an axis of heads. An input's axes of size 1 broadcast. With `causal`, query `i` sees keys 0 to `i`.
    """

    scale: float
    causal: bool
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    output: Tensor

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
