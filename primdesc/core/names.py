"""The names that descriptor classes declare, which tell a typo from a name that belongs to another primitive."""

from collections.abc import Iterable

from primdesc.base.errors import InvalidArgumentError
from primdesc.base.values import show


class Vocabulary:
    """A growing set of names, in which `<i>` stands for any number, as in `post_op_<i>`."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def declare(self, names: Iterable[str]) -> None:
        """Add names to the set."""
        self._names.update(names)

    def check(self, name: object, what: str) -> None:
        """Refuse a name that no descriptor class has declared. The message calls it `what`."""
        if isinstance(name, str):
            numbered = "_".join("<i>" if word.isdecimal() else word for word in name.split("_"))
            if name in self._names or numbered in self._names:
                return
        raise InvalidArgumentError(f"{what} is {show(name)}; expected one of {', '.join(sorted(self._names))}")


ARGUMENTS = Vocabulary()
QUERIES = Vocabulary()
SCALED_TENSORS = Vocabulary()
