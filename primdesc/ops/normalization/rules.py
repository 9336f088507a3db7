"""What sets batch, layer and group normalization apart: their flags, their rows, and their problems' spelling."""

from enum import auto
from typing import Any, NamedTuple

from primdesc.base.enums import Name
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import as_choice, as_int, is_sequence, show
from primdesc.core.signature import as_axis
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc


class Flag(Name):
    """oneDNN's normalization flags."""

    use_global_stats = auto()
    use_scale = auto()
    use_shift = auto()
    fuse_norm_relu = auto()
    fuse_norm_add_relu = auto()
    rms_norm = auto()


LETTERS = dict(zip(Flag, "GCHRAM", strict=True))  # as benchdnn and the verbose log write them
COMMON_FLAGS = (Flag.use_global_stats, Flag.use_scale, Flag.use_shift)
RELU_FLAGS = (Flag.fuse_norm_relu, Flag.fuse_norm_add_relu)


def as_flags(flags: Any, allowed: tuple[Flag, ...]) -> tuple[Flag, ...]:
    """Return one flag or a collection of them in oneDNN's order. Each must be among `allowed`."""
    names = [flags] if isinstance(flags, str) else flags
    if not (is_sequence(names) or isinstance(names, set | frozenset)):
        raise InvalidArgumentError(f"flags is {show(flags)}; expected names of flags")
    given = {as_choice(name, "a flag", allowed) for name in names}
    return tuple(flag for flag in Flag if flag in given)


class Rows(NamedTuple):
    """How src is cut into rows that each have their own statistics, and where the scale and the shift vary."""

    dims: Ints  # of one row
    counts: Ints  # of rows along each axis
    statistics_axes: range  # those of src that the mean and the variance have
    parameter_axes: range  # those that the scale and the shift have
    facts: dict[str, int]  # the keywords that cut it so, as the descriptor's queries give them


def batch_rows(src: MemoryDesc) -> Rows:
    """Return a row for each channel."""
    batch, channels, *space = _image_dims(src)
    return Rows((batch, 1, *space), (1, channels, *[1] * len(space)), range(1, 2), range(1, 2), {})


def group_rows(src: MemoryDesc, groups: object) -> Rows:
    """Return a row for each group of channels of each image."""
    (batch, channels, *space), groups = _image_dims(src), as_int(groups, "groups", low=1)
    check(channels % groups == 0, f"groups is {groups}; expected a divisor of the {channels} channels of src")
    counts = batch, groups, *[1] * len(space)
    return Rows((1, channels // groups, *space), counts, range(2), range(1, 2), {"groups": groups})


def layer_rows(src: MemoryDesc, axis: object) -> Rows:
    """Return rows that span the axes from `axis` on."""
    first, ones = as_axis(axis, src), (1,) * src.ndims
    dims, counts = ones[:first] + src.dims[first:], src.dims[:first] + ones[first:]
    return Rows(dims, counts, range(max(first, 1)), range(first, src.ndims), {"axis": first})


def _image_dims(src: MemoryDesc) -> Ints:
    check(src.ndims >= 2, f"src has dims {src.dims}; expected a batch and channels, and then any spatial axes")
    return src.dims


def image_text(dims: Ints, groups: int | None) -> str:
    """Write dims as benchdnn's bnorm and gnorm do. They have three spatial axes at most, and others are dims alone."""
    keys = ["mb", "ic", *("id", "ih", "iw")[5 - len(dims) :]]
    sizes = "x".join(map(str, dims)) if len(dims) > 5 else "".join(map("{}{}".format, keys, dims))
    return sizes if groups is None else f"g{groups}{'_' * (len(dims) > 5)}{sizes}"
