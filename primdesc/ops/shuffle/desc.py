"""The shuffle descriptors."""

from collections.abc import Mapping
from typing import Unpack

from primdesc.base.enums import PrimitiveKind, PropKind
from primdesc.base.errors import check
from primdesc.base.values import as_int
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
from primdesc.ops.shuffle.problem import ShuffleProblem


class _ShuffleDesc(PrimitiveDesc):
    kind = PrimitiveKind.shuffle
    query_names = ("axis", "group_size")

    def _logged_auxiliary(self) -> Mapping[str, object]:
        return {"axis": self.query("axis"), "group": self.query("group_size")}


class ShuffleForwardDesc(_ShuffleDesc):
    """A copy of `src` in which `axis`, read as rows of `group_size` elements, is transposed.

    `group_size` is the size of a group, where PyTorch takes their number. An omitted or `any` dst follows src.
    """

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        axis: int = 1,
        group_size: int | None = None,
        prop_kind: str = "forward_training",
        **options: Unpack[Options],
    ) -> None:
        signature, src = Signature(engine, options), laid_out(src, "src")
        dst, axis = inferred_dst(dst, src, src.dims), as_axis(axis, src)
        size = _checked_group_size(group_size, src.dims[axis])
        problem = ShuffleProblem(axis, size, signature.input("src", src), signature.output("dst", dst))
        self._resolve(signature, problem, prop_kind=forward_kind(prop_kind), axis=axis, group_size=size)


class ShuffleBackwardDesc(_ShuffleDesc):
    """The gradient of a shuffle, which undoes it. `axis` and `group_size` are those of the forward pass.

    Both default to those of `hint`. An `any` diff_dst follows the hint's dst or else diff_src, and an `any` diff_src
    follows diff_dst.
    """

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        diff_src: MemoryDesc | None = None,
        diff_dst: MemoryDesc | None = None,
        axis: int | None = None,
        group_size: int | None = None,
        hint: ShuffleForwardDesc | None = None,
        **options: Unpack[Options],
    ) -> None:
        signature, hint = Signature(engine, options), checked_hint(hint, ShuffleForwardDesc)
        diff_src, diff_dst = required(diff_src, "diff_src"), required(diff_dst, "diff_dst")
        check_dims(diff_src, "diff_src", diff_dst.dims, "diff_dst")
        if hint:
            check_dims(diff_dst, "diff_dst", hint.dst_desc.dims, "the hint")
            axis = hint.query("axis") if axis is None else axis
            group_size = hint.query("group_size") if group_size is None else group_size
        if diff_dst.is_any:
            diff_dst = following(diff_dst, hint.dst_desc if hint else laid_out(diff_src, "diff_src"))
        diff_src, axis = following(diff_src, diff_dst), as_axis(1 if axis is None else axis, diff_dst)
        size = _checked_group_size(group_size, diff_dst.dims[axis])

        tensors = signature.input("diff_dst", diff_dst), signature.output("diff_src", diff_src)
        problem = ShuffleProblem(axis, max(diff_dst.dims[axis] // size, 1), *tensors)
        self._resolve(signature, problem, prop_kind=PropKind.backward_data, axis=axis, group_size=size)


def _checked_group_size(group_size: object, length: int) -> int:
    size = as_int(group_size, "group_size", low=1)
    check(length % size == 0, f"group_size is {size}; expected a divisor of the axis's {length} elements")
    return size
