"""`softmax` and `log_softmax` on PyTorch's tensors, and their two operators."""

import functools
from typing import Any

import torch

from primdesc.base.errors import InvalidArgumentError
from primdesc.calls.cache import Arrays, Site, run
from primdesc.calls.libraries import requested_type
from primdesc.calls.pytorch.gate import Tensor, check_tensor, is_plain, is_subclass, recorded
from primdesc.calls.pytorch.operators import Operator, autocast_type
from primdesc.calls.pytorch.tensors import our_type
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.tags import MAX_NDIMS
from primdesc.ops.softmax.desc import SoftmaxBackwardDesc, SoftmaxForwardDesc
from primdesc.ops.softmax.recipes import axis_of, equivalent, keywords


def softmax(input: Tensor, dim: int | None = -1, dtype: Any = None) -> Tensor:
    """Return the softmax of `input` along `dim`, in `dtype` or else in the input's floating-point type.

    From our kernels the result has the input's axis order. Where PyTorch takes the call, it is contiguous.
    """
    return apply(input, dim, False, dtype)


def log_softmax(input: Tensor, dim: int | None = -1, dtype: Any = None) -> Tensor:
    """Return the logarithm of `softmax` with the same arguments, without the loss of small values."""
    return apply(input, dim, True, dtype)


def apply(input: Tensor, dim: int | None, log: bool, dtype: Any, takes_integers: bool = False) -> Tensor:
    """Run our kernels or PyTorch's. Only `primdesc.functional` takes integers without a `dtype`."""
    if (node := recorded(apply, input, dim, log, dtype, takes_integers)) is not None:
        return node
    check_tensor(input, "input")
    if takes_integers and dtype is None and not input.is_floating_point() and not input.is_complex():
        dtype = torch.float64 if our_type(input) is None or input.dtype == torch.int64 else torch.float32
    if dtype is not None and not isinstance(dtype, torch.dtype):
        dtype = getattr(torch, requested_type(dtype).numpy_name)
    if not (dtype or input.dtype).is_floating_point:
        raise InvalidArgumentError(
            f"the result would hold {dtype or input.dtype}; expected a floating-point input or dtype"
        )
    result = try_softmax(input, dim, log, dtype)
    return equivalent(torch, input, axis_of(dim, input.ndim), log, dtype) if result is None else result


def try_softmax(input: Tensor, dim: int | None, log: bool, dtype: Any) -> Tensor | None:
    """Run our kernels, or return None if the gate refuses or no descriptor has the input's rank."""
    if not is_plain(input) or not 0 < input.ndim <= MAX_NDIMS:
        return None
    return _forward.run(input, axis_of(dim, input.ndim), log, dtype or _result_type(input))


def _result_type(input: Tensor) -> Any:
    return torch.float32 if input.is_cuda and autocast_type(input) else input.dtype  # as in PyTorch


def _empty_like(tensor: Tensor, dtype: Any) -> Tensor:
    layout = torch.contiguous_format if tensor.is_contiguous() else torch.preserve_format
    return torch.empty_like(tensor, dtype=dtype, memory_format=layout)


def _desc_like(model: MemoryDesc, dtype: Any) -> MemoryDesc:
    """Describe a result. PyTorch picks its strides, so that they are those of the fake result by construction."""
    strides = _empty_like(torch.empty_strided(model.dims, model.strides, device="meta"), None).stride()
    return MemoryDesc(model.dims, requested_type(dtype), strides=strides)


def _describe(site: Site, dim: int, log: bool, dtype: Any) -> SoftmaxForwardDesc:
    src = site.tensors["src"]
    return SoftmaxForwardDesc(site.engine, src=src, dst=_desc_like(src, dtype), **keywords(site, src.ndims, dim, log))


class _Forward(Operator):
    schema = "softmax(Tensor input, int dim, bool log, ScalarType? dtype) -> Tensor"
    inputs = ("src",)
    equivalent = staticmethod(functools.partial(equivalent, torch))

    def compute(self, input: Tensor, dim: int, log: bool, dtype: Any) -> Arrays:
        return run(_describe, (dim, log, dtype or input.dtype), {"src": input})

    def fake(self, input: Tensor, dim: int, log: bool, dtype: Any) -> Tensor:
        return _empty_like(input, dtype)

    def cast(self, input: Tensor, dim: int, log: bool, dtype: Any) -> tuple[Any, ...]:
        return input, dim, log, dtype or _result_type(input)

    def save(self, ctx: Any, arguments: Any, outputs: Arrays) -> None:
        ctx.save_for_backward(outputs["dst"])
        ctx.dtype = arguments[0].dtype

    def gradient(self, ctx: Any, gradient: Tensor) -> tuple[Tensor]:
        (output,), (dim, log, _) = ctx.saved_tensors, ctx.options
        if (is_plain(gradient) or is_subclass(gradient)) and gradient.stride() != output.stride():
            gradient = torch.empty_like(output).copy_(gradient)
        return (_backward(gradient, output, dim, log, ctx.dtype),)


class _Backward(Operator):
    schema = "softmax_backward(Tensor gradient, Tensor output, int dim, bool log, ScalarType dtype) -> Tensor"
    inputs, outputs = ("diff_dst", "dst"), ("diff_src",)

    def recipe(self, site: Site, dim: int, log: bool, dtype: Any) -> SoftmaxBackwardDesc:
        like = _desc_like(site.tensors["dst"], dtype)
        return SoftmaxBackwardDesc(site.engine, diff_src=like, **site.tensors, **keywords(site, like.ndims, dim, log))

    def equivalent(self, gradient: Tensor, output: Tensor, dim: int, log: bool, dtype: Any) -> Tensor:
        theirs = torch._log_softmax_backward_data if log else torch._softmax_backward_data
        return theirs(gradient, output, dim, output.dtype).to(dtype)

    def fake(self, gradient: Tensor, output: Tensor, dim: int, log: bool, dtype: Any) -> Tensor:
        return _empty_like(output, dtype)


_forward, _backward = _Forward(), _Backward()
