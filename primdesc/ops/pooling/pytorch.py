"""`max_pool` and `avg_pool` on PyTorch's tensors, by our two operators or else by PyTorch's operations."""

import math
from typing import Any

import torch

from primdesc.base.errors import InvalidArgumentError
from primdesc.calls.cache import Arrays, run
from primdesc.calls.pytorch.gate import Tensor, check_tensor, is_plain, recorded
from primdesc.calls.pytorch.operators import Operator, autocast_type, planned, vjp
from primdesc.calls.pytorch.tensors import dense, dense_gradient, empty, our_type, pad, rounded, suggests_channels_last
from primdesc.calls.windows import Sizes
from primdesc.ir.window import Padding, PerAxis
from primdesc.ops.pooling import recipes
from primdesc.ops.pooling.desc import MOST_TAPS_IN_A_BYTE
from primdesc.ops.pooling.recipes import OpWindow, average, max_of_uint64, spatial_rank, window_of

_WINDOW = (  # the fields of `OpWindow`
    "str algorithm, int[] kernel_size, int[] stride, int[] padding, int[] padding_end, int[] dilation, "
    "bool ceil_mode, bool channels_last"
)


def max_pool(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Compute PyTorch's `max_pool1d`, `max_pool2d` or `max_pool3d`, as the rank of `input` says.

    An input with no batch axis needs a `kernel_size` for each axis. `padding` may also be `"same"`, `"valid"` or a
    (begin, end) pair for each axis.
    """
    return pool(input, return_indices, None, "max", kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Compute PyTorch's `avg_pool1d`, `avg_pool2d` or `avg_pool3d`, as the rank of `input` says.

    The window is given as in `max_pool`. An average of integers rounds to nearest, and one of int64 is f64.
    """
    algorithm = average(count_include_pad, divisor_override)
    return pool(input, False, divisor_override, algorithm, kernel_size, stride, padding, 1, ceil_mode)


def pool(input: Tensor, return_indices: bool, divisor: int | None, *options: Any) -> Any:
    """Pool with our kernels or with PyTorch's operations. `options` are those of `window_of`."""
    if (node := recorded(pool, input, return_indices, divisor, *options)) is not None:
        return node
    check_tensor(input, "input")
    algorithm, kernel_size = options[:2]
    if algorithm == "max" and input.dtype == torch.uint64:
        return max_of_uint64(lambda flipped: pool(flipped, return_indices, None, *options), input)
    if input.is_complex():
        raise InvalidArgumentError(f"input holds {input.dtype}; expected real numbers")
    if not input.is_floating_point():
        input = input.to(_result_type(input, algorithm))
    # Our kernels have no divisor, and scaling a mean that has been rounded would not give the sum.
    if divisor is None and (result := try_pool(input, return_indices, *options)) is not None:
        return result
    window = window_of(input.shape[-spatial_rank(input.shape, kernel_size) :], *options)
    if algorithm == "max":
        return _their_max_pool(input, window, return_indices)
    return _their_avg_pool(input, window, divisor)


def try_pool(input: Tensor, return_indices: bool, *options: Any) -> Any:
    """Run our kernels, or return None if the gate refuses or PyTorch's result follows a rule that we lack."""
    window = planned(_plan, input.shape, input.stride(), *options) if is_plain(input) else None
    if window is None:
        return None
    rank = len(window.kernel)
    if rank == 3 and not input.is_cuda and autocast_type(input):  # PyTorch then pools in f32
        return None
    batch = input if input.ndim == rank + 2 else input[None]
    training = window.algorithm == "max" and (return_indices or (input.requires_grad and torch.is_grad_enabled()))
    result, taps = _forward.run(dense(batch, window.channels_last), training, *window)
    if not return_indices:
        return result if batch is input else result.squeeze(0)
    indices = empty(result, result.shape, window.channels_last, torch.int64)
    indices.copy_(window.indices(taps, input.shape[-rank:]))
    return (result, indices) if batch is input else (result.squeeze(0), indices.squeeze(0))


def _plan(shape: Sizes, strides: Sizes, *options: Any) -> OpWindow | None:
    algorithm, kernel_size = options[:2]
    rank = spatial_rank(shape, kernel_size)
    is_last = _is_channels_last(shape, strides, rank, algorithm == "max")
    if is_last is None or 0 in shape:
        return None
    window = window_of(shape[-rank:], *options, is_last=is_last)
    # A window may hold only padding where it lies beside the input, or its taps step over it. Its maximum is then
    # minus infinity in PyTorch, and the lowest finite value in oneDNN.
    for size, k, _, begin, end, d in window.axes(shape[-rank:]):
        if algorithm == "max" and (max(begin, end) > (k - 1) * d or (begin > 0 and d > size)):
            return None
    return window


def _is_channels_last(shape: Sizes, strides: Sizes, rank: int, is_max: bool) -> bool | None:
    """Return whether PyTorch's result and gradient are channels last, or None if that depends on its kernel."""
    if rank == 3 and not is_max:
        return False
    if len(shape) == rank + 1:  # only in three dimensions does PyTorch look for channels last in a single image
        return None if rank == 3 and strides[0] < strides[1] else False
    is_last = suggests_channels_last(shape, strides)
    return None if is_last and rank == 1 else is_last


def _their_max_pool(input: Tensor, window: OpWindow, return_indices: bool) -> Any:
    rank = len(window.kernel)
    if _is_native(input, window):
        options = window.kernel, window.stride, window.padding, window.dilation, window.ceil_mode, return_indices
        return getattr(torch.nn.functional, f"max_pool{rank}d")(input, *options)
    result, taps = _maxima_and_taps(input, window)
    return (result, window.indices(taps, input.shape[-rank:])) if return_indices else result


def _maxima_and_taps(input: Tensor, window: OpWindow) -> tuple[Tensor, Tensor]:
    """Return the maximum of each window, and its tap. Of several NaNs, the last one counts."""
    rank = len(window.kernel)
    lowest = -math.inf if input.is_floating_point() else torch.iinfo(input.dtype).min
    is_comparable = input.dtype.itemsize > 1 if input.is_floating_point() else input.dtype != torch.uint16
    windows = pad(input if is_comparable else input.float(), window.padding, window.reach(input.shape[-rank:]), lowest)
    for kernel, stride, dilation in zip(window.kernel, window.stride, window.dilation, strict=True):
        windows = windows.unfold(-rank, (kernel - 1) * dilation + 1, stride)[..., ::dilation]
    windows = windows.reshape(*windows.shape[:-rank], math.prod(window.kernel))
    result, taps = windows.max(-1)
    last_nan = (windows.isnan() * torch.arange(windows.shape[-1], device=input.device)).amax(-1)
    return result.to(input.dtype), torch.where(result.isnan(), last_nan, taps)


def _their_avg_pool(input: Tensor, window: OpWindow, divisor: int | None = None) -> Tensor:
    rank = len(window.kernel)
    is_native = _is_native(input, window) and (rank > 1 or divisor is None)
    if rank == 3:  # PyTorch then takes no input that is smaller than the kernel, nor 16 bits on the CPU
        fits = all(size >= kernel for size, kernel in zip(input.shape[-3:], window.kernel, strict=True))
        is_native = is_native and fits and (input.is_cuda or input.dtype.itemsize > 2)
    if not is_native:
        return _composed_average(input, window, divisor)
    includes = window.algorithm == "avg_include_padding"
    options = window.kernel, window.stride, window.padding, window.ceil_mode, includes, *[divisor] * (rank > 1)
    theirs = getattr(torch.nn.functional, f"avg_pool{rank}d")
    if input.is_cuda and rank < 3 and any(window.padding) and input.ndim == rank + 2:
        # Up to PyTorch 2.13, the CUDA gradient of channels-last data ignores the padding.
        result = theirs(input.contiguous(), *options)
        is_last = suggests_channels_last(input.shape, input.stride())
        return result.movedim(1, -1).contiguous().movedim(-1, 1) if is_last else result
    return theirs(input, *options)


def _is_native(input: Tensor, window: OpWindow) -> bool:
    """Return whether PyTorch's pooling takes this type and this padding."""
    axes = zip(window.kernel, window.padding, window.padding_end, strict=True)
    is_usual = input.is_floating_point() and input.dtype.itemsize > 1
    return is_usual and all(begin == end and 0 <= begin <= kernel // 2 for kernel, begin, end in axes)


def _composed_average(input: Tensor, window: OpWindow, divisor: int | None) -> Tensor:
    rank = len(window.kernel)
    sizes = input.shape[-rank:]
    sums = input.float() if input.is_floating_point() and input.dtype != torch.float64 else input.double()
    sums = pad(sums, window.padding, window.reach(sizes))
    for axis, kernel, stride in zip(range(-rank, 0), window.kernel, window.stride, strict=True):
        sums = sums.unfold(axis, kernel, stride).sum(-1)
    return rounded(sums / (divisor or _divisors(sizes, window, input.device)), input.dtype)


def _divisors(sizes: Sizes, window: OpWindow, device: Any) -> Tensor:
    """Return the number of positions that each window averages over."""
    divisors = torch.ones((), dtype=torch.int64, device=device)
    for count, (size, kernel, stride, begin, end, _) in zip(window.counts(sizes), window.axes(sizes), strict=True):
        low, high = (-begin, size + end) if window.algorithm == "avg_include_padding" else (0, size)
        starts = torch.arange(count, device=device) * stride - begin
        divisors = divisors[..., None] * ((starts + kernel).clamp(low, high) - starts.clamp(low, high))
    return divisors


def _result_type(input: Tensor, algorithm: str) -> Any:
    """Return the type of the result. Types that we lack count as f64, and so does int64 in an average."""
    is_kept = our_type(input) is not None and (algorithm == "max" or input.dtype != torch.int64)
    return input.dtype if is_kept or input.is_complex() else torch.float64


def _workspace_type(window: OpWindow) -> Any:
    return torch.uint8 if math.prod(window.kernel) <= MOST_TAPS_IN_A_BYTE else torch.int32


def _no_workspace(input: Tensor) -> Tensor:
    return input.new_empty(0, dtype=torch.uint8)


class _Forward(Operator):
    """Pooling's forward pass. Its second result is the workspace of a maximum's taps, or else empty."""

    schema = f"pool(Tensor input, bool training, {_WINDOW}) -> (Tensor, Tensor)"
    inputs, outputs = ("src",), ("dst", "workspace")

    def compute(self, input: Tensor, *options: Any) -> Arrays:
        outputs = run(recipes.forward, options, {"src": input})
        if "workspace" not in outputs:
            outputs["workspace"] = _no_workspace(input)
        return outputs

    def equivalent(self, input: Tensor, training: bool, *fields: Any) -> tuple[Tensor, Tensor]:
        window = OpWindow(*fields)
        input = input.to(_result_type(input, window.algorithm))
        if window.algorithm != "max":
            return _their_avg_pool(input, window), _no_workspace(input)
        result, taps = _maxima_and_taps(input, window)
        return result, taps.to(_workspace_type(window)) if training else _no_workspace(input)

    def fake(self, input: Tensor, training: bool, *fields: Any) -> tuple[Tensor, Tensor]:
        window = OpWindow(*fields)
        shape = *input.shape[:2], *window.counts(input.shape[2:])
        result = empty(input, shape, window.channels_last, _result_type(input, window.algorithm))
        if not training or window.algorithm != "max":
            return result, _no_workspace(input)
        return result, empty(input, shape, window.channels_last, _workspace_type(window))

    def save(self, ctx: Any, arguments: Any, outputs: Arrays) -> None:
        ctx.save_for_backward(outputs["workspace"])  # and not the input, which PyTorch's own pooling keeps
        ctx.set_materialize_grads(False)  # zeros for the workspace would cost a launch
        ctx.shape = arguments[0].shape

    def gradient(self, ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor]:
        if gradient is None:
            return (None,)
        _, *window, is_last = ctx.options
        return (_backward(dense_gradient(gradient, is_last), *ctx.saved_tensors, ctx.shape, *window, is_last),)


class _Backward(Operator):
    schema = f"pool_backward(Tensor gradient, Tensor workspace, SymInt[] input_shape, {_WINDOW}) -> Tensor"
    inputs, outputs = ("diff_dst", "workspace"), ("diff_src",)

    def compute(self, gradient: Tensor, taps: Tensor, *options: Any) -> Arrays:
        _, algorithm, *_, is_last = options
        workspace = dense(taps, is_last and taps.ndim > 3) if algorithm == "max" else None
        return run(recipes.backward, options, {"diff_dst": gradient, "workspace": workspace})

    def equivalent(self, gradient: Tensor, taps: Tensor, shape: Sizes, *fields: Any) -> Tensor:
        window = OpWindow(*fields)
        if window.algorithm != "max":  # an average is linear, so any input gives its gradient
            zeros = torch.zeros(shape, dtype=gradient.dtype, device=gradient.device)
            return vjp(lambda input: _composed_average(input, window, None), [zeros], gradient)[0]
        indices = window.indices(taps, shape[2:]).flatten(2)
        zeros = gradient.new_zeros((*shape[:2], math.prod(shape[2:])))
        return zeros.scatter_add(2, indices, gradient.reshape(indices.shape)).reshape(shape)

    def fake(self, gradient: Tensor, taps: Tensor, input_shape: Sizes, *fields: Any) -> Tensor:
        return empty(gradient, input_shape, OpWindow(*fields).channels_last)


_forward, _backward = _Forward(), _Backward()
