"""Which problems of a list to run, and at what batch size."""

import re
from dataclasses import dataclass, replace

from primdesc.bench.layers import Layer
from primdesc.bench.shapes import Pooling, Problem
from primdesc.errors import InvalidArgumentError


@dataclass(frozen=True)
class Selection:
    """Patterns are searched for in a problem's label and in its spelled-out form."""

    match: re.Pattern[str] | None = None
    skip: re.Pattern[str] | None = None
    dense: bool = False

    def keeps(self, problem: Problem) -> bool:
        """Whether to run it."""

        def found(pattern: re.Pattern[str]) -> bool:
            return bool(pattern.search(problem.label) or pattern.search(problem.problem))

        if self.dense and isinstance(problem, Layer) and problem.groups > 1:
            return False
        return (self.match is None or found(self.match)) and not (self.skip and found(self.skip))


def pattern(text: str | None, option: str) -> re.Pattern[str] | None:
    """The regular expression that an option gives, if any."""
    try:
        return re.compile(text) if text else None
    except re.error as error:
        raise InvalidArgumentError(f"{option} is {text!r}; expected a regular expression ({error})") from None


def with_batch(problem: Problem, batch: int) -> Problem:
    """The problem with another size of its first axis, or for 0 as it is."""
    if not batch:
        return problem
    if isinstance(problem, Layer):
        return replace(problem, batch=batch)
    if isinstance(problem, Pooling):
        return replace(problem, shape=replace(problem.shape, batch=batch))
    return replace(problem, shape=replace(problem.shape, dims=(batch, *problem.shape.dims[1:])))
