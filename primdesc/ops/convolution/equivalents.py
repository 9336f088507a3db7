"""Convolution and its gradients in PyTorch's operations: one where PyTorch has the arguments, else composed."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as nn_functional

from primdesc.base.errors import InvalidArgumentError
from primdesc.calls.pytorch.gate import Tensor
from primdesc.calls.pytorch.operators import vjp
from primdesc.calls.pytorch.tensors import pad
from primdesc.calls.windows import Sizes
from primdesc.core.attributes import Eltwise
from primdesc.ops.convolution.recipes import OpGeometry, as_post_op
from primdesc.ops.indexing.problem import PadMode

# Each takes the values, alpha and beta. PyTorch has the other algorithms under oneDNN's names.
_ACTIVATIONS: dict[str, Callable[[Tensor, float, float], Tensor]] = {
    "clip": lambda x, low, high: nn_functional.hardtanh(x, low, high),
    "elu": lambda x, alpha, _: nn_functional.elu(x, alpha),
    "gelu_erf": lambda x, *_: nn_functional.gelu(x),
    "gelu_tanh": lambda x, *_: nn_functional.gelu(x, approximate="tanh"),
    "hardsigmoid": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "hardswish": lambda x, alpha, beta: x * (alpha * x + beta).clamp(0, 1),
    "linear": lambda x, alpha, beta: alpha * x + beta,
    "logistic": lambda x, *_: x.sigmoid(),
    "mish": lambda x, *_: nn_functional.mish(x),
    "pow": lambda x, alpha, beta: alpha * x**beta,
    "relu": lambda x, alpha, _: nn_functional.leaky_relu(x, alpha) if alpha else x.relu(),
    "soft_relu": lambda x, alpha, _: nn_functional.softplus(x, alpha),
    "swish": lambda x, alpha, _: x * (alpha * x).sigmoid(),
}


def activate(values: Tensor, activation: str | Eltwise) -> Tensor:
    """Apply an `activation=`."""
    name, alpha, beta = _spelled_out(activation)
    return _ACTIVATIONS[name](values, alpha, beta) if name in _ACTIVATIONS else getattr(torch, name)(values)


def _spelled_out(activation: str | Eltwise) -> tuple[str, float, float]:
    op = as_post_op(activation)
    return op.algorithm.short.removesuffix("_v2"), op.alpha, op.beta


# The compiler cannot trace a pydantic model. `assume_constant_result` sets this mark, but takes seconds to import.
vars(_spelled_out)["_dynamo_marked_constant"] = True


def convolution(input: Tensor, weight: Tensor, bias: Tensor, *fields: Any) -> Tensor:
    """Return the plain or transposed convolution of a batch, in its type, from the fields of `OpGeometry`."""
    geometry, weight, bias = OpGeometry(*fields), weight.to(input.dtype), None if bias is None else bias.to(input.dtype)
    stride, dilation, groups, rank = geometry.stride, geometry.dilation, geometry.groups, len(geometry.stride)
    native = _native_padding(geometry)
    if not geometry.transposed:
        input, padding = (input, native[0]) if native else (_padded(input, geometry), [0] * rank)
        return getattr(torch, f"conv{rank}d")(input, weight, bias, stride, padding, dilation, groups)
    transposed = getattr(torch, f"conv_transpose{rank}d")
    if native:
        return transposed(input, weight, bias, stride, *native, groups, dilation)
    result = transposed(input, weight, None, stride, 0, 0, groups, dilation)
    result = pad(result, [-width for width in geometry.padding], [-width for width in geometry.padding_end])
    return result if bias is None else result + bias.to(result.dtype).reshape(-1, *[1] * rank)


def gradient_of(name: str, gradient: Tensor, input: Tensor, weight: Tensor, geometry: OpGeometry) -> Tensor:
    """Return the gradient of the `"input"` or of the `"weight"`, whose own values do not matter."""
    native, unpadded, none = _native_padding(geometry), input, [0] * len(geometry.stride)
    if not native and geometry.transposed:
        gradient = pad(gradient, geometry.padding, geometry.padding_end)
    elif not native:
        input = _padded(input, geometry)
    padding, extras = native or (none, none)
    options = geometry.stride, padding, geometry.dilation, geometry.transposed, extras, geometry.groups
    of_input, of_weight, _ = torch.ops.aten.convolution_backward(
        gradient, input, weight.to(gradient.dtype), None, *options, [name == "input", name == "weight", False]
    )
    if name == "weight":
        return of_weight.to(weight.dtype)
    return of_input if input is unpadded else vjp(lambda x: _padded(x, geometry), [unpadded], of_input)[0]


def _native_padding(geometry: OpGeometry) -> tuple[Sizes, Sizes] | None:
    """Return the geometry's padding as PyTorch's `padding` and `output_padding`, if those can state it."""
    extras = [begin - end for begin, end in zip(geometry.padding, geometry.padding_end, strict=True)]
    axes = zip(geometry.padding, extras, geometry.stride, geometry.dilation, strict=True)
    for begin, extra, stride, dilation in axes:
        if begin < 0 or not 0 <= extra < (max(stride, dilation) if geometry.transposed else 1):
            return None
    return (list(geometry.padding), extras) if geometry.padding_mode == "zeros" else None


def _padded(input: Tensor, geometry: OpGeometry) -> Tensor:
    mode = geometry.padding_mode
    if mode == "zeros":
        return pad(input, geometry.padding, geometry.padding_end)
    if mode not in ("reflect", "replicate", "circular", "symmetric"):
        raise InvalidArgumentError(
            f"padding_mode is {mode!r}; expected zeros, reflect, replicate, circular or symmetric"
        )
    for axis, (begin, end) in enumerate(zip(geometry.padding, geometry.padding_end, strict=True), start=2):
        positions = torch.arange(-begin, input.shape[axis] + end, device=input.device)
        input = input.index_select(axis, PadMode(mode).source(positions, input.shape[axis]))
    return input


def _sources(positions: Tensor, size: int, mode: str) -> Tensor:
    """Return the position in an axis of `size` that each position in or beside it copies."""
    if mode == "replicate":
        return positions.clamp(0, size - 1)
    if mode == "circular":
        return positions % size
    if mode == "reflect":
        return size - 1 - (positions % max(2 * size - 2, 1) - (size - 1)).abs()
    if mode == "symmetric":
        return torch.minimum(positions % (2 * size), (-1 - positions) % (2 * size))
    raise InvalidArgumentError(f"padding_mode is {mode!r}; expected zeros, reflect, replicate, circular or symmetric")
