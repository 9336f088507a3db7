"""Softmax and log-softmax descriptors."""

from primdesc.base.enums import Algorithm, PrimitiveKind, PropKind
from primdesc.base.errors import check
from primdesc.base.values import as_choice, as_int
from primdesc.core import post_ops
from primdesc.core.arguments import Signature
from primdesc.core.attributes import Attr, Binary, Eltwise
from primdesc.core.checks import check_dims, checked_hint, engine_and_attr, following, forward_kind, optional, required
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.engine.engine import Engine
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.softmax.problem import SoftmaxProblem


class SoftmaxForwardDesc(PrimitiveDesc):
    """Softmax or log-softmax of `src` along `axis`. An omitted or `any` dst follows src. It may run in place."""

    kind = PrimitiveKind.softmax

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        axis: int = -1,
        algorithm: str = "softmax_accurate",
        prop_kind: str = "forward_training",
        attr: Attr | None = None,
        impl: str | None = None,
        allow_empty: bool = False,
    ) -> None:
        engine, attr = engine_and_attr(engine, attr)
        src = required(src, "src")
        src.require_layout("src")
        dst = optional(dst, "dst") or src.like()
        check_dims(dst, "dst", src.dims, "src")
        dst = following(dst, src)
        axis, algorithm = _axis(axis, src), _algorithm(algorithm)
        facts = {"prop_kind": forward_kind(prop_kind), "alg_kind": algorithm, "axis": axis}

        signature = Signature()
        tensors = signature.input("src", src, may_be="dst"), signature.output("dst", dst)
        fused = post_ops.expression_of(signature, attr, "dst", "softmax", (Eltwise, Binary))
        quantised = src.dtype.is_int8 or dst.dtype.is_int8 or dst.dtype.is_fp8
        scales = {"src": [0], "dst": [0]} if quantised else {}
        post_ops.check_masks(attr, f"softmax from {src.dtype} to {dst.dtype}", scales, {})
        first, last = post_ops.src_scaling(signature, attr, dst.dims), post_ops.dst_scaling(signature, attr, dst.dims)
        problem = SoftmaxProblem(algorithm == "softmax_log", axis, *tensors, expression=first + fused + last)
        self._resolve(engine, problem, signature, attr, impl, facts)


class SoftmaxBackwardDesc(PrimitiveDesc):
    """The gradient of softmax, from the forward `dst`. `axis` and `algorithm` default to those of `hint`.

    An `any` diff_dst copies the layout of dst, and an `any` diff_src that of diff_dst. It may run in place.
    """

    kind = PrimitiveKind.softmax

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        diff_src: MemoryDesc | None = None,
        diff_dst: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        axis: int | None = None,
        algorithm: str | None = None,
        hint: SoftmaxForwardDesc | None = None,
        attr: Attr | None = None,
        impl: str | None = None,
        allow_empty: bool = False,
    ) -> None:
        engine, attr = engine_and_attr(engine, attr)
        hint = checked_hint(hint, SoftmaxForwardDesc)
        dst = required(dst, "dst")
        diff_dst = _copying(required(diff_dst, "diff_dst"), "diff_dst", dst, "dst")
        diff_src = _copying(required(diff_src, "diff_src"), "diff_src", diff_dst, "diff_dst")
        if axis is None:
            check(
                not hint or hint.dst_desc.ndims == dst.ndims,
                f"dst has dims {dst.dims}; expected the rank of the hint, whose axis it would take",
            )
            axis = hint.query("axis") if hint else -1
        if algorithm is None:
            algorithm = hint.query("alg_kind") if hint else "softmax_accurate"
        axis, algorithm = _axis(axis, dst), _algorithm(algorithm)

        signature = Signature()
        problem = SoftmaxProblem(
            algorithm == "softmax_log",
            axis,
            signature.input("diff_dst", diff_dst, may_be="diff_src"),
            signature.output("diff_src", diff_src),
            signature.input("dst", dst),
        )
        post_ops.expression_of(signature, attr, "diff_src", "softmax backward", ())
        post_ops.check_masks(attr, "softmax backward", {}, {})
        facts = {"prop_kind": PropKind.backward_data, "alg_kind": algorithm, "axis": axis}
        self._resolve(engine, problem, signature, attr, impl, facts)


def _axis(axis: object, desc: MemoryDesc) -> int:
    return as_int(axis, "axis", -desc.ndims, desc.ndims - 1) % desc.ndims


def _algorithm(algorithm: object) -> Algorithm:
    return as_choice(algorithm, "algorithm", Algorithm.family("softmax"), "softmax_")


def _copying(desc: MemoryDesc, name: str, model: MemoryDesc, model_name: str) -> MemoryDesc:
    """`desc`, or where it is `any`, the layout of `model`, strides included, unless those broadcast."""
    layout = model.require_layout(model_name)
    check_dims(desc, name, model.dims, model_name)
    if not desc.is_any or 0 in layout.strides:
        return following(desc, model)
    return MemoryDesc.from_layout(layout._replace(offset0=0), desc.dtype)
