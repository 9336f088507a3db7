"""The geometry of a convolution or a pooling as the custom ops take it, from the many ways in which callers give it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from primdesc.base.errors import InvalidArgumentError
from primdesc.base.values import as_bool, show
from primdesc.functional.windows import are_integers, per_axis, pooled_sizes, spatial_rank, split_output_padding


class Geometry(NamedTuple):
    """The last arguments of each op of convolution. PyTorch's `output_padding` is taken off `padding_end`."""

    stride: Sequence[int]
    padding: Sequence[int]
    padding_end: Sequence[int]
    dilation: Sequence[int]
    groups: int
    transposed: bool
    padding_mode: str
    channels_last: bool  # the format of the results

    def result_shape(self, input: Sequence[int], weight: Sequence[int]) -> tuple[int, ...]:
        """That of the forward pass."""
        axes = zip(input[2:], weight[2:], self.stride, self.padding, self.padding_end, self.dilation, strict=True)
        if self.transposed:
            sizes = [(n - 1) * s + (k - 1) * d + 1 - begin - end for n, k, s, begin, end, d in axes]
        else:
            sizes = [(n + begin + end - (k - 1) * d - 1) // s + 1 for n, k, s, begin, end, d in axes]
        return input[0], weight[1] * self.groups if self.transposed else weight[0], *sizes


class Window(NamedTuple):
    """The last arguments of each op of pooling."""

    algorithm: str  # max, avg_include_padding or avg_exclude_padding
    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    padding_end: Sequence[int]
    dilation: Sequence[int]
    ceil_mode: bool
    channels_last: bool  # the format of the results

    def counts(self, sizes: Sequence[int]) -> list[int]:
        """The number of windows along each spatial axis."""
        axes = self.kernel, self.stride, self.padding, self.padding_end, self.dilation
        return pooled_sizes(sizes, axes, self.ceil_mode)

    def may_miss(self, sizes: Sequence[int]) -> bool:
        """Whether a window may hold only padding: it lies beside the input, or its taps step over it."""
        for size, k, begin, end, d in zip(
            sizes, self.kernel, self.padding, self.padding_end, self.dilation, strict=True
        ):
            if max(begin, end) > (k - 1) * d or (begin > 0 and d > size):
                return True
        return False


def of_convolution(shape: Sequence[int], kernel: Sequence[int], options: Sequence[Any], is_last: bool) -> Geometry:
    """The geometry for a batch and a weight of these shapes."""
    stride, padding, dilation, groups, transposed, output_padding, padding_mode = options
    rank = spatial_rank(shape, kernel)
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    begin, end = _padding(padding, shape[2:], kernel[2:], stride, dilation, transposed)
    if transposed:
        extra = per_axis(output_padding, rank, "output_padding")
        split_output_padding(extra, stride, dilation)  # which checks it
        end = tuple([pad - more for pad, more in zip(end, extra, strict=True)])
    return Geometry(stride, begin, end, dilation, groups, transposed, padding_mode, is_last)


def of_pooling(sizes: Sequence[int], options: Sequence[Any], is_last: bool) -> Window:
    """The window for an input with these spatial sizes. No stride, or an empty one, is the kernel's size."""
    algorithm, kernel, stride, padding, dilation, ceil_mode = options
    rank = len(sizes)
    kernel, dilation = _positive(kernel, rank, "kernel_size"), _positive(dilation, rank, "dilation")
    is_default = stride is None or (isinstance(stride, tuple | list) and not stride)
    stride = kernel if is_default else _positive(stride, rank, "stride")
    begin, end = _padding(padding, sizes, kernel, stride, dilation, False)
    return Window(algorithm, kernel, stride, begin, end, dilation, as_bool(ceil_mode, "ceil_mode"), is_last)


def _positive(value: Any, rank: int, name: str) -> tuple[int, ...]:
    entries = per_axis(value, rank, name)
    if not are_integers(*entries) or min(entries) < 1:
        raise InvalidArgumentError(f"{name} is {show(entries)}; expected positive integers")
    return entries


def _padding(
    padding: Any, sizes: Sequence[int], kernel: Sequence[int], stride: Any, dilation: Any, transposed: bool
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """That at the beginning and that at the end."""
    if not isinstance(padding, str):
        entries = per_axis(padding, len(kernel), "padding")
        if all([type(entry) is int for entry in entries]):  # noqa: C419 (faster than a generator)
            return entries, entries
        pairs = [per_axis(entry, 2, "an entry of padding") for entry in entries]
        if not all(are_integers(*pair) for pair in pairs):
            raise InvalidArgumentError(f"padding is {show(padding)}; expected integers, 'same' or 'valid'")
        return tuple([pair[0] for pair in pairs]), tuple([pair[1] for pair in pairs])
    if padding not in ("same", "valid"):
        raise InvalidArgumentError(f"padding is {padding!r}; expected numbers, 'same' or 'valid'")
    if not are_integers(*stride, *dilation):
        raise InvalidArgumentError(f"stride is {stride} and dilation is {dilation}; expected integers")
    totals = []
    for size, k, s, d in zip(sizes, kernel, stride, dilation, strict=True):
        last = s if transposed or s <= 1 else int(size - 1) % s + 1  # the positions under the last stride
        totals.append(max((k - 1) * d + 1 - last, 0) if padding == "same" else 0)
    begin = tuple([total // 2 for total in totals])
    if transposed and padding == "same":  # the result is the input times the stride, even for a shorter kernel
        totals = [(k - 1) * d + 1 - s for k, s, d in zip(kernel, stride, dilation, strict=True)]
    return begin, tuple([total - first for total, first in zip(totals, begin, strict=True)])
