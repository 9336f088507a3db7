"""The reorder descriptor."""

import math
from collections.abc import Sequence

from primdesc.base.enums import PrimitiveKind
from primdesc.base.errors import check, check_implemented
from primdesc.base.values import as_instance, as_ints, show
from primdesc.core import post_ops
from primdesc.core.arguments import Signature
from primdesc.core.attributes import Attr, Sum
from primdesc.core.checks import check_dims, engine_and_attr, required
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.engine.engine import Engine
from primdesc.ir.expression import IDENTITY, step
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.transfer import staging_offsets
from primdesc.ops.reorder.problem import ReorderProblem


class ReorderDesc(PrimitiveDesc):
    """A copy from `src` on `engine` to `dst` on `dst_engine`, changing layout and type.

    It computes `(src_scale * (src - src_zero_point) + beta * old_dst) / dst_scale + dst_zero_point`, where beta is
    the scale of a `Sum`. Position `u` of dst's flattened spatial axes holds position `spatial_remap[u]` of src's.
    It runs in place on two memories that start at one address; only then, or between engines, does it need the
    scratchpad that it reports.
    """

    kind = PrimitiveKind.reorder

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        dst_engine: Engine | None = None,
        spatial_remap: Sequence[int] | None = None,
        attr: Attr | None = None,
        impl: str | None = None,
        allow_empty: bool = False,
    ) -> None:
        engine, attr = engine_and_attr(engine, attr)
        dst_engine = engine if dst_engine is None else as_instance(dst_engine, "dst_engine", Engine)
        src, dst = required(src, "src"), required(dst, "dst")
        check_dims(dst, "dst", src.dims, "src")
        remap = None if spatial_remap is None else _checked_remap(spatial_remap, src.dims)

        signature = Signature()
        tensors = signature.input("src", src, may_be="dst"), signature.output("dst", dst)
        _check_attr(attr, {"src": src, "dst": dst})
        prologue = IDENTITY
        if "src" in attr.zero_points:
            operand = post_ops.masked_operand(signature, "src_zero_point", src.dims, attr.zero_points["src"])
            prologue = step("sub", operand)
        prologue += post_ops.src_scaling(signature, attr, src.dims)
        epilogue = post_ops.expression_of(signature, attr, "dst", "a reorder", (Sum,))
        epilogue += post_ops.dst_scaling(signature, attr, dst.dims)
        problem = ReorderProblem(*tensors, prologue, epilogue, remap)

        facts = {"reorder_src_engine": engine, "reorder_dst_engine": dst_engine, "spatial_remap": remap}
        staging = _staging_bytes(problem, signature, crosses=engine != dst_engine)
        self._resolve(engine, problem, signature, attr, impl, facts, dst_engine, staging)


def _checked_remap(table: object, dims: Ints) -> Ints:
    check(len(dims) > 2, f"spatial_remap is given for dims {dims}; expected spatial axes after the first two")
    positions = math.prod(dims[2:])
    remap = as_ints(table, "spatial_remap", 0, positions - 1, longest=positions)
    check(len(remap) == positions, f"spatial_remap is {show(remap)}; expected {positions} entries, for {dims[2:]}")
    return remap


def _check_attr(attr: Attr, tensors: dict[str, MemoryDesc]) -> None:
    for name, desc in tensors.items():
        check(
            name not in attr.zero_points or desc.dtype.is_integer,
            f"zero_points has {name}, whose type is {desc.dtype}; expected an integer type",
        )
    check_implemented(
        "weights" not in {**attr.scales, **attr.zero_points}, "attr names weights; a reorder has only src and dst"
    )
    check_implemented(
        len(attr.post_ops) <= 1 and not any(isinstance(op, Sum) and op.zero_point for op in attr.post_ops),
        f"post_ops is {show(attr.post_ops)}; a reorder takes one Sum, with no zero point",
    )


def _staging_bytes(problem: ReorderProblem, signature: Signature, crosses: bool) -> int:
    """Room for a copy of every input that comes from the other engine, or of a src that dst would overwrite."""
    if crosses:
        sizes = [argument.desc.span_bytes for argument in signature.arguments.values() if not argument.is_output]
        return staging_offsets(sizes)[-1]
    src, dst = problem.input, problem.output
    stays = (src.strides, src.blocks, src.dtype.itemsize) == (dst.strides, dst.blocks, dst.dtype.itemsize)
    return 0 if stays and problem.spatial_remap is None else signature.arguments["src"].desc.span_bytes
