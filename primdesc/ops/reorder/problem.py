"""The canonical form of a reorder."""

import hashlib
from collections.abc import Sequence

from primdesc.base.values import joined
from primdesc.ir.problem import CopyProblem, Problem
from primdesc.ir.tensor import Tensor


class ReorderProblem(CopyProblem, Problem):
    """A copy that a user has asked for, and so can be tuned, or given an implementation by name."""

    @property
    def tuning_key(self) -> tuple[str, Sequence[Tensor | None]]:
        # The tuning file stores this text, so it must never change.
        text = "reorder"
        if self.spatial_remap is not None:
            text += f" remap={hashlib.sha256(joined(self.spatial_remap).encode()).hexdigest()[:12]}"
        return text, (self.input, self.output)
