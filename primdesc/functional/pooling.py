"""`max_pool` and `avg_pool`."""

import math
from collections.abc import Sequence
from typing import Any

import primdesc as dnn
from primdesc.base.errors import check
from primdesc.base.values import as_bool, as_int, as_ints
from primdesc.core.geometry import Padding
from primdesc.functional.arrays import check_out, into, result_tag
from primdesc.functional.calls import Site, run
from primdesc.functional.layouts import reorder
from primdesc.functional.libraries import Array, Library, known, type_name
from primdesc.functional.windows import (
    Sizes,
    padding_ends,
    padding_of_whole_windows,
    per_axis,
    pooled_sizes,
    pooling_rank,
)
from primdesc.memory.exhaustion import allocating

_TOP_BIT = -(2**63)


def max_pool(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    out: Array = None,
) -> Array:
    """The maximum of each window of `input` (N, C, ...), over 1 to 3 spatial axes. A NaN is kept.

    `padding` may also be `"same"`, `"valid"` or a (begin, end) pair for each axis. With `return_indices` it also
    returns where each maximum lies, as an index into the flattened spatial axes.
    """
    input, library = known(input, "input")
    if library.is_tracked(input):
        from primdesc.torch import functions

        return into(out, functions.max_pool(input, kernel_size, stride, padding, dilation, ceil_mode, return_indices))
    options = "max", kernel_size, stride, padding, dilation, ceil_mode, return_indices, None
    if type_name(input.dtype) == "uint64":
        result, *workspace = _max_pool_uint64(input, library, options, out)
    else:
        result, *workspace = _pool(input, options, out)
    if not return_indices:
        return result
    rank = pooling_rank(input.shape, kernel_size)
    sizes = input.shape[-rank:]
    kernel, stride, begin, dilation = window(rank, kernel_size, stride, padding, dilation)
    if not all(type(entry) is int for entry in begin):  # which spares the usual call the making of a geometry
        begin = padding_ends(padding, sizes, kernel, stride, dilation)[0]
    with allocating():
        return result, flat_indices(workspace[0], sizes, kernel, stride, begin, dilation)


@allocating()
def _max_pool_uint64(input: Array, library: Library, options: tuple[Any, ...], out: Array) -> list[Array]:
    """With their top bit flipped, uint64 values are s64 values in the same order."""
    flipped, *workspace = _pool(library.copy(input, dnn.DataType.s64) ^ _TOP_BIT, options, None)
    result = library.copy(flipped ^ _TOP_BIT, "uint64")
    return [result if out is None else reorder(result, out=out), *workspace]


def avg_pool(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out: Array = None,
) -> Array:
    """The mean of each window of `input` (N, C, ...), over 1 to 3 spatial axes, or its sum over `divisor_override`.

    `padding` is as in `max_pool`. The result has the input's type, except that int64 gives f64.
    """
    input, library = known(input, "input")
    if library.is_tracked(input):
        from primdesc.torch import functions

        return into(
            out, functions.avg_pool(input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
        )
    includes = as_bool(count_include_pad, "count_include_pad") or divisor_override is not None
    algorithm = "avg_include_padding" if includes else "avg_exclude_padding"
    return _pool(input, (algorithm, kernel_size, stride, padding, 1, ceil_mode, False, divisor_override), out)[0]


def window(rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> tuple[tuple[int, ...], ...]:
    """The four, each with an entry for every axis. No stride, or an empty one, is the kernel's size."""
    kernel = per_axis(kernel_size, rank, "kernel_size")
    is_default = stride is None or (isinstance(stride, tuple | list) and not stride)
    stride = kernel if is_default else per_axis(stride, rank, "stride")
    return kernel, stride, per_axis(padding, rank, "padding"), per_axis(dilation, rank, "dilation")


def flat_indices(workspace: Array, sizes: Sequence[int], *window: Sequence[int]) -> Array:
    """From the tap of each maximum to its position in an input of `sizes`."""
    library = known(workspace, "workspace")[1]
    taps, indices, pitch = workspace + library.arange(1, workspace), 0, 1  # as wide as an index
    for back, (size, kernel, stride, padding, dilation) in enumerate(reversed(list(zip(sizes, *window, strict=True)))):
        starts = library.arange(workspace.shape[-1 - back], workspace).reshape(-1, *[1] * back) * stride - padding
        indices = indices + (starts + taps % kernel * dilation).clip(0, size - 1) * pitch
        taps, pitch = taps // kernel, pitch * size
    return indices


def _pool(input: Array, options: tuple[Any, ...], out: Array) -> list[Array]:
    if input.ndim == pooling_rank(input.shape, options[1]) + 2:
        return run(_describe, options, out, src=input)
    if out is not None:
        check_out(out)
    result, *rest = run(_describe, options, None if out is None else out[None], src=input[None])
    return [result[0] if out is None else out, *(array[0] for array in rest)]


def _describe(site: Site, algorithm: str, *options: Any) -> dnn.PrimitiveDesc:
    *given, ceil_mode, return_indices, divisor = options
    src, ceil_mode = site.tensors["src"], as_bool(ceil_mode, "ceil_mode")
    kernel, stride, _, dilation = window(src.ndims - 2, *given)
    kernel, stride, dilation = (
        as_ints(values, name, low=1)
        for name, values in {"kernel_size": kernel, "stride": stride, "dilation": dilation}.items()
    )
    begin, end = padding_ends(given[2], src.dims[2:], kernel, stride, dilation)
    post_ops = []
    if divisor is not None:
        check(as_int(divisor, "divisor_override"), "divisor_override is 0; expected another integer")
        axes = zip(src.dims[2:], kernel, stride, begin, end, strict=True)
        end = tuple(padding_of_whole_windows(n, k, s, b, ceil_mode, e) for n, k, s, b, e in axes)
        ceil_mode = False
        post_ops = [dnn.Eltwise("linear", math.prod(kernel) / divisor)]
    geometry = algorithm, kernel, stride, begin, end, dilation, ceil_mode
    return describe(site, *geometry, result_tag(src), as_bool(return_indices, "return_indices"), post_ops)


def describe(
    site: Site,
    algorithm: str,
    kernel: Sequence[int],
    stride: Sequence[int],
    begin: Sequence[int],
    end: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
    tag: str,
    training: bool,
    post_ops: Sequence[dnn.Eltwise] = (),
) -> dnn.PoolingForwardDesc:
    """The recipe for a geometry that is spelled out."""
    src, ceil_mode = site.tensors["src"], as_bool(ceil_mode, "ceil_mode")
    geometry = dnn.PoolingGeometry(algorithm, kernel, stride, list(zip(begin, end, strict=True)), dilation)
    sizes = pooled_sizes(src.dims[2:], (kernel, stride, begin, end, dilation), ceil_mode)
    check(
        min(sizes) > 0, f"kernel_size is {tuple(kernel)}; expected it to fit the input {src.dims[2:]} and its padding"
    )
    dtype = "f64" if src.dtype == "s64" and algorithm != "max" else src.dtype
    return dnn.PoolingForwardDesc(
        site.engine,
        src=src,
        dst=site.tensors.get("dst") or dnn.MemoryDesc((*src.dims[:2], *sizes), dtype, tag),
        geometry=geometry,
        ceil_mode=ceil_mode,
        prop_kind="forward_training" if training else "forward_inference",
        attr=site.attr(post_ops=post_ops),
    )
