"""The recipes behind the pooling functions: from PyTorch's arguments to descriptors, and from taps to indices."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import as_bool, show
from primdesc.calls.arrays import format_tag, result_tag
from primdesc.calls.cache import Site
from primdesc.calls.libraries import Array, library_of
from primdesc.calls.windows import Sizes, are_integers, integers, padding_ends
from primdesc.core.attributes import Eltwise
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.pooling.desc import PoolingBackwardDesc, PoolingForwardDesc, PoolingGeometry, window_count

_TOP_BIT = -(2**63)


class OpWindow(NamedTuple):
    """A pooling's options spelled out, as the last arguments of each custom op."""

    algorithm: str  # max, avg_include_padding or avg_exclude_padding
    kernel: Sizes
    stride: Sizes
    padding: Sizes
    padding_end: Sizes
    dilation: Sizes
    ceil_mode: bool
    channels_last: bool  # the format of the results

    def axes(self, sizes: Sizes) -> list[tuple[int, ...]]:
        """Return the size, kernel, stride, padding at both ends and dilation of each spatial axis."""
        return list(zip(sizes, self.kernel, self.stride, self.padding, self.padding_end, self.dilation, strict=True))

    def counts(self, sizes: Sizes) -> list[int]:
        """Return the number of windows along each spatial axis."""
        return [window_count(axis, self.ceil_mode) for axis in self.axes(sizes)]

    def reach(self, sizes: Sizes) -> list[int]:
        """Return the padding at the end of each axis that the last window just covers."""
        axes = zip(self.counts(sizes), self.axes(sizes), strict=True)
        return [(count - 1) * s + (k - 1) * d + 1 - size - begin for count, (size, k, s, begin, _, d) in axes]

    def indices(self, taps: Array, sizes: Sizes) -> Array:
        """Return where each window's tap lies in the flattened spatial axes of the input."""
        library = library_of(taps)
        taps, indices, pitch = taps + library.arange(1, taps), 0, 1  # as wide as an index
        for back, (size, k, s, begin, _, d) in enumerate(reversed(self.axes(sizes))):
            starts = library.arange(taps.shape[-1 - back], taps).reshape(-1, *[1] * back) * s - begin
            indices = indices + (starts + taps % k * d).clip(0, size - 1) * pitch
            taps, pitch = taps // k, pitch * size
        return indices


def window_of(sizes: Sizes, *options: Any, is_last: bool = False) -> OpWindow:
    """Spell the options out for these spatial sizes. No stride, or an empty one, is the kernel's size."""
    (algorithm, kernel, stride, padding, dilation, ceil_mode), rank = options, len(sizes)
    kernel, dilation = integers(kernel, rank, "kernel_size", True), integers(dilation, rank, "dilation", True)
    is_default = stride is None or (isinstance(stride, tuple | list) and not stride)
    stride = kernel if is_default else integers(stride, rank, "stride", True)
    begin, end = padding_ends(padding, sizes, kernel, stride, dilation)
    return OpWindow(algorithm, kernel, stride, begin, end, dilation, as_bool(ceil_mode, "ceil_mode"), is_last)


def spatial_rank(shape: Sizes, kernel_size: Any) -> int:
    """Return the number of spatial axes. There is a batch axis, unless the kernel's entries leave just one axis."""
    entries = len(kernel_size) if isinstance(kernel_size, tuple | list) else 1
    rank = entries if entries > 1 else max(len(shape) - 2, 1)
    if not 1 <= rank <= 3 or len(shape) - rank not in (1, 2):
        raise InvalidArgumentError(
            f"input has shape {tuple(shape)} and kernel_size is {show(kernel_size)}; expected an optional batch "
            "axis, channels, and 1 to 3 spatial axes with an entry each"
        )
    return rank


def average(count_include_pad: bool, divisor: int | None) -> str:
    """Return the algorithm of an average with these options."""
    if divisor is not None and not (are_integers(divisor) and divisor != 0):
        raise InvalidArgumentError(f"divisor_override is {divisor!r}; expected an integer other than 0")
    return "avg_include_padding" if count_include_pad or divisor is not None else "avg_exclude_padding"


def max_of_uint64(pool: Callable[[Array], Any], input: Array) -> Any:
    """Apply a max pooling to uint64 values, which with their top bit flipped are int64 values in the same order."""
    library = library_of(input)
    result = pool(library.copy(input, "int64") ^ _TOP_BIT)
    if isinstance(result, tuple):
        return library.copy(result[0] ^ _TOP_BIT, "uint64"), result[1]
    return library.copy(result ^ _TOP_BIT, "uint64")


def inference(site: Site, return_indices: bool, divisor: int | None, *options: Any) -> PoolingForwardDesc:
    """Describe a call on plain arrays, from the options of `window_of`."""
    src, post_ops = site.tensors["src"], []
    window = window_of(src.dims[2:], *options)
    if divisor is not None:  # with so much padding that no window overhangs, all have one divisor to undo
        padding_end = list(map(max, window.padding_end, window.reach(src.dims[2:])))
        window = window._replace(padding_end=padding_end, ceil_mode=False)
        post_ops.append(Eltwise("linear", math.prod(window.kernel) / divisor))
    return _forward(site, window, result_tag(src), as_bool(return_indices, "return_indices"), post_ops)


def forward(site: Site, training: bool, *fields: Any) -> PoolingForwardDesc:
    """Describe the forward pass on tensors, from the fields of `OpWindow`."""
    window = OpWindow(*fields)
    return _forward(site, window, format_tag(window.channels_last), training, [])


def backward(site: Site, input_shape: Sizes, *fields: Any) -> PoolingBackwardDesc:
    """Describe the gradient of an input of this shape, from the fields of `OpWindow`."""
    diff_dst = site.tensors["diff_dst"]
    src = MemoryDesc(input_shape, diff_dst.dtype, format_tag(OpWindow(*fields).channels_last))
    hint = forward(site._replace(tensors={"src": src}), True, *fields)
    workspace = site.tensors.get("workspace", hint.workspace_desc)
    check(
        workspace.dims == hint.workspace_desc.dims and workspace.dtype == hint.workspace_desc.dtype,
        f"workspace is {workspace}; expected {hint.workspace_desc}, from a forward pass with training=True",
    )
    return PoolingBackwardDesc(site.engine, diff_src=src, diff_dst=diff_dst, hint=hint, attr=site.attr())


def _forward(site: Site, window: OpWindow, tag: str, training: bool, post_ops: list[Eltwise]) -> PoolingForwardDesc:
    src, padding = site.tensors["src"], list(zip(window.padding, window.padding_end, strict=True))
    geometry = PoolingGeometry(window.algorithm, window.kernel, window.stride, padding, window.dilation)
    sizes = window.counts(src.dims[2:])
    check(min(sizes) > 0, f"kernel_size is {window.kernel}; expected it to fit the padded input {src.dims[2:]}")
    dtype = "f64" if src.dtype == "s64" and window.algorithm != "max" else src.dtype
    return PoolingForwardDesc(
        site.engine,
        **{"dst": MemoryDesc((*src.dims[:2], *sizes), dtype, tag), **site.tensors},
        geometry=geometry,
        ceil_mode=window.ceil_mode,
        prop_kind="forward_training" if training else "forward_inference",
        attr=site.attr(post_ops=post_ops),
    )
