"""Softmax and log-softmax descriptors."""

from typing import Unpack

from primdesc.base.enums import Algorithm, PrimitiveKind, PropKind
from primdesc.base.errors import check
from primdesc.core.attributes import Binary, Eltwise
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.signature import (
    Options,
    Signature,
    as_axis,
    check_dims,
    checked_hint,
    following,
    forward_kind,
    inferred_dst,
    laid_out,
    required,
)
from primdesc.engine.engine import Engine
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.softmax.problem import SoftmaxProblem


class SoftmaxForwardDesc(PrimitiveDesc):
    """Softmax of `src` along `axis`, or with `algorithm="softmax_log"` its logarithm. It may run in place.

    An omitted or `any` dst follows src. It takes `Eltwise` and `Binary` post-ops, and a single src and dst scale where
    either tensor is int8 or dst is fp8.
    """

    kind = PrimitiveKind.softmax
    query_names = ("axis",)
    scaled_tensors = ("src", "dst")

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
        **options: Unpack[Options],
    ) -> None:
        signature, src = Signature(engine, options), laid_out(src, "src")
        dst = inferred_dst(dst, src, src.dims)
        axis, algorithm, prop_kind = as_axis(axis, src), Algorithm.of("softmax", algorithm), forward_kind(prop_kind)

        tensors = signature.input("src", src, may_be="dst"), signature.output("dst", dst)
        post_ops = signature.post_ops("dst", (Eltwise, Binary))
        quantised = src.dtype.is_int8 or dst.dtype.is_int8 or dst.dtype.is_fp8
        scales = {"src": [0], "dst": [0]} if quantised else {}
        signature.check_masks(f"softmax from {src.dtype} to {dst.dtype}", scales, {})
        expression = signature.scaling("src", dst.dims) + post_ops + signature.dst_scaling(dst.dims)
        problem = SoftmaxProblem(algorithm == "softmax_log", axis, *tensors, expression=expression)
        self._resolve(signature, problem, prop_kind=prop_kind, alg_kind=algorithm, axis=axis)


class SoftmaxBackwardDesc(PrimitiveDesc):
    """The gradient of softmax, from the forward pass's `dst`. It may run in place on `diff_dst`.

    `axis` and `algorithm` default to those of `hint`, the forward descriptor, and without one to the forward defaults.
    An `any` diff_dst copies the layout of dst, and an `any` diff_src that of diff_dst.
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
        **options: Unpack[Options],
    ) -> None:
        signature, hint, dst = Signature(engine, options), checked_hint(hint, SoftmaxForwardDesc), required(dst, "dst")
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
        axis, algorithm = as_axis(axis, dst), Algorithm.of("softmax", algorithm)

        tensors = signature.input("diff_dst", diff_dst, may_be="diff_src"), signature.output("diff_src", diff_src)
        problem = SoftmaxProblem(algorithm == "softmax_log", axis, *tensors, signature.input("dst", dst))
        self._resolve(signature, problem, prop_kind=PropKind.backward_data, alg_kind=algorithm, axis=axis)


def _copying(desc: MemoryDesc, name: str, model: MemoryDesc, model_name: str) -> MemoryDesc:
    """Return `desc`, or where it is `any`, the layout of `model`, strides included, unless those broadcast."""
    layout = model.require_layout(model_name)
    check_dims(desc, name, model.dims, model_name)
    if not desc.is_any or 0 in layout.strides:
        return following(desc, model)
    return MemoryDesc.from_layout(layout._replace(offset0=0), desc.dtype)
