"""The products of matrices, and attention."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from primdesc import functional as F
from primdesc.base.dtypes import DataType
from primdesc.base.errors import check
from primdesc.core.attributes import Attr
from primdesc.network.traced import Traced, apply, primitive
from primdesc.onnx.operators.elementwise import binary
from primdesc.onnx.operators.reductions import reduced
from primdesc.onnx.operators.shapes import concat
from primdesc.onnx.values import check_host_size, literal, number
from primdesc.ops.attention.desc import AttentionDesc
from primdesc.ops.matmul.desc import MatmulDesc


def _with_rank(x: Traced, rank: int) -> Traced:
    return x[(None,) * (rank - x.ndim)]


def _scaled(x: Traced, factor: float) -> Traced:
    if factor == 1:
        return x
    return (x * factor).astype(x.dtype) if x.node.dtype.is_integer else apply("mul", x, number(factor, x))


def _matmul(a: Traced, b: Traced, *, fpmath: str) -> Traced:
    check(a.ndim and b.ndim, "a factor is a scalar; expected one axis or more")
    if a.node.dtype.is_integer:  # f64 holds the sums up to 2^53
        return _matmul(a.astype("f64"), b.astype("f64"), fpmath="strict").astype(a.dtype)
    rank, whole = max(a.ndim, b.ndim, 2), slice(None)
    factors = {"src": _with_rank(a, rank), "weights": _with_rank(b[:, None] if b.ndim == 1 else b, rank)}
    product = primitive(MatmulDesc, factors, attr=Attr(fpmath=fpmath))
    return product[..., 0 if a.ndim == 1 else whole, 0 if b.ndim == 1 else whole]


def _gemm(
    a: Traced,
    b: Traced,
    c: Traced | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    fpmath: str,
) -> Traced:
    check(b.ndim == 2, f"B has shape {b.shape}; expected a matrix")
    y = _scaled(_matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b, fpmath=fpmath), alpha)
    return y if c is None or beta == 0 else apply("add", y, _scaled(c, beta))


def _attention(
    query: Traced,
    key: Traced,
    value: Traced,
    mask: Traced | None = None,
    past_key: Traced | None = None,
    past_value: Traced | None = None,
    lengths: Traced | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    fpmath: str,
    outputs: int,
) -> tuple[Traced, ...]:
    """The softmax is in f32 at least, whatever `softmax_precision` allows."""
    are_heads_merged = query.ndim == 3
    if are_heads_merged:
        query, key, value = _heads(query, q_num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    batch, heads, queries, width = query.shape
    check((past_key is None) == (past_value is None), "it has only one of past_key and past_value; expected both")
    first = 0 if past_key is None else past_key.shape[2]  # the position of the first query among the keys
    if past_key is not None and past_value is not None:
        key, value = (concat(old.astype(x.dtype), x, axis=2) for old, x in ((past_key, key), (past_value, value)))
    scale = width**-0.5 if scale is None else scale

    is_fused = softcap <= 0 and outputs < 4
    causal = bool(is_causal) and is_fused and not first and lengths is None  # which the descriptor does itself
    reach = left_window_size, 0 if is_causal and not causal else right_window_size
    mask = _combined(mask, _visible(queries, key.shape[2], first, lengths, *reach), key.shape[2])
    if is_fused:
        tensors = {"query": query, "key": key, "value": value, "mask": mask}
        y, stages = primitive(AttentionDesc, tensors, scale=scale, causal=causal, attr=Attr(fpmath=fpmath)), []
    else:
        stages = _scores(query, _repeated(key, heads), mask, scale, softcap, fpmath)
        y = _matmul(stages[-1].astype(value.dtype), _repeated(value, heads), fpmath=fpmath)
    y = y.swapaxes(1, 2).reshape(batch, queries, heads * value.shape[3]) if are_heads_merged else y
    return y, key, value, *(each.astype(y.dtype) for each in stages[qk_matmul_output_mode:][:1])


def _heads(x: Traced, count: int) -> Traced:
    check(count > 0 and x.shape[2] % count == 0, f"there are {count} heads; expected a divisor of {x.shape[2]}")
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).swapaxes(1, 2)


def _repeated(x: Traced, heads: int) -> Traced:
    """Return keys or values with a head for each of the query's."""
    batch, own, *matrix = x.shape
    return x[:, :, None].broadcast_to((batch, own, heads // own, *matrix)).reshape(batch, heads, *matrix)


def _visible(queries: int, keys: int, first: int, lengths: Traced | None, left: int, right: int) -> list[Traced]:
    """Return the conditions under which a query sees a key. It reaches `left` and `right`, unless those are -1."""
    check_host_size(max(queries, keys), "the positions")
    rows, columns = literal(np.arange(queries)[:, None] + first), literal(np.arange(keys))
    conditions = []
    if lengths is not None:  # the queries are the last of each sequence
        lengths = lengths.reshape(-1, 1, 1, 1)
        rows = rows + (lengths - queries)
        conditions.append(columns < lengths)
    if left >= 0:
        conditions.append(rows - columns <= left)
    if right >= 0:
        conditions.append(columns - rows <= right)
    return conditions


def _combined(mask: Traced | None, conditions: list[Traced], keys: int) -> Traced | None:
    """Return one mask of four axes, which is boolean or is added. A mask that is too short hides the last keys."""
    if mask is not None:
        is_boolean = mask.node.dtype == DataType.bool
        whole = mask.astype("f32") if mask.node.dtype.is_integer else mask
        if whole.shape and whole.shape[-1] < keys:
            whole = F.pad(whole, (0, keys - whole.shape[-1]), value=0 if is_boolean else -math.inf)
        mask, conditions = (None, [whole, *conditions]) if is_boolean else (whole, conditions)
    if conditions:
        visible = functools.reduce(operator.and_, conditions)
        mask = visible if mask is None else F.where(visible, mask, -math.inf)
    return None if mask is None else _with_rank(mask, 4)


def _scores(query: Traced, key: Traced, mask: Traced | None, scale: float, softcap: float, fpmath: str) -> list[Traced]:
    """Return the scores after each stage: the product, the cap, the mask and the softmax."""
    wide = number(0, query).dtype
    product = _scaled(_matmul(query.astype(wide), key.astype(wide).mT, fpmath=fpmath), scale)
    masked = capped = F.tanh(product / softcap) * softcap if softcap > 0 else product
    if mask is None:
        return [product, capped, masked, F.softmax(masked)]
    if mask.node.dtype == DataType.bool:
        masked = F.where(mask, capped, -math.inf)
    else:
        masked = binary("add", capped, mask.astype(wide))
    sees_nothing = reduced("Max", masked, [3]) == -math.inf
    return [product, capped, masked, F.where(sees_nothing, 0, F.softmax(masked))]


OPERATORS: dict[str, Callable[..., Any]] = {"Attention": _attention, "Gemm": _gemm, "MatMul": _matmul}
