"""oneDNN's format tags: `nchw`, `aBcd8b`, `OIhw4i16o4i`, and our leading block, as in `4ihwIO8o`."""

import functools
import math
import re
from typing import NamedTuple

from primdesc.base.errors import InvalidArgumentError
from primdesc.base.integers import ceil_div
from primdesc.base.values import show

LETTERS = "abcdefghijkl"
MAX_NDIMS = len(LETTERS)
MAX_BLOCKS = 12

_BLOCK = r"[1-9][0-9]{0,8}[a-z]"
_TAG = re.compile(rf"(?P<leading>{_BLOCK})?(?P<outer>[a-zA-Z]+)(?P<inner>(?:{_BLOCK})*)")
# An alias ranks its letters by the first of these that holds them all: data, weights, sequences, RNN tensors.
_ALPHABETS = ("ncdhw", "goidhw", "tnc", "ldncigo")
# The aliases whose layout in oneDNN is not what their name spells.
_MISNAMED = {
    "OhwI24o": "Ohwi24o",
    "OhwI32o": "Ohwi32o",
    "gOhwI24o": "gOhwi24o",
    "gOhwI32o": "gOhwi32o",
    "gIOhw2i8o16i2o": "gOIhw2i8o16i2o",
    "gIOdhw2i8o16i2o": "gOIdhw2i8o16i2o",
}

AxisBlock = tuple[int, int]  # (axis, size)


class Tag(NamedTuple):
    """A parsed tag. Axes and blocks are listed slowest first."""

    order: tuple[int, ...]
    inner_blocks: tuple[AxisBlock, ...] = ()
    leading_block: AxisBlock | None = None

    @property
    def blocks(self) -> tuple[AxisBlock, ...]:
        """The inner blocks, then the leading one: along an axis, from the most significant to the least."""
        return (*self.inner_blocks, self.leading_block) if self.leading_block else self.inner_blocks

    def block_size(self, axis: int) -> int:
        """Return the product of the blocks of `axis`."""
        return math.prod([size for block_axis, size in self.blocks if block_axis == axis])

    def block_counts(self, dims: tuple[int, ...]) -> tuple[int, ...]:
        """Return the number of blocks that cover each of `dims`."""
        return tuple(ceil_div(dim, self.block_size(axis)) for axis, dim in enumerate(dims)) if self.blocks else dims

    def __str__(self) -> str:
        blocked = {axis for axis, _ in self.blocks}
        spelled = [f"{size}{LETTERS[axis]}" for axis, size in self.blocks]
        leading = spelled.pop() if self.leading_block else ""
        outer = (LETTERS[axis].upper() if axis in blocked else LETTERS[axis] for axis in self.order)
        return leading + "".join(outer) + "".join(spelled)


def channels_last(ndims: int) -> tuple[int, ...]:
    """Return the axis order of `nhwc` and `ohwi`, at any rank."""
    return (0, *range(2, ndims), 1) if ndims > 1 else (0,)


@functools.lru_cache(maxsize=1024)
def parse_tag(text: str, ndims: int) -> Tag:
    """Return the meaning of `text`. As in benchdnn, `x` among other letters stands for the rest of `ndims` axes."""

    def refuse(reason: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"tag is {show(text)}: {reason}")

    match = _TAG.fullmatch(_MISNAMED.get(text, text))
    if not match:
        raise refuse("expected a letter for each axis, then any blocks, as in nhwc, acdb or nChw8c")
    rest = "".join(letter for letter in LETTERS[:ndims] if letter not in match["outer"].lower())
    outer = "a" if match["outer"] == "x" else match["outer"].replace("x", rest)
    letters = outer.lower()
    if len(set(letters)) < len(letters):
        raise refuse("expected each axis once")
    alphabet = next((a for a in (LETTERS[: len(letters)], *_ALPHABETS) if set(letters) <= set(a)), None)
    if alphabet is None:
        raise refuse(f"expected the first letters of the alphabet, or letters from one of {', '.join(_ALPHABETS)}")

    spelled = re.findall(_BLOCK, (match["leading"] or "") + match["inner"])
    if {block[-1] for block in spelled} != {letter.lower() for letter in outer if letter.isupper()}:
        hint = "" if spelled else f"; with no blocks, write {text.lower()!r}"
        raise refuse(f"expected a capital for each axis that has a block, and for no other{hint}")
    if len(spelled) > MAX_BLOCKS:
        raise refuse(f"it has {len(spelled)} blocks, expected at most {MAX_BLOCKS}")
    axes = sorted(letters, key=alphabet.index)
    blocks = [(axes.index(block[-1]), int(block[:-1])) for block in spelled]
    leading = blocks.pop(0) if match["leading"] else None
    return Tag(tuple(map(axes.index, letters)), tuple(blocks), leading)


def parse_tag_for(text: str, ndims: int) -> Tag:
    """Return the meaning of `text`, which must have `ndims` axes."""
    tag = parse_tag(text, ndims)
    if len(tag.order) != ndims:
        raise InvalidArgumentError(f"tag is {text!r}, which has {len(tag.order)} axes; expected {ndims}")
    return tag
