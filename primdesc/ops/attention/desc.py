"""The descriptor of scaled dot-product attention."""

import math
from collections.abc import Mapping
from typing import Unpack

from primdesc.base.enums import PrimitiveKind
from primdesc.base.errors import check
from primdesc.base.values import as_bool, as_float, joined
from primdesc.core.descriptor import PrimitiveDesc, constructor, tensor_query
from primdesc.core.signature import Options, Signature, inferred_dst, laid_out, optional
from primdesc.engine.engine import Engine
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.attention.problem import AttentionProblem

INPUTS = ("query", "key", "value", "mask")


class AttentionDesc(PrimitiveDesc):
    """Attention, `dst = softmax(scale * query @ key^T + mask) @ value`, on tensors of `[..., heads, length, width]`.

    Key and value may have fewer heads than query, each of which serves a group of consecutive ones. Their batch axes,
    and all axes of the optional mask, broadcast from size 1. `scale` defaults to `1 / sqrt(width)`. With `causal`,
    query `i` sees keys 0 to `i`. A boolean mask is true for the keys that take part. A query that sees no key
    gives zeros. An omitted or `any` dst follows query.
    """

    kind = PrimitiveKind.attention
    query_names = ("scale", "causal")

    query_desc = tensor_query("query")
    key_desc = tensor_query("key")
    value_desc = tensor_query("value")
    mask_desc = tensor_query("mask")

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        query: MemoryDesc | None = None,
        key: MemoryDesc | None = None,
        value: MemoryDesc | None = None,
        mask: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        scale: float | None = None,
        causal: bool = False,
        **options: Unpack[Options],
    ) -> None:
        signature = Signature(engine, options)
        query, key, value = laid_out(query, "query"), laid_out(key, "key"), laid_out(value, "value")
        _check_dims(query.dims, key.dims, value.dims)
        if mask := optional(mask, "mask"):
            scores = (*query.dims[:-1], key.dims[-2])
            check(
                _broadcasts(mask.dims, scores),
                f"mask has dims {mask.dims}; expected those of the scores, {scores}, with 1 on any axes",
            )
            mask = MemoryDesc(mask.dims, mask.dtype) if mask.is_any else mask
        dst = inferred_dst(dst, query, (*query.dims[:-1], value.dims[-1]), "query and value")
        scale = 1 / math.sqrt(max(query.dims[-1], 1)) if scale is None else as_float(scale, "scale")
        check(math.isfinite(scale), f"scale is {scale}; expected a finite number")
        causal = as_bool(causal, "causal")

        axes = (None, 0, 1) if query.ndims == 2 else range(query.ndims)
        problem = AttentionProblem(
            scale,
            causal,
            signature.input("query", query).pick(axes),
            signature.input("key", key).pick(axes).broadcast(),
            signature.input("value", value).pick(axes).broadcast(),
            signature.input("mask", mask).pick(axes).broadcast() if mask else None,
            signature.output("dst", dst).pick(axes),
            signature.attr.fpmath.value,
        )
        self._resolve(signature, problem, scale=scale, causal=causal)

    def _logged_tensors(self) -> Mapping[str, str]:
        return {name: name for name in (*INPUTS, "dst") if name in self.arguments}

    def _logged_problem(self) -> str:
        return ":".join(joined(self.arguments[name].dims, "x") for name in INPUTS if name in self.arguments)


def _broadcasts(dims: Ints, full: Ints) -> bool:
    return len(dims) == len(full) and all(dim in (1, whole) for dim, whole in zip(dims, full, strict=True))


def _check_dims(query: Ints, key: Ints, value: Ints) -> None:
    check(len(query) >= 2, f"query has dims {query}; expected a length and a width at least")
    for name, dims in ("key", key), ("value", value):
        check(
            len(dims) == len(query) and _broadcasts(dims[:-3], query[:-3]),
            f"{name} has dims {dims}; expected the rank of query {query}, and each batch dim equal to query's or 1",
        )
        if len(query) > 2:
            check(
                dims[-3] == query[-3] or (dims[-3] and query[-3] % dims[-3] == 0),
                f"{name} has {dims[-3]} heads; expected a divisor of query's {query[-3]}",
            )
    check(key[-1] == query[-1], f"key has width {key[-1]}; expected that of query, {query[-1]}")
    check(value[-2] == key[-2], f"value has length {value[-2]}; expected that of key, {key[-2]}")
