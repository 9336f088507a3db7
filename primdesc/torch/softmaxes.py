"""The custom ops of softmax and log-softmax."""

from collections.abc import Sequence
from typing import Any

import torch

import primdesc as dnn
from primdesc.base.values import as_int
from primdesc.functional.calls import Site, run
from primdesc.functional.libraries import requested_type
from primdesc.torch import fallbacks
from primdesc.torch.gate import PLAIN_TYPES, Tensor, is_plain
from primdesc.torch.operators import Operator, autocast_type


def _like(tensor: Tensor, dtype: Any) -> Tensor:
    """An empty tensor with the strides that a result gets: PyTorch decides, so that `fake` agrees by construction."""
    layout = torch.contiguous_format if tensor.is_contiguous() else torch.preserve_format
    return torch.empty_like(tensor, dtype=dtype, memory_format=layout)


def _result(site: Site, name: str, dtype: Any) -> dnn.MemoryDesc:
    model = site.tensors[name]
    strides = _like(torch.empty_strided(model.dims, model.strides, device="meta"), None).stride()
    return dnn.MemoryDesc(model.dims, requested_type(dtype), strides=strides)


def _options(site: Site, dim: int, log: bool) -> dict[str, Any]:
    rank = next(iter(site.tensors.values())).ndims
    algorithm = "softmax_log" if log else "softmax_accurate"
    return {**site.tensors, "axis": as_int(dim, "dim", -rank, rank - 1), "algorithm": algorithm, "attr": site.attr()}


def _describe_forward(site: Site, dim: int, log: bool, dtype: Any) -> dnn.PrimitiveDesc:
    return dnn.SoftmaxForwardDesc(site.engine, dst=_result(site, "src", dtype), **_options(site, dim, log))


def _describe_backward(site: Site, dim: int, log: bool, dtype: Any) -> dnn.PrimitiveDesc:
    return dnn.SoftmaxBackwardDesc(site.engine, diff_src=_result(site, "dst", dtype), **_options(site, dim, log))


def _save_forward(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(output)
    ctx.options = *inputs[1:3], inputs[0].dtype


def _forward_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
    (output,) = ctx.saved_tensors
    if (type(gradient) not in PLAIN_TYPES or is_plain(gradient)) and gradient.stride() != output.stride():
        gradient = torch.empty_like(output).copy_(gradient)
    return backward(gradient, output, *ctx.options), None, None, None


def _save_backward(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:4]


def _backward_gradient(ctx: Any, outer: Tensor) -> tuple[Tensor, ...]:
    (gradient, output), (dim, log) = ctx.saved_tensors, ctx.options

    def total(values: Tensor) -> Tensor:
        return values.sum(dim, keepdim=True)

    if log:
        weighted = outer * output.exp()
        return outer - total(weighted), -weighted * total(gradient), None, None, None
    mean = total(outer * output)
    return output * (outer - mean), outer * (gradient - total(gradient * output)) - gradient * mean, None, None, None


def result_type(input: Tensor) -> Any:
    """As in PyTorch, autocast on a GPU gives f32."""
    return torch.float32 if input.is_cuda and autocast_type(input) else input.dtype


forward = Operator(
    "softmax(Tensor input, int dim, bool log, ScalarType? dtype) -> Tensor",
    lambda input, dim, log, dtype: run(_describe_forward, (dim, log, dtype or input.dtype), src=input)[0],
    fallbacks.softmax,
    lambda input, dim, log, dtype: _like(input, dtype),
    _save_forward,
    _forward_gradient,
)
backward = Operator(
    "softmax_backward(Tensor gradient, Tensor output, int dim, bool log, ScalarType dtype) -> Tensor",
    lambda gradient, output, *options: run(_describe_backward, options, diff_dst=gradient, dst=output)[0],
    fallbacks.softmax_gradient,
    lambda gradient, output, dim, log, dtype: _like(output, dtype),
    _save_backward,
    _backward_gradient,
)
forward.under_autocast(lambda input, dim, log, dtype: (input, dim, log, dtype or result_type(input)))
