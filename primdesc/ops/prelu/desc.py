"""The PReLU descriptors."""

from typing import Unpack

from primdesc.base.enums import PrimitiveKind, PropKind
from primdesc.base.errors import check
from primdesc.base.values import joined
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.signature import (
    Options,
    Signature,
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
from primdesc.ops.prelu.problem import PreluProblem


class _PreluDesc(PrimitiveDesc):
    kind = PrimitiveKind.prelu

    def _logged_problem(self) -> str:
        return f"{joined(self.src_desc.dims, 'x')}:{joined(self.weights_desc.dims, 'x')}"


class PreluForwardDesc(_PreluDesc):
    """`src` where it is positive, and else `src * weights`.

    `weights` has src's rank, and each dim src's or 1. `any` weights, and an omitted or `any` dst, follow src.
    """

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        weights: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        prop_kind: str = "forward_training",
        **options: Unpack[Options],
    ) -> None:
        signature, src = Signature(engine, options), laid_out(src, "src")
        problem = PreluProblem(
            signature.input("src", src),
            signature.input("weights", _checked_weights(weights, src)),
            signature.output("dst", inferred_dst(dst, src, src.dims)),
        )
        self._resolve(signature, problem, prop_kind=forward_kind(prop_kind))


class PreluBackwardDesc(_PreluDesc):
    """Both gradients of PReLU. An `any` diff_weights follows weights, and every other `any` tensor follows src."""

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        weights: MemoryDesc | None = None,
        diff_src: MemoryDesc | None = None,
        diff_weights: MemoryDesc | None = None,
        diff_dst: MemoryDesc | None = None,
        hint: PreluForwardDesc | None = None,
        **options: Unpack[Options],
    ) -> None:
        signature, src = Signature(engine, options), laid_out(src, "src")
        weights = _checked_weights(weights, src)
        if hint := checked_hint(hint, PreluForwardDesc):
            check_dims(src, "src", hint.src_desc.dims, "the hint")
            check_dims(weights, "weights", hint.weights_desc.dims, "the hint")
        problem = PreluProblem(
            src=signature.input("src", src),
            weights=signature.input("weights", weights),
            diff_dst=signature.input("diff_dst", _gradient(diff_dst, "diff_dst", src, "src")),
            output=signature.output("diff_src", _gradient(diff_src, "diff_src", src, "src")),
            diff_weights=signature.output("diff_weights", _gradient(diff_weights, "diff_weights", weights, "weights")),
        )
        self._resolve(signature, problem, prop_kind=PropKind.backward)


def _checked_weights(weights: object, src: MemoryDesc) -> MemoryDesc:
    weights = required(weights, "weights")
    check(
        weights.ndims == src.ndims and all(dim in (1, full) for dim, full in zip(weights.dims, src.dims, strict=True)),
        f"weights has dims {weights.dims}; expected the rank of src {src.dims}, and each dim equal to src's or 1",
    )
    return following(weights, src)


def _gradient(desc: object, name: str, model: MemoryDesc, model_name: str) -> MemoryDesc:
    desc = required(desc, name)
    check_dims(desc, name, model.dims, model_name)
    return following(desc, model)
