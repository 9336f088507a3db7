"""The descriptor of a reduction."""

import math
import re
import string
from collections.abc import Mapping, Sequence
from typing import Unpack

from primdesc.base.enums import Algorithm, PrimitiveKind
from primdesc.base.errors import InvalidArgumentError, check, check_implemented
from primdesc.base.values import as_float, as_instance, as_int, as_ints, is_sequence, joined
from primdesc.core.attributes import Binary, Eltwise, Sum
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.signature import Options, Signature, check_dims, laid_out, optional
from primdesc.engine.engine import Engine
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.tensor import Ints, Tensor
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.reduction.problem import ReductionProblem


class ReductionDesc(PrimitiveDesc):
    """The sum, product, mean, extremum or norm of `src` over `axes`, or else over the axes on which `dst` has 1.

    `p` and `eps` belong to the norms. `argmax` and `argmin` give the first position of the extremum, counted row-major
    over the reduced axes. The others take `Sum`, `Eltwise` and `Binary` post-ops. An omitted dst has src's type, or
    s64 for positions. An omitted or `any` dst has src's layout, without the blocks of the reduced axes.

    `prologue` is what a network has fused before the reduction: its value is reduced in place of each element of a
    floating-point src. Each tensor that it loads has src's rank, broadcasts, and is an argument under its own name.
    """

    kind = PrimitiveKind.reduction
    query_names = ("axes", "p", "eps")

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        algorithm: str = "reduction_sum",
        axes: int | Sequence[int] | None = None,
        p: float = 2.0,
        eps: float = 0.0,
        prologue: Expression = IDENTITY,
        **options: Unpack[Options],
    ) -> None:
        signature, src, dst = Signature(engine, options), laid_out(src, "src"), optional(dst, "dst")
        algorithm, p, eps = Algorithm.of("reduction", algorithm), as_float(p, "p"), as_float(eps, "eps")
        axes = _axes_between(src, dst) if axes is None else as_axes(axes, "axes", src.ndims)
        dims, gives_index = reduced_dims(src.dims, axes), algorithm.short.startswith("arg")
        dst = dst or MemoryDesc(dims, "s64" if gives_index else src.dtype, "any")
        check_dims(dst, "dst", dims, f"src {src.dims} and axes {axes}")
        dst = MemoryDesc(dims, dst.dtype, _unblocked_tag(src, axes)) if dst.is_any else dst

        tensors = signature.input("src", src), signature.output("dst", dst)
        expression = IDENTITY if gives_index else signature.post_ops("dst", (Sum, Eltwise, Binary))
        terms = _declared(signature, as_instance(prologue, "prologue", Expression), src)
        problem = ReductionProblem(algorithm.short, axes, *tensors, p, eps, expression, terms)
        if problem.is_norm:
            check(not src.dtype.is_integer, f"src holds {src.dtype}; expected a floating-point type for {algorithm}")
            check(1 <= p < math.inf, f"p is {p}; expected a finite number of at least 1")
            check(math.isfinite(eps), f"eps is {eps}; expected a finite number")
        if gives_index:
            check(problem.length, f"src has dims {src.dims}; expected elements on axes {axes} for {algorithm}")
            check(
                dst.dtype.is_integer and problem.length - 1 <= dst.dtype.limits[1],
                f"dst holds {dst.dtype}; expected an integer type for positions up to {problem.length - 1}",
            )
        self._resolve(signature, problem, alg_kind=algorithm, axes=axes, p=p, eps=eps)

    def _logged_auxiliary(self) -> Mapping[str, object]:
        return {"alg": self.query("alg_kind"), "p": self.query("p"), "eps": self.query("eps")}

    def _logged_problem(self) -> str:
        return f"{joined(self.src_desc.dims, 'x')}:{joined(self.dst_desc.dims, 'x')}"


def as_axes(value: object, name: str, rank: int) -> Ints:
    """Return one axis or several in ascending order. Negative ones count from the end."""
    given = as_ints(value, name, -rank, rank - 1) if is_sequence(value) else (as_int(value, name, -rank, rank - 1),)
    axes = tuple(sorted({axis % rank for axis in given}))
    check(0 < len(axes) == len(given), f"{name} is {given}; expected at least one axis, and none twice")
    return axes


def reduced_dims(dims: Ints, axes: Sequence[int]) -> Ints:
    """Return `dims` with 1 on these axes."""
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(dims))


def _declared(signature: Signature, prologue: Expression, src: MemoryDesc) -> Expression:
    """Check a prologue, declare the tensors that it loads, and return what the problem is to hold."""
    if not prologue:
        return IDENTITY
    check_implemented(not src.dtype.is_integral, f"src holds {src.dtype}; a prologue needs a floating-point type")
    check_implemented(not prologue.stores, "the prologue has a store; a reduction writes only dst")
    for operand in prologue.operands:
        name, dims = operand.name, operand.dims
        check(name != "dst", "the prologue loads dst; expected only inputs")
        check(
            len(dims) == src.ndims and all(dim in (1, whole) for dim, whole in zip(dims, src.dims, strict=True)),
            f"{name} has dims {dims}; expected the rank of src {src.dims}, and each dim equal to src's or 1",
        )
        check_implemented(not operand.blocks, f"{name} has blocks; a prologue loads only plain layouts")
        if name != "src":
            signature.input(name, MemoryDesc(dims, operand.dtype, strides=operand.strides), role="post_op")
    return prologue.with_tensors(Tensor.broadcast)


def _axes_between(src: MemoryDesc, dst: MemoryDesc | None) -> Ints:
    if dst is None:
        raise InvalidArgumentError("dst and axes are both None; expected one of them, to say what is reduced")
    check(
        dst.ndims == src.ndims and all(dim in (1, whole) for dim, whole in zip(dst.dims, src.dims, strict=True)),
        f"dst has dims {dst.dims}; expected the rank of src {src.dims}, and each dim equal to src's or 1",
    )
    check(dst.dims != src.dims, f"dst has dims {dst.dims}, as src has; expected 1 on an axis to reduce, or axes")
    return tuple(axis for axis in range(src.ndims) if dst.dims[axis] != src.dims[axis])


def _unblocked_tag(src: MemoryDesc, axes: Ints) -> str:
    """Return the tag of `src` with no block on these axes, where a block would be nearly all padding."""
    tag = str(src.require_layout("src").tag)
    for letter in (string.ascii_lowercase[axis] for axis in axes):
        tag = re.sub(rf"\d+{letter}", "", tag).replace(letter.upper(), letter)
    return tag
