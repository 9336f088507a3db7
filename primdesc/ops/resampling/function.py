"""`interpolate` and `adaptive_avg_pool`, on the arrays of any library."""

from collections.abc import Sequence
from typing import Any

from primdesc.base.errors import InvalidArgumentError
from primdesc.base.values import is_sequence, show
from primdesc.calls.arrays import batched_out
from primdesc.calls.function import Function
from primdesc.calls.libraries import Array, known
from primdesc.calls.windows import are_integers
from primdesc.ops.pooling.function import avg_pool
from primdesc.ops.resampling import recipes


def _their_area(torch: Any, input: Array, sizes: Sequence[int]) -> Array:
    return getattr(torch.nn.functional, f"adaptive_avg_pool{len(sizes)}d")(input, sizes)


_interpolate = Function(("src",), recipes.forward, "nn.functional.interpolate", backward=recipes.backward)
_area = Function(("src",), recipes.area_forward, _their_area, backward=recipes.area_backward)


def interpolate(
    input: Array,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    out: Array = None,
) -> Array:
    """Return `input` with its spatial axes resized to `size`, or by `scale_factor`, in the input's memory format.

    `mode` is `nearest`, `nearest-exact`, `area`, or by the rank `linear`, `bilinear`, `bicubic` or `trilinear`.
    `antialias` goes with `bilinear` and `bicubic`.
    """
    return _interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias, out=out)


def adaptive_avg_pool(input: Array, output_size: int | Sequence[int | None], *, out: Array = None) -> Array:
    """Return the means of the windows that divide the 1 to 3 spatial axes of `input` ([N,] C, ...) into `output_size`.

    A size of None keeps an axis as it is. An input with no batch axis needs a size for each axis. Where a size does
    not divide the input's, windows overlap. The result has the input's type, except that int64 gives f64.
    """
    input = known(input, "input")[0]
    wanted: Any = output_size if is_sequence(output_size) else [output_size] * max(input.ndim - 2, 1)
    rank = len(wanted)
    is_valid = all(size is None or (are_integers(size) and size >= 0) for size in wanted)
    if not (is_valid and 1 <= rank <= 3 and input.ndim - rank in (1, 2)):
        raise InvalidArgumentError(
            f"input has shape {tuple(input.shape)} and output_size is {show(output_size)}; expected an optional "
            "batch axis, channels, and 1 to 3 spatial axes, each with a size that is None or not negative"
        )
    old = input.shape[-rank:]
    new = tuple(length if size is None else int(size) for length, size in zip(old, wanted, strict=True))
    if all(0 < size <= length and length % size == 0 for length, size in zip(old, new, strict=True)):
        return avg_pool(input, tuple(length // size for length, size in zip(old, new, strict=True)), out=out)
    if input.ndim == rank + 2:
        return _area(input, new, out=out)
    result = _area(input[None], new, out=batched_out(out))
    return result[0] if out is None else out
