"""The launches to sanitize: from the trials of `primdesc verify`, one of each form that a kernel takes in a series."""

import collections
import itertools
import re
from typing import NamedTuple

from primdesc.cuda.jit.compiler import KERNELS
from primdesc.verify.survey import Execution, survey
from primdesc.verify.trial import Trial

_TRIALS = 6  # of a series
_DIRECT_TRIALS = 2  # those kernels have no tiles, and every series has them
_FORMS = 3  # of an implementation in a trial, beyond those that bring a new file


class Pick(NamedTuple):
    trial: Trial
    execution: Execution

    @property
    def files(self):
        return {kernel.path for kernel in self.execution.kernels}

    @property
    def family(self):
        """Each has processes of its own, so that a flood of reports from one hides none from another."""
        is_convolution = self.trial.primitive.endswith("convolution")
        return self.execution.implementation.removeprefix("cuda:") if is_convolution else self.trial.primitive


def picks_of(planner, series):
    """Variants that differ only in their numbers, such as 64x128 and 128x128, have one form."""
    forms, files = set(), set()
    for index, planned in enumerate(itertools.islice(survey(planner, series), _TRIALS)):
        assert planned.error is None, f"{planned.error} for {planned.trial.line}"
        taken = collections.Counter()
        for execution in planned.executions:
            pick, name = Pick(planned.trial, execution), execution.implementation
            form = name if execution.falls_back else re.sub(r"\d+", "", execution.variant), execution.falls_back
            # The first plan of each implementation runs at every size, as it costs no more kernels.
            is_wanted = not taken[name] or (index == 0 and form not in forms and taken[name] < _FORMS)
            is_wanted &= name != "cuda:direct" or index < _DIRECT_TRIALS
            if pick.files and (is_wanted or pick.files - files):
                forms.add(form), files.update(pick.files), taken.update([name])
                yield pick


def never_launched(picks):
    """The files of kernels/ that none of them runs."""
    every = {path.relative_to(KERNELS).as_posix() for path in KERNELS.rglob("*.cu")}
    return sorted(every.difference(*(pick.files for pick in picks)))
