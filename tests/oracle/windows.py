"""The sliding window that convolution and pooling share."""

from dataclasses import dataclass, replace

import numpy as np


def per_axis(value, ndims):
    return (value,) * ndims if isinstance(value, int) else tuple(value)


def source_of(position, size, padding_mode):
    """The element that a position reads, inside the tensor or outside it; -1 where it reads the fill value."""
    if padding_mode == "zeros":
        return position if 0 <= position < size else -1
    if padding_mode == "replicate":
        return min(max(position, 0), size - 1)
    forth = list(range(size))
    period = {"circular": forth, "symmetric": forth + forth[::-1], "reflect": forth + forth[-2:0:-1]}[padding_mode]
    return period[position % len(period)]


@dataclass(frozen=True)
class Window:
    """Output position `o` reads, through tap `k`, input position `o * stride + k * dilation - padding begin`."""

    input: tuple
    output: tuple
    kernel: tuple
    strides: tuple
    padding: tuple
    dilation: tuple
    mode: str = "cross_correlation"
    padding_mode: str = "zeros"

    @classmethod
    def over(cls, input, kernel, strides=1, padding=0, dilation=1, ceil_mode=False, **modes):
        """The window over spatial sizes `input`, from parameters in any form that a descriptor takes."""
        ndims = len(input)
        kernel, strides, dilation = (per_axis(value, ndims) for value in (kernel, strides, dilation))
        padding = (padding,) * ndims if isinstance(padding, str) else per_axis(padding, ndims)
        pairs, output = [], []
        for size, taps, stride, pad, step in zip(input, kernel, strides, padding, dilation, strict=True):
            reach = (taps - 1) * step + 1
            if pad == "same":
                total = max((-(-size // stride) - 1) * stride + reach - size, 0)
                pad = (total // 2, total - total // 2)
            begin, end = per_axis(0 if pad == "valid" else pad, 2)
            count = (size + begin + end - reach) // stride + 1
            if ceil_mode and (size + begin + end - reach) % stride and count * stride < size + begin:
                count += 1
            pairs.append((begin, end))
            output.append(count)
        return cls(tuple(input), tuple(output), kernel, strides, tuple(pairs), dilation, **modes)

    @classmethod
    def giving(cls, output, kernel, strides=1, padding=0, dilation=1, output_padding=0, **modes):
        """The window of a deconvolution whose src has the spatial sizes `output`."""
        ndims = len(output)
        axes = zip(
            output, *(per_axis(v, ndims) for v in (kernel, strides, padding, dilation, output_padding)), strict=True
        )
        sizes = [
            (count - 1) * stride + (taps - 1) * step + 1 - sum(per_axis(pad, 2)) + extra
            for count, taps, stride, pad, step, extra in axes
        ]
        return replace(cls.over(sizes, kernel, strides, padding, dilation, **modes), output=tuple(output))

    def sources(self, axis):
        """For each position along one axis of the padded input, the element that it reads, or -1."""
        length = max(self.output[axis] - 1, 0) * self.strides[axis] + (self.kernel[axis] - 1) * self.dilation[axis] + 1
        begin = self.padding[axis][0]
        return np.array([source_of(i - begin, self.input[axis], self.padding_mode) for i in range(length)], int)

    def pad(self, x, fill=0.0):
        """`x`, whose last axes are spatial, with all the border that taps reach."""
        for axis in range(-len(self.input), 0):
            x = np.moveaxis(x, axis, 0)
            x = np.concatenate([x, np.full((1, *x.shape[1:]), fill, x.dtype)])  # what the source -1 picks
            x = np.moveaxis(x[self.sources(axis)], 0, axis)
        return np.ascontiguousarray(x)

    def unpad(self, padded):
        """The adjoint of `pad`: each position is added to the element that it reads."""
        for axis in range(-len(self.input), 0):
            padded = np.moveaxis(padded, axis, 0)
            x = np.zeros((self.input[axis] + 1, *padded.shape[1:]))
            for position, source in enumerate(self.sources(axis)):
                x[source] += padded[position]
            padded = np.moveaxis(x[:-1], 0, axis)
        return padded

    def taps(self):
        """For each tap in row-major order, its index into the weights, and what it reads of the padded input."""
        for tap in np.ndindex(*self.kernel):
            flipped = tuple(size - 1 - k for size, k in zip(self.kernel, tap, strict=True))
            axes = zip(tap, self.dilation, self.strides, self.output, strict=True)
            reads = (slice(k * step, k * step + count * stride, stride) for k, step, stride, count in axes)
            yield (..., *(flipped if self.mode == "convolution" else tap)), (..., *reads)
