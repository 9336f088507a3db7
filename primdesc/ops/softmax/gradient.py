"""The two operators of softmax and log-softmax."""

import functools
from typing import Any

import torch

from primdesc.calls.cache import Site, run
from primdesc.calls.libraries import requested_type
from primdesc.calls.pytorch.gate import Tensor, is_plain, is_subclass
from primdesc.calls.pytorch.operators import Operator, autocast_type
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.softmax import recipes


def result_type(input: Tensor) -> Any:
    """Return the default type of the result. As in PyTorch, autocast on a GPU gives f32."""
    return torch.float32 if input.is_cuda and autocast_type(input) else input.dtype


def _empty_like(tensor: Tensor, dtype: Any) -> Tensor:
    layout = torch.contiguous_format if tensor.is_contiguous() else torch.preserve_format
    return torch.empty_like(tensor, dtype=dtype, memory_format=layout)


def _desc_like(model: MemoryDesc, dtype: Any) -> MemoryDesc:
    """Describe a result. PyTorch picks its strides, so that they are those of the fake result by construction."""
    strides = _empty_like(torch.empty_strided(model.dims, model.strides, device="meta"), None).stride()
    return MemoryDesc(model.dims, requested_type(dtype), strides=strides)


def _describe_forward(site: Site, dim: int, log: bool, dtype: Any) -> PrimitiveDesc:
    src = site.tensors["src"]
    return recipes.forward(site._replace(tensors={"src": src, "dst": _desc_like(src, dtype)}), dim, log, None)


def _describe_backward(site: Site, dim: int, log: bool, dtype: Any) -> PrimitiveDesc:
    return recipes.backward(site, _desc_like(site.tensors["dst"], dtype), dim, log)


def _forward(input: Tensor, dim: int, log: bool, dtype: Any) -> Tensor:
    return run(_describe_forward, (dim, log, dtype or input.dtype), {"src": input})["dst"]


def _save(ctx: Any, tensors: tuple[Tensor], output: Tensor) -> None:
    ctx.save_for_backward(output)
    ctx.dtype = tensors[0].dtype


def _gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor]:
    (output,), (dim, log, _) = ctx.saved_tensors, ctx.options
    if (is_plain(gradient) or is_subclass(gradient)) and gradient.stride() != output.stride():
        gradient = torch.empty_like(output).copy_(gradient)
    return (backward(gradient, output, dim, log, ctx.dtype),)


def _backward(gradient: Tensor, output: Tensor, *options: Any) -> Tensor:
    return run(_describe_backward, options, {"diff_dst": gradient, "dst": output})["diff_src"]


def _equivalent_backward(gradient: Tensor, output: Tensor, dim: int, log: bool, dtype: Any) -> Tensor:
    theirs = torch._log_softmax_backward_data if log else torch._softmax_backward_data
    return theirs(gradient, output, dim, output.dtype).to(dtype)


forward = Operator("softmax", 1, _forward, functools.partial(recipes.equivalent, torch), _gradient, _save)
forward.register(
    "(Tensor input, int dim, bool log, ScalarType? dtype) -> Tensor",
    lambda input, dim, log, dtype: _empty_like(input, dtype),
    cast=lambda input, dim, log, dtype: (input, dim, log, dtype or result_type(input)),
)
backward = Operator("softmax_backward", 2, _backward, _equivalent_backward)
backward.register(
    "(Tensor gradient, Tensor output, int dim, bool log, ScalarType dtype) -> Tensor",
    lambda gradient, output, dim, log, dtype: _empty_like(output, dtype),
)
