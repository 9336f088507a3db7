"""Functions that AOTAutograd would take apart, kept whole as operators of our own.

It spells `interpolate` as indexing, and instance norm as a batch norm of a copy in another layout. Attention and max
pooling would get further results for their gradients. Here a gradient calls PyTorch's function again, so that the
forward pass owes it nothing.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional as F

from primdesc.calls.pytorch.gate import Tensor

IN_PYTORCH: dict[Any, Callable[..., Tensor]] = {}  # the function that each operator stands for


def _operator(schema: str) -> Callable[[Callable[..., Tensor]], Any]:
    """Return a decorator that makes an operator of a function of PyTorch's."""
    name, signature = schema.split("(", 1)

    def define(function: Callable[..., Tensor]) -> Any:
        def compute(*arguments: Any) -> Tensor:
            with torch._C._DisableAutocast():
                return function(*arguments)

        def save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
            ctx.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in inputs))
            ctx.options = [None if isinstance(x, torch.Tensor) else x for x in inputs]

        def gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
            given = zip(ctx.saved_tensors, ctx.options, strict=True)
            arguments = [option if x is None else x.detach().requires_grad_(x.requires_grad) for x, option in given]
            wanted = [index for index, x in enumerate(arguments) if getattr(x, "requires_grad", False)]
            with torch.enable_grad():
                found = torch.autograd.grad(compute(*arguments), [arguments[index] for index in wanted], gradient)
            return tuple(map(dict(zip(wanted, found, strict=True)).get, range(len(arguments))))

        made = torch.library.custom_op(f"primdesc::{name}", compute, mutates_args=(), schema=f"({signature} -> Tensor")
        made.register_fake(compute)
        made.register_autograd(gradients, setup_context=save)
        overload = getattr(torch.ops.primdesc, name).default
        IN_PYTORCH[overload] = function
        return overload

    return define


@_operator("interpolate(Tensor x, SymInt[]? size, float[]? factors, str mode, bool? align_corners, bool? recompute)")
def _interpolate(x: Tensor, *options: Any) -> Tensor:
    return F.interpolate(x, *options)


@_operator("instance_norm(Tensor x, Tensor? weight, Tensor? bias, float eps)")
def _instance_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return F.instance_norm(x, weight=weight, bias=bias, eps=eps)


@_operator("attention(Tensor query, Tensor key, Tensor value, Tensor? mask, bool is_causal, float? scale)")
def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, is_causal: bool, scale: float | None) -> Tensor:
    shares_heads = min(query.ndim, key.ndim) > 2 and bool(query.shape[-3] > key.shape[-3])
    return F.scaled_dot_product_attention(query, key, value, mask, 0.0, is_causal, scale=scale, enable_gqa=shares_heads)


@_operator("max_pool(Tensor x, int rank, int[] kernel, int[] stride, int[] padding, int[] dilation, bool ceil_mode)")
def _max_pool(x: Tensor, rank: int, *window: Any) -> Tensor:
    return getattr(torch, f"max_pool{rank}d")(x, *window)


def _listed(value: Any, rank: int) -> list[Any] | None:
    return None if value is None else list(value) if isinstance(value, list | tuple) else [value] * rank


def _are_static(*numbers: Any) -> bool:
    return all(each is None or isinstance(each, int | float) for each in numbers)


# Each of these has the signature of PyTorch's function, after the type that its result has under any autocast.
# It returns None for a call that is left as it is.


def _as_interpolate(
    dtype: Any,
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor | None:
    size, factors = _listed(size, input.ndim - 2), _listed(scale_factor, input.ndim - 2)
    is_ours = (mode.startswith("nearest") or mode.endswith("linear")) and not antialias
    if not is_ours or not _are_static(*factors or ()) or any(isinstance(each, torch.Tensor) for each in size or ()):
        return None
    return _interpolate(input.to(dtype), size, factors, mode, align_corners, recompute_scale_factor)


def _as_instance_norm(
    dtype: Any,
    input: Tensor,
    running_mean: Tensor = None,
    running_var: Tensor = None,
    weight: Tensor = None,
    bias: Tensor = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor | None:
    is_ours = running_mean is None and running_var is None and _are_static(eps)
    return _instance_norm(input.to(dtype), weight, bias, eps) if is_ours else None


def _as_attention(
    dtype: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    if not _are_static(dropout_p, is_causal, scale) or dropout_p:
        return None
    if attn_mask is not None and attn_mask.is_floating_point() and torch.is_autocast_enabled(query.device.type):
        attn_mask = attn_mask.to(dtype)
    return _attention(query.to(dtype), key.to(dtype), value.to(dtype), attn_mask, is_causal, scale)


def _as_max_pool(
    rank: int,
    dtype: Any,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | None:
    window = [_listed(each, rank) or [] for each in (kernel_size, stride, padding, dilation)]
    if return_indices or not all(_are_static(*each) for each in window):
        return None
    return _max_pool(input.to(dtype), rank, *window, ceil_mode)


_REPLACEMENTS: dict[Any, Callable[..., Tensor | None]] = {
    F.interpolate: _as_interpolate,
    F.instance_norm: _as_instance_norm,
    F.scaled_dot_product_attention: _as_attention,
    **{getattr(F, f"max_pool{rank}d"): functools.partial(_as_max_pool, rank) for rank in (1, 2, 3)},
}


def keep_whole(module: Any) -> None:
    """Make a graph of Dynamo's call our operators in place of those functions."""
    for node in module.graph.nodes:
        example = node.meta.get("example_value")
        if (
            node.op == "call_function"
            and node.target in _REPLACEMENTS
            and type(example) is torch._subclasses.FakeTensor
        ):
            node.target = _replaced(node.target, example.dtype)
    module.recompile()


def _replaced(function: Callable[..., Tensor], dtype: Any) -> Callable[..., Tensor]:
    def whole(*args: Any, **kwargs: Any) -> Tensor:
        result = _REPLACEMENTS[function](dtype, *args, **kwargs)
        return function(*args, **kwargs) if result is None else result

    return whole
