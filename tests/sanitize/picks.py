"""The launches to sanitize: one of each form that a kernel takes in a series of `primdesc verify`."""

import collections
import itertools
import re
from typing import NamedTuple

from primdesc.cases.draw import Recipe
from primdesc.cuda.jit.compiler import KERNELS
from primdesc.ops.registry import operations
from primdesc.verify.survey import Execution, survey

_PROBLEMS = 6  # of a series
_DIRECT_PROBLEMS = 2  # those kernels have no tiles, and every series has them
_FORMS = 3  # of an implementation in a problem, beyond those that bring a new file


class Pick(NamedTuple):
    recipe: Recipe
    execution: Execution

    @property
    def files(self):
        return {kernel.path for kernel in self.execution.kernels}

    @property
    def family(self):
        """Its group of launches. Each has its own processes, so that a flood of reports hides none from another."""
        operation = operations()[self.recipe.primitive]
        return self.execution.implementation.removeprefix("cuda:") if operation.is_gemm else operation.family


def picks_of(planner, series):
    """Yield the picks of a series. Variants that differ only in their numbers, such as a tile's, have one form."""
    forms, files = set(), set()
    for index, planned in enumerate(itertools.islice(survey(planner, series), _PROBLEMS)):
        assert planned.error is None, f"{planned.error} for {planned.recipe.line}"
        taken = collections.Counter()
        for execution in planned.executions:
            pick, name = Pick(planned.recipe, execution), execution.implementation
            form = name if execution.falls_back else re.sub(r"\d+", "", execution.variant), execution.falls_back
            # The first plan of each implementation runs at every size, as it costs no more kernels.
            is_wanted = not taken[name] or (index == 0 and form not in forms and taken[name] < _FORMS)
            is_wanted &= name != "cuda:direct" or index < _DIRECT_PROBLEMS
            if pick.files and (is_wanted or pick.files - files):
                forms.add(form), files.update(pick.files), taken.update([name])
                yield pick


def never_launched(picks):
    """Return the files of kernels/ that none of them runs."""
    every = {path.relative_to(KERNELS).as_posix() for path in KERNELS.rglob("*.cu")}
    return sorted(every.difference(*(pick.files for pick in picks)))
