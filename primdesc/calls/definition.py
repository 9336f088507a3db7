"""`Definition`: all that an operation supplies to get a differentiable function."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from primdesc.calls.cache import Arrays, Recipe
from primdesc.calls.libraries import Array


class Forward(NamedTuple):
    """What a `gradient` knows of the forward call."""

    saved: Arrays  # those that `saves` names
    options: tuple[Any, ...]
    shapes: Sequence[Any]  # of each input, or None for one that was not given
    needs: Sequence[bool]  # whether each input needs its gradient


@dataclass(eq=False)
class Definition:
    """A function's parts. Its arguments are an array for each of `inputs`, and then any hashable options.

    With neither `backward` nor `gradient`, PyTorch differentiates the equivalent in the backward pass.
    """

    inputs: tuple[str, ...]  # the primitive's names for the arrays, of which all but the first may be None
    recipe: Recipe
    # PyTorch's function of the same arguments: its name in `torch`, or `equivalent(torch, *arguments)`.
    equivalent: str | Callable[..., Any]
    _: KW_ONLY
    # The recipe of the gradients, with the same options. It is given diff_dst, the inputs, and the outputs beside dst.
    # Its outputs are named `diff_<input>`.
    backward: Recipe | None = None
    # Instead, `gradient(diff_dst, forward)` returns one for each input, and is composed of differentiable functions.
    gradient: Callable[[Array, Forward], Sequence[Array]] | None = None
    saves: tuple[str, ...] = ()  # the inputs and outputs that `gradient` reads
    # Whether autocast casts the inputs down, as for matmul. If not, PyTorch takes the calls under autocast.
    autocasts: bool = False
