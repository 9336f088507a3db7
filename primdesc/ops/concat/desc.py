"""The concat descriptor."""

from collections.abc import Sequence
from typing import Unpack

from primdesc.base.enums import PrimitiveKind
from primdesc.base.errors import check
from primdesc.base.values import check_length, is_sequence, joined, show
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.signature import Options, Signature, as_axis, check_dims, inferred_dst, laid_out
from primdesc.engine.engine import Engine
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.concat.problem import ConcatProblem, with_length

_MAX_SOURCES = 2**16


class ConcatDesc(PrimitiveDesc):
    """The tensors `srcs`, one after another along `axis`. They are executed as `src_0`, `src_1` and so on.

    The sources have one type, and dst may have another. An omitted or `any` dst follows the source that is longest on
    the axis. Each source may have a single scale, as in `Attr(scales={"src_1": 0})`.
    """

    kind = PrimitiveKind.concat
    argument_names = ("src_<i>",)
    query_names = ("axis",)
    scaled_tensors = ("src_<i>",)

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        srcs: Sequence[MemoryDesc] = (),
        dst: MemoryDesc | None = None,
        axis: int = 1,
        **options: Unpack[Options],
    ) -> None:
        signature = Signature(engine, options)
        check(is_sequence(srcs), f"srcs is {show(srcs)}; expected a sequence of MemoryDesc")
        check_length(srcs, "srcs", _MAX_SOURCES)
        sources = {f"src_{i}": laid_out(src, f"src_{i}") for i, src in enumerate(srcs)}
        check(sources, f"srcs is {show(srcs)}; expected at least one tensor")
        first = sources["src_0"]
        axis = as_axis(axis, first)
        for name, src in sources.items():
            check(src.ndims == first.ndims, f"{name} has dims {src.dims}; expected the rank of src_0, {first.dims}")
            check_dims(src, name, with_length(first.dims, axis, src.dims[axis]), "src_0")
            check(src.dtype == first.dtype, f"{name} is {src.dtype}; expected the type of src_0, {first.dtype}")
        dims = with_length(first.dims, axis, sum(src.dims[axis] for src in sources.values()))
        dst = inferred_dst(dst, max(sources.values(), key=lambda src: src.dims[axis]), dims, "srcs")

        inputs = tuple(signature.input(name, src) for name, src in sources.items())
        output = signature.output("dst", dst)
        signature.check_masks("concat", dict.fromkeys(sources, (0,)), {})
        scalings = tuple(signature.scaling(name, src.dims) for name, src in sources.items())
        self._resolve(signature, ConcatProblem(axis, inputs, scalings, output), axis=axis)

    def _logged_tensors(self) -> dict[str, str]:
        return {tensor.name: tensor.name for tensor in self.resolved.problem.tensors}

    def _logged_problem(self) -> str:
        *inputs, _ = self.resolved.problem.tensors
        return ":".join(joined(source.dims, "x") for source in inputs)
