"""The descriptor of any graph of elementwise operations, which is what a network makes of them."""

from dataclasses import dataclass, replace
from typing import Unpack

from primdesc.base.dtypes import DataType
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.signature import Options, Signature, laid_out
from primdesc.engine.engine import Engine
from primdesc.ir.expression import step
from primdesc.ir.problem import carrier_type
from primdesc.ir.tensor import Tensor
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.elementwise.problem import MapProblem


@dataclass(frozen=True)
class TypedMapProblem(MapProblem):
    """A map whose arithmetic has a given type, as values inside it may be wider than any of its tensors."""

    math_type: DataType = DataType.f32

    @property
    def math(self) -> DataType:
        return self.math_type

    def takes_bool(self, tensor: Tensor) -> bool:
        return True


class MapDesc(PrimitiveDesc):
    """A copy of `src`, which may broadcast, through an `epilogue` that is computed in `math`. It may run in place."""

    kind = "map"

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        math: DataType | None = None,
        **options: Unpack[Options],
    ) -> None:
        signature, src, dst = Signature(engine, options), laid_out(src, "src"), laid_out(dst, "dst")
        input, output = signature.input("src", src, may_be="dst"), signature.output("dst", dst)
        if input.dims != output.dims:
            input = replace(input.broadcast(), dims=output.dims, padded_dims=output.dims)
        expression = signature.post_ops("dst", ())
        if dst.dtype.is_fp8 and math:  # a primitive saturates, and a copy would not
            expression += step("clip", None, *dst.dtype.limits)
        math = math or carrier_type(input, output)
        self._resolve(signature, TypedMapProblem(input, output, epilogue=expression, math_type=math))
