"""`linear`, on the arrays of any library."""

import math
from typing import Any

from primdesc.base.errors import check
from primdesc.calls.arrays import check_gradients_reach, checked_out, output_memory, settled
from primdesc.calls.cache import Site, run
from primdesc.calls.function import Function
from primdesc.calls.libraries import Array, known, library_of
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.inner_product.desc import (
    InnerProductBackwardDataDesc,
    InnerProductBackwardWeightsDesc,
    InnerProductForwardDesc,
)


def _describe(site: Site) -> InnerProductForwardDesc:
    return InnerProductForwardDesc(site.engine, **site.tensors, attr=site.attr())


def _describe_backward_data(site: Site) -> InnerProductBackwardDataDesc:
    diff_dst, weights = site.tensors["diff_dst"], site.tensors["weights"]
    diff_src = MemoryDesc((diff_dst.dims[0], weights.dims[1]), diff_dst.dtype)
    return InnerProductBackwardDataDesc(site.engine, **site.tensors, diff_src=diff_src, attr=site.attr())


def _describe_backward_weights(site: Site, weights_type: str, bias_type: str | None) -> InnerProductBackwardWeightsDesc:
    outputs, inputs = site.tensors["diff_dst"].dims[1], site.tensors["src"].dims[1]
    return InnerProductBackwardWeightsDesc(
        site.engine,
        **site.tensors,
        diff_weights=MemoryDesc((outputs, inputs), weights_type),
        diff_bias=MemoryDesc((outputs,), bias_type) if bias_type else None,
        attr=site.attr(),
    )


def _gradient(ctx: Any, diff_dst: Array) -> list[Array]:
    """Run the backward primitives, or PyTorch's products where the gradients are differentiated or transformed."""
    import torch

    from primdesc.calls.pytorch.gate import is_plain
    from primdesc.calls.pytorch.tensors import our_type

    src, weights, bias = ctx.saved_tensors
    for_src, for_weights, for_bias = ctx.needs_input_grad
    if torch.is_grad_enabled() or not is_plain(diff_dst):
        return [
            diff_dst @ weights.to(diff_dst.dtype) if for_src else None,
            diff_dst.mT @ src.to(diff_dst.dtype) if for_weights else None,
            diff_dst.sum(0) if for_bias else None,
        ]
    found: dict[str, Array] = {}
    if for_src:
        found |= run(_describe_backward_data, (), {"diff_dst": diff_dst, "weights": weights})
    if for_weights:
        types = our_type(weights), our_type(bias) if for_bias else None
        found |= run(_describe_backward_weights, types, {"diff_dst": diff_dst, "src": src})
    elif for_bias:
        found["diff_bias"] = diff_dst.sum(0)
    return [found.get(name) for name in ("diff_src", "diff_weights", "diff_bias")]


_INPUTS = ("src", "weights", "bias")
_linear = Function(_INPUTS, _describe, "nn.functional.linear", autocasts=True, gradient=_gradient, saves=_INPUTS)


def linear(input: Array, weight: Array, bias: Array = None, *, out: Array = None) -> Array:
    """Return `input @ weight.T + bias`, for an input [..., in], a weight [out, in] and a bias [out].

    The leading axes of `out=` must lie in memory as one axis does.
    """
    (rows, library), matrix = known(input, "input"), known(weight, "weight")[0]
    check_gradients_reach(rows, matrix, *(() if bias is None else (known(bias, "bias")[0],)))
    if library.is_tracked(rows, matrix, bias) and not library.is_plain(rows, matrix, bias):
        return _linear(rows, matrix, bias, out=out)  # PyTorch takes it, and a tracer may not know the shapes
    check(rows.ndim, "input is a scalar; expected one axis or more")
    check(matrix.ndim == 2, "weight is not a matrix; expected the two axes [out, in]")
    if rows.ndim == 2:
        return _linear(input, weight, bias, out=out)

    count, shape = math.prod(rows.shape[:-1]), (*rows.shape[:-1], matrix.shape[0])
    flat_out = None if out is None else _as_rows(out, shape)
    result = _linear(rows.reshape(count, rows.shape[-1]), weight, bias, out=flat_out)
    return settled(result.reshape(shape) if out is None else out, *(() if rows is input else (input,)))


def _as_rows(out: Array, shape: tuple[int, ...]) -> Array:
    """Return `out=` as a matrix in the same memory."""
    check(tuple(checked_out(out).shape) == shape, f"out has shape {tuple(out.shape)}; expected {shape}")
    dims = math.prod(shape[:-1]), shape[-1]
    output_memory(out).desc.reshape(dims)  # this refuses where the library would copy
    library_of(out).will_write(out)
    return out.reshape(dims)
