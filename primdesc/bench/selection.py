"""Which problems of a list to run."""

import re
from dataclasses import dataclass

from primdesc.base.errors import InvalidArgumentError
from primdesc.base.values import show
from primdesc.cases.layers import Layer
from primdesc.cases.shapes import ListedProblem

# Nearly every spelled-out problem has these, so a user who asks for `dw` or `pw` means a name.
_BARE_KEY = re.compile(r"mb|[io]c|[ioksdp][hw]")
_IDLE_WILDCARD = re.compile(r"^\.\*(?![?+*{])|(?<!\\)\.\*$")  # as in benchdnn's .*dw.*


@dataclass(frozen=True)
class Selection:
    """Patterns to search for in a problem's label and in its spelled-out form, where a key alone does not count."""

    match: re.Pattern[str] | None = None
    skip: re.Pattern[str] | None = None
    dense: bool = False

    def keeps(self, problem: ListedProblem) -> bool:
        """Return whether the problem is to be run."""

        def found(pattern: re.Pattern[str]) -> bool:
            matches = (match for text in (problem.label, problem.problem) for match in pattern.finditer(text))
            in_name = problem.name and pattern.search(problem.name)
            return bool(in_name) or any(not _BARE_KEY.fullmatch(match[0]) for match in matches)

        if self.dense and isinstance(problem, Layer) and problem.groups > 1:
            return False
        return (self.match is None or found(self.match)) and not (self.skip and found(self.skip))


def pattern(text: str | None, option: str) -> re.Pattern[str] | None:
    """Return the regular expression that an option gives, if any."""
    try:
        return re.compile(_IDLE_WILDCARD.sub("", text)) if text else None
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise InvalidArgumentError(f"{option} is {show(text)}; expected a regular expression ({error})") from None
