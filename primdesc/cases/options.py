"""benchdnn's options, such as `--axis=1`, and the layouts that they name."""

import re
from collections.abc import Callable, Mapping
from random import Random
from typing import Any, NamedTuple, TypeAlias

from primdesc.base.errors import InvalidArgumentError, check, check_implemented
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc

Options: TypeAlias = Mapping[str, str]  # by an option's name, its value as text

_ANY_RANK = {"nhwc": "axb", "nchw": "abx"}


class Option(NamedTuple):
    """An option that a driver takes."""

    default: str  # benchdnn's
    help: str = ""  # makes it an option of the command too, and not only of lists
    keyword: str = ""  # the descriptor's keyword that takes its value
    # What reads the text. Or each choice with its value, which is None for a choice that only oneDNN has.
    values: Callable[[str], Any] | Mapping[str, Any] = str
    own_default: str = ""  # replaces `default` outside benchdnn's batch files
    draw: Callable[[Random, int], Any] | None = None  # for verify, a random value at a rank; else it keeps the default

    def checked(self, name: str, text: str, prefix: str = "") -> str:
        """Return the usual spelling of a value. A choice may be named by its value, and follow the pattern `prefix`."""
        if callable(self.values):
            try:
                self.values(text)
            except ValueError:
                raise InvalidArgumentError(f"--{name} is {text!r}; expected a number") from None
            return text
        given = re.sub(f"^{prefix}", "", text.lower())
        known = {value: choice for choice, value in reversed([*self.values.items()]) if value is not None}
        for choice, value in self.values.items():
            if given == choice.lower() or (value is not None and given == re.sub(f"^{prefix}", "", str(value))):
                check_implemented(value is not None, f"primdesc has no --{name}={text}")
                return str(known[value])
        names = [choice for choice in self.values if choice in known.values()]
        raise InvalidArgumentError(f"--{name} is {text!r}; expected one of {', '.join(names)}")

    def value(self, text: str) -> Any:
        """Return what the descriptor takes for a text that `checked` gave."""
        return self.values(text) if callable(self.values) else self.values[text]


def choices(*names: str) -> dict[str, str]:
    """Return the `Option.values` of choices that the descriptor takes as they are."""
    return {str(name): str(name) for name in names}


class LoggedTensor(NamedTuple):
    """A tensor in a line of a verbose log."""

    dtype: str
    layout: str  # a tag, or strides
    was_any: bool

    @property
    def asked(self) -> str:
        """The layout that the program asked for."""
        return "any" if self.was_any else self.layout


def logged_tensor(tensors: Mapping[str, LoggedTensor], name: str) -> LoggedTensor:
    """Return the tensor of this name, or its gradient, or the `data` of an older log."""
    found = [tensors[each] for each in (name, f"diff_{name}", "data") if each in tensors]
    check(found, f"its tensors are {', '.join(tensors) or 'none'}; expected {name} among them")
    return found[0]


def layouts(options: Options, *names: str) -> list[str]:
    """Return the layout that each of these options names. `--strides`, such as `120x24x8x2::`, replaces a tag."""
    strides = options["strides"].split(":") if options["strides"] else [""] * len(names)
    check(
        len(strides) == len(names) and all(re.fullmatch(r"([0-9]+(x[0-9]+)*)?", each) for each in strides),
        f"--strides is {options['strides']!r}; expected {len(names)} lists between colons, each empty or as in 24x8x1",
    )
    tags = ["any" if options[name] == "undef" else options[name] for name in names]
    return [given or tag for given, tag in zip(strides, tags, strict=True)]


def is_strides(layout: str) -> bool:
    """Return whether a layout is given as strides, as in 120x24x8x2, and not as a tag."""
    return bool(re.fullmatch(r"[0-9]{1,19}(x[0-9]{1,19})*", layout))


def tag_for_rank(tag: str, ndims: int) -> str:
    """Replace benchdnn's `x` by the axes that the tag does not name. `nhwc` and `nchw` serve for any rank."""
    tag = _ANY_RANK.get(tag, tag)
    if ndims == 1 and tag in _ANY_RANK.values():
        return "a"
    return tag.replace("x", "".join(axis for axis in "abcdefghijkl"[:ndims] if axis not in tag.lower()))


def tensor_in(layout: str, dims: Ints, dtype: str) -> MemoryDesc:
    """Return the descriptor of a tensor whose layout is one of benchdnn's tags, or strides."""
    if is_strides(layout):
        return MemoryDesc(dims, dtype, strides=[int(stride) for stride in layout.split("x")])
    return MemoryDesc(dims, dtype, tag_for_rank(layout, len(dims)))
