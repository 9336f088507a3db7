"""The reorder descriptor."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

from primdesc.base.enums import PrimitiveKind
from primdesc.base.errors import check, check_implemented
from primdesc.base.values import as_instance, as_ints, show
from primdesc.core.arguments import Staging
from primdesc.core.attributes import Sum
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.signature import Options, Signature, check_dims, required
from primdesc.engine.engine import Engine
from primdesc.ir.expression import IDENTITY, step
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.transfer import Region, staging_offsets
from primdesc.ops.reorder.problem import ReorderProblem


class ReorderDesc(PrimitiveDesc):
    """A copy from `src` on `engine` to `dst` on `dst_engine`, by default the same one, changing layout and type.

    It computes `(src_scale * (src - src_zero_point) + beta * old_dst) / dst_scale + dst_zero_point`, where beta is
    the scale of a `Sum`. Position `u` of dst's flattened spatial axes holds position `spatial_remap[u]` of src's.
    It runs in place on two memories that start at one address; only then, or between engines, does it need the
    scratchpad that it reports.
    """

    kind = PrimitiveKind.reorder
    query_names = ("reorder_src_engine", "reorder_dst_engine", "spatial_remap")
    scaled_tensors = ("src", "dst")

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        dst_engine: Engine | None = None,
        spatial_remap: Sequence[int] | None = None,
        **options: Unpack[Options],
    ) -> None:
        signature, src, dst = Signature(engine, options), required(src, "src"), required(dst, "dst")
        dst_engine = signature.engine if dst_engine is None else as_instance(dst_engine, "dst_engine", Engine)
        check_dims(dst, "dst", src.dims, "src")
        remap = None if spatial_remap is None else _checked_remap(spatial_remap, src.dims)

        attr, tensors = signature.attr, (signature.input("src", src, may_be="dst"), signature.output("dst", dst))
        for tensor in tensors:
            check(
                tensor.name not in attr.zero_points or tensor.dtype.is_integer,
                f"zero_points has {tensor.name}, whose type is {tensor.dtype}; expected an integer type",
            )
        check_implemented(
            len(attr.post_ops) <= 1 and not any(isinstance(op, Sum) and op.zero_point for op in attr.post_ops),
            f"post_ops is {show(attr.post_ops)}; a reorder takes one Sum, with no zero point",
        )
        shift = step("sub", signature.masked("src", "zero_point", src.dims)) if "src" in attr.zero_points else IDENTITY
        prologue = shift + signature.scaling("src", src.dims)
        epilogue = signature.post_ops("dst", (Sum,)) + signature.dst_scaling(dst.dims)
        problem = ReorderProblem(*tensors, prologue, epilogue, remap)
        facts = {"reorder_src_engine": engine, "reorder_dst_engine": dst_engine, "spatial_remap": remap}
        self._resolve(signature, problem, _staging(problem, signature, dst_engine), **facts)

    def _logged_auxiliary(self) -> Mapping[str, object]:
        return {"spatial_remap": 1} if self.query("spatial_remap") else {}


def _checked_remap(table: object, dims: Ints) -> Ints:
    check(len(dims) > 2, f"spatial_remap is given for dims {dims}; expected spatial axes after the first two")
    positions = math.prod(dims[2:])
    remap = as_ints(table, "spatial_remap", 0, positions - 1, longest=positions)
    check(len(remap) == positions, f"spatial_remap is {show(remap)}; expected {positions} entries, for {dims[2:]}")
    return remap


@dataclass(frozen=True, kw_only=True)
class _ReorderStaging(Staging):
    """Between engines, or in place, inputs are first copied to the scratchpad.

    src is on `src_engine`, the outputs are on `runs_on`, and scales and zero points may be on either.
    """

    src_engine: Engine
    changes_layout_in_place = True

    def engines(self, name: str) -> tuple[Engine, ...]:
        if name in ("dst", "scratchpad"):
            return (self.runs_on,)
        return (self.src_engine,) if name == "src" else (self.src_engine, self.runs_on)

    def staged(self, regions: Mapping[str, Region]) -> dict[str, Region]:
        staged = {name: region for name, region in regions.items() if region.engine != self.runs_on}
        src, dst = regions.get("src"), regions.get("dst")
        if src and dst and self.nbytes and src.buffer.address == dst.buffer.address:
            staged["src"] = src
        return staged


def _staging(problem: ReorderProblem, signature: Signature, dst_engine: Engine) -> Staging:
    """Make room for every input that may come from the other engine, or for a src that dst would overwrite."""
    sizes = {name: each.desc.span_bytes for name, each in signature.arguments.items() if not each.is_output}
    if signature.engine != dst_engine:
        nbytes = staging_offsets(sizes.values())[-1]
    else:
        src, dst = problem.input, problem.output
        stays = (src.strides, src.blocks, src.dtype.itemsize) == (dst.strides, dst.blocks, dst.dtype.itemsize)
        nbytes = 0 if stays and problem.spatial_remap is None else sizes["src"]
    return _ReorderStaging(dst_engine, nbytes, src_engine=signature.engine)
