"""Steps."""

from __future__ import annotations

from dataclasses import dataclass

from primdesc.ir.tensor import Tensor


@dataclass(frozen=True)
class Step:
    """One elementwise step from a primitive's raw result `x` towards its output.

    Scales, bias, post-ops and zero points all become steps. `op` is one of:

    - an eltwise algorithm without its prefix (`relu`, `gelu_erf`), with `alpha` and `beta` and no operand;
    - a binary algorithm without its prefix (`add`, `ge`): `x op operand`;
    - `prelu`: `x if x > 0 else x * operand`;
    - `sum`: `x + alpha * (operand - beta)`, where the operand is the output's old content.

    With `by_inverse`, a `div` is `x * (1 / operand)`, which may round differently. Every implementation obeys it.

    The operand has the output's rank, and each of its dims is the output's or 1. It may be the output itself.
    """

    op: str
    operand: Tensor | None = None
    alpha: float = 0.0
    beta: float = 0.0
    by_inverse: bool = False
