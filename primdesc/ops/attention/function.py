"""`scaled_dot_product_attention`, on the arrays of any library."""

import math
from typing import Any

from primdesc.base.errors import check, check_implemented
from primdesc.base.values import as_bool, as_float
from primdesc.calls.arrays import settled
from primdesc.calls.cache import Site
from primdesc.calls.function import Function
from primdesc.calls.libraries import Array, known, library_of
from primdesc.ops.attention.desc import INPUTS, AttentionDesc


def _describe(site: Site, causal: bool, scale: float | None, enable_gqa: bool) -> AttentionDesc:
    tensors, causal, enable_gqa = site.tensors, as_bool(causal, "is_causal"), as_bool(enable_gqa, "enable_gqa")
    for name in INPUTS:
        if name in tensors:
            dtype = tensors[name].dtype
            check(not dtype.is_integer, f"{name} holds {dtype}; expected a floating-point type")
    desc = AttentionDesc(site.engine, **tensors, scale=scale, causal=causal, attr=site.attr())
    if desc.query_desc.ndims > 2 and not enable_gqa:
        heads = desc.query_desc.dims[-3]
        for name in "key", "value":
            own = tensors[name].dims[-3]
            check(own in (1, heads), f"{name} has {own} heads; expected 1 or query's {heads}, or enable_gqa=True")
    return desc


def equivalent(
    torch: Any, query: Array, key: Array, value: Array, mask: Array, causal: bool, scale: float | None, enable_gqa: bool
) -> Array:
    """Compute attention with PyTorch, which needs one type for all tensors, and takes a mask or `causal`, not both."""
    dtype = query.dtype
    for tensor in key, value, mask:
        dtype = dtype if tensor is None else torch.promote_types(dtype, tensor.dtype)
    if mask is not None:
        is_boolean = mask.dtype == torch.bool
        mask = mask if is_boolean else mask.to(dtype)
        if causal:
            visible = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool, device=mask.device).tril()
            mask, causal = mask & visible if is_boolean else torch.where(visible, mask, -math.inf), False
    options = {"is_causal": causal, "scale": scale, "enable_gqa": enable_gqa and query.ndim > 2}
    tensors = query.to(dtype), key.to(dtype), value.to(dtype)
    result = torch.nn.functional.scaled_dot_product_attention(*tensors, mask, **options)
    return result if dtype == query.dtype else result.to(query.dtype)


_attend = Function(INPUTS, _describe, equivalent, autocasts=True)


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    out: Array = None,
) -> Array:
    """Return `softmax(scale * query @ key^T + attn_mask) @ value`, in the type of `query`. Leading axes broadcast.

    A boolean mask is true for the keys that take part. A query that sees no key gives zeros. `dropout_p` must be 0.
    """
    check_implemented(as_float(dropout_p, "dropout_p") == 0, f"dropout_p is {dropout_p}; primdesc has no dropout")
    arrays = [known(query, "query")[0], known(key, "key")[0], known(value, "value")[0]]
    for name, array in zip(INPUTS, arrays, strict=False):
        check(array.ndim >= 2, f"{name} has {array.ndim} axes; expected a length and a width at least")
    rank = max(array.ndim for array in arrays)
    arrays = [_with_rank(array, rank) for array in arrays]
    mask = None if attn_mask is None else _with_rank(known(attn_mask, "attn_mask")[0], rank)
    result = _attend(_broadcast_query(*arrays), *arrays[1:], mask, is_causal, scale, enable_gqa, out=out)
    return settled(result, query, key, value, attn_mask)


def _with_rank(array: Array, rank: int) -> Array:
    return array if array.ndim >= rank else array[(None,) * (rank - array.ndim) + (...,)]


def _broadcast_query(query: Array, key: Array, value: Array) -> Array:
    """Return the query with the leading dims of the result, which the descriptor takes from it."""
    axes = zip(query.shape[:-2], key.shape[:-2], value.shape[:-2], strict=True)
    shape = (*[q if q != 1 else k if k != 1 else v for q, k, v in axes], *query.shape[-2:])
    return query if shape == tuple(query.shape) else library_of(query).xp.broadcast_to(query, shape)
