"""PyTorch's ways to give a window, in the terms of our descriptors."""

from collections.abc import Sequence
from typing import Any

from primdesc.base.errors import InvalidArgumentError
from primdesc.base.values import is_sequence, show
from primdesc.core.geometry import ConvolutionGeometry

Sizes = int | Sequence[int]


def per_axis(value: Any, rank: int, name: str) -> tuple[Any, ...]:
    """One entry for each spatial axis. As in PyTorch, a single one serves for all."""
    if type(value) is tuple and len(value) == rank:
        return value
    entries = tuple(value) if isinstance(value, tuple | list) or is_sequence(value) else (value,)
    if len(entries) not in (1, rank):
        raise InvalidArgumentError(f"{name} is {show(value)}; expected one entry, or one for each of {rank} axes")
    return entries * (rank // len(entries))


def are_integers(*values: Any) -> bool:
    """Whether each is one of Python's or NumPy's, or a tracer's symbol for one."""
    # `torch.compile` cannot ask a symbol for an attribute, and calls it an int.
    return all(isinstance(value, int) or hasattr(value, "__index__") for value in values)


def spatial_rank(input_shape: Sequence[int], weight_shape: Sequence[int]) -> int:
    """The spatial axes of a convolution, whose input may lack the batch axis."""
    rank = len(weight_shape) - 2
    if not 1 <= rank <= 3:
        raise InvalidArgumentError(f"weight has shape {tuple(weight_shape)}; expected two channel axes and 1 to 3 more")
    if len(input_shape) - rank not in (1, 2):
        raise InvalidArgumentError(
            f"input has shape {tuple(input_shape)}; expected an optional batch axis, channels and {rank} spatial "
            f"axes, for weight {tuple(weight_shape)}"
        )
    return rank


def pooling_rank(shape: Sequence[int], kernel_size: Any) -> int:
    """The spatial axes of a pooling. The input has a batch axis, unless the kernel's entries leave only one axis."""
    entries = len(kernel_size) if isinstance(kernel_size, tuple | list) else 1
    rank = entries if entries > 1 else max(len(shape) - 2, 1)
    if not 1 <= rank <= 3 or len(shape) - rank not in (1, 2):
        raise InvalidArgumentError(
            f"input has shape {tuple(shape)} and kernel_size is {show(kernel_size)}; expected an optional batch "
            "axis, channels, and 1 to 3 spatial axes with an entry each"
        )
    return rank


def padding_ends(
    padding: Any, sizes: Sequence[int], kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The padding at the beginning of each axis, and that at its end, however a descriptor would take it."""
    padding = padding if isinstance(padding, str) else per_axis(padding, len(sizes), "padding")
    window = ConvolutionGeometry(stride, padding, dilation).resolved(tuple(sizes), tuple(kernel))[1]
    return window.pad_begin, window.pad_end


def pooled_size(size: int, kernel: int, stride: int, begin: int, end: int, dilation: int, ceil_mode: bool) -> int:
    """The number of windows along an axis."""
    count = (size + begin + end - (kernel - 1) * dilation - 1 + (stride - 1 if ceil_mode else 0)) // stride + 1
    return count - 1 if ceil_mode and (count - 1) * stride >= size + begin else count


def pooled_sizes(sizes: Sequence[int], window: Sequence[Sequence[int]], ceil_mode: bool) -> list[int]:
    """The same for each axis. `window` holds the kernel, strides, both paddings and dilation."""
    return [
        pooled_size(n, k, s, begin, end, d, ceil_mode) for n, k, s, begin, end, d in zip(sizes, *window, strict=True)
    ]


def padding_of_whole_windows(
    size: int, kernel: int, stride: int, begin: int, ceil_mode: bool, end: int | None = None
) -> int:
    """The padding at the end under which no window overhangs, so that all have one divisor. `end` is the given one."""
    end = begin if end is None else end
    count = pooled_size(size, kernel, stride, begin, end, 1, ceil_mode)
    return max(end, (count - 1) * stride + kernel - size - begin)


def split_output_padding(
    output_padding: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> tuple[list[int], list[int]]:
    """(zeros to append to the input, what is left). PyTorch allows up to the dilation, and we up to the stride."""
    for extra, step, spacing in zip(output_padding, stride, dilation, strict=True):
        if not (are_integers(extra, step, spacing) and step > 0 and 0 <= extra < max(step, spacing)):
            raise InvalidArgumentError(
                f"output_padding is {tuple(output_padding)}; expected integers below the stride {tuple(stride)} or "
                f"the dilation {tuple(dilation)}"
            )
    pairs = list(zip(output_padding, stride, strict=True))
    return [extra // step for extra, step in pairs], [extra % step for extra, step in pairs]
