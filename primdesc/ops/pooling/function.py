"""`max_pool` and `avg_pool`, on the arrays of any library."""

from typing import Any

from primdesc.base.errors import allocating
from primdesc.base.values import as_bool
from primdesc.calls.arrays import batched_out, into, settled
from primdesc.calls.cache import memoized, run
from primdesc.calls.libraries import Array, known, type_name
from primdesc.ir.window import Padding, PerAxis
from primdesc.ops.pooling import recipes
from primdesc.ops.reorder.function import reorder


def max_pool(
    input: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    out: Array = None,
) -> Array:
    """Return the maximum of each window of `input` ([N,] C, ...), over 1 to 3 spatial axes. A NaN is kept.

    An input with no batch axis needs a `kernel_size` for each axis. `stride` defaults to `kernel_size`, and `padding`
    may also be `"same"`, `"valid"` or a (begin, end) pair for each axis. With `return_indices` it also returns where
    each maximum lies, as an index into the flattened spatial axes.
    """
    result = _pool(input, out, return_indices, None, "max", kernel_size, stride, padding, dilation, ceil_mode)
    return settled(result, input)


def avg_pool(
    input: Array,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out: Array = None,
) -> Array:
    """Return the mean of each window of `input` ([N,] C, ...), or its sum divided by `divisor_override`.

    The window is given as in `max_pool`. The result has the input's type, except that int64 gives f64.
    """
    algorithm = recipes.average(as_bool(count_include_pad, "count_include_pad"), divisor_override)
    result = _pool(input, out, False, divisor_override, algorithm, kernel_size, stride, padding, 1, ceil_mode)
    return settled(result, input)


def _pool(input: Array, out: Array, *options: Any) -> Any:
    input, library = known(input, "input")
    if library.is_tracked(input):
        from primdesc.ops.pooling.pytorch import pool

        return into(out, pool(input, *options))
    return_indices, _, algorithm, kernel_size = options[:4]
    if algorithm == "max" and type_name(input.dtype) == "uint64":
        return _max_pool_uint64(input, out, *options)
    rank = recipes.spatial_rank(input.shape, kernel_size)
    if input.ndim == rank + 2:
        outputs = run(recipes.inference, options, {"src": input}, out)
    else:
        outputs = run(recipes.inference, options, {"src": input[None]}, batched_out(out))
        outputs = {name: array[0] for name, array in outputs.items()}
    result = outputs["dst"] if out is None else out
    if not return_indices:
        return result
    sizes = input.shape[-rank:]
    with allocating():
        return result, memoized(recipes.window_of, sizes, *options[2:]).indices(outputs["workspace"], sizes)


@allocating()
def _max_pool_uint64(input: Array, out: Array, *options: Any) -> Any:
    result = recipes.max_of_uint64(lambda flipped: _pool(flipped, None, *options), input)
    if out is None:
        return result
    return (reorder(result[0], out=out), result[1]) if isinstance(result, tuple) else reorder(result, out=out)
