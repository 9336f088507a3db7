"""The descriptors of pad and gather."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from primdesc.base.dtypes import DataType
from primdesc.base.enums import PrimitiveKind
from primdesc.base.errors import check
from primdesc.base.values import as_choice, as_float, as_int, as_ints, is_sequence, joined, show
from primdesc.core.descriptor import PrimitiveDesc, constructor, tensor_query
from primdesc.core.signature import Options, Signature, as_axis, check_dims, inferred_dst, laid_out, optional
from primdesc.cpu.tensors import convert
from primdesc.engine.engine import Engine
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.indexing.problem import GatherProblem, PadMode, PadProblem


class PadDesc(PrimitiveDesc):
    """A copy of `src` with a border. `padding` has a pair (before, after) for each of the last axes, or for all.

    A negative amount crops. `mode` is `constant`, which fills with `value`, or else `reflect`, `replicate`, `circular`
    or `symmetric`. An omitted or `any` dst follows src.
    """

    kind = PrimitiveKind.pad
    query_names = ("padding", "mode", "value")

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        padding: Sequence[Sequence[int]] | None = None,
        mode: str = "constant",
        value: float = 0,
        **options: Unpack[Options],
    ) -> None:
        signature, src = Signature(engine, options), laid_out(src, "src")
        pairs, mode = as_padding(padding, src.ndims), as_choice(mode, "mode", list(PadMode))
        dst = inferred_dst(dst, src, padded_dims(src.dims, pairs), "src and padding")
        value = _checked_value(value, dst.dtype)
        if mode != PadMode.constant:
            check(value == 0, f"value is {value}; expected 0, as mode is {mode}")
            check(all(src.dims) or not all(dst.dims), f"src has dims {src.dims}; expected elements for mode {mode}")
        with np.errstate(over="ignore"):
            fill = convert(np.array([value]), dst.dtype, saturate_fp8=False).tobytes()
        tensors = signature.input("src", src), signature.output("dst", dst)
        problem = PadProblem(*tensors, fill, tuple(before for before, _ in pairs), mode)
        self._resolve(signature, problem, padding=pairs, mode=mode, value=value)

    def _logged_auxiliary(self) -> Mapping[str, object]:
        amounts = joined(sum(self.query("padding"), ()), "x")
        return {"alg": self.query("mode"), "pads": amounts, "value": self.query("value")}


class GatherDesc(PrimitiveDesc):
    """The slices of `src` along `axis` that `indices` names. In dst, the dims of `indices` replace that axis.

    A negative index counts from the end, and one that is still out of range gives zeros. An omitted or `any` dst is
    row-major.
    """

    kind = PrimitiveKind.gather
    query_names = ("axis",)
    indices_desc = tensor_query("indices")

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        indices: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        axis: int = 0,
        **options: Unpack[Options],
    ) -> None:
        signature, src, indices = Signature(engine, options), laid_out(src, "src"), laid_out(indices, "indices")
        check(indices.dtype.is_integer, f"indices holds {indices.dtype}; expected an integer type")
        axis = as_axis(axis, src)
        dims = gathered_dims(src.dims, indices.dims, axis)
        dst = optional(dst, "dst") or MemoryDesc(dims, src.dtype)
        check_dims(dst, "dst", dims, "src, indices and axis")
        dst = MemoryDesc(dims, dst.dtype) if dst.is_any else dst
        source, listed = signature.input("src", src), signature.input("indices", indices)
        problem = GatherProblem(source, signature.output("dst", dst), bytes(dst.dtype.itemsize), listed, axis)
        self._resolve(signature, problem, axis=axis)

    def _logged_problem(self) -> str:
        return f"{joined(self.src_desc.dims, 'x')}:{joined(self.indices_desc.dims, 'x')}"


def as_padding(padding: Any, rank: int) -> tuple[Ints, ...]:
    """Return a pair (before, after) for each axis, from those of the last axes."""
    expected = f"padding is {show(padding)}; expected a pair (before, after) for each of up to {rank} axes"
    check(is_sequence(padding) and len(padding) <= rank, expected)
    pairs = tuple(as_ints(pair, f"padding[{i}]") for i, pair in enumerate(padding))
    check(all(len(pair) == 2 for pair in pairs), expected)
    return ((0, 0),) * (rank - len(pairs)) + pairs


def padded_dims(dims: Ints, pairs: Sequence[Ints]) -> Ints:
    """Return the dims of a pad's result."""
    for dim, pair in zip(dims, pairs, strict=True):
        cropped = -sum(amount for amount in pair if amount < 0)
        check(cropped <= dim, f"padding has {pair}; expected it to crop at most the {dim} elements of its axis")
    return tuple(dim + sum(pair) for dim, pair in zip(dims, pairs, strict=True))


def gathered_dims(dims: Ints, index_dims: Ints, axis: int) -> Ints:
    """Return the dims of a gather's result."""
    return (*dims[:axis], *index_dims, *dims[axis + 1 :])


def _checked_value(value: object, dtype: DataType) -> float:
    """Return any number for a floating-point type, and else an integer that the type holds."""
    is_float = isinstance(value, float | np.floating)
    number: Any = value
    if dtype.is_integer:
        low, high = map(int, dtype.limits)
        return as_int(int(number) if is_float and number.is_integer() else value, "value", low, high)
    return math.nan if is_float and math.isnan(number) else as_float(value, "value")
