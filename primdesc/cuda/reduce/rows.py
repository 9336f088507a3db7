"""A reduction as its kernels see it: the reduced axis first, then as few other axes as the layouts allow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.modes import Mode, coalesce, split_axis
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.expression import Expression
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor


class Reduction(NamedTuple):
    """An operation's formulas, as a C++ type with the names that kernels/reduce/summary.cuh lists."""

    header: str  # the file that defines the type
    ctype: str
    math: DataType
    summary_bytes: int
    input_holds_neutral: bool  # whether the first input's type can represent `neutral()`, to fill up vectors with


@dataclass(frozen=True)
class Rows:
    """A reduction along axis 0 of one or two inputs. The other axes have no blocks, and go fastest first."""

    reduction: Reduction
    inputs: tuple[Tensor, ...]
    output: Tensor
    expression: Expression  # applied to each result

    @classmethod
    def along(
        cls, axis: int, reduction: Reduction, inputs: Sequence[Tensor], output: Tensor, expression: Expression
    ) -> Self:
        """View tensors of equal dims as rows along `axis`, or raise `Unsupported`."""
        require(output.size > 0, f"the dims are {output.dims}, so there is nothing to read")
        others = [other for other in range(len(output.dims)) if other != axis]
        padded = [other for other in others if output.padded_dims[other] != output.dims[other]]
        require(not padded, f"{output.name} is padded on the axes {padded}, and only the reduced axis may be")
        tensors = [*inputs, output, *expression.operands]
        modes = [mode for other in others for _, mode in split_axis(tensors, other, output.dims[other])]
        require(
            math.prod(mode.size for mode in modes) * output.dims[axis] == output.size,
            f"the dims {output.dims} end inside a block of an input, and only the reduced axis may",
        )
        modes = coalesce(sorted(modes, key=lambda mode: mode.strides)) or [Mode(1, (0,) * len(tensors))]

        def viewed(tensor: Tensor) -> Tensor:
            number = tensors.index(tensor)
            sizes = tuple(mode.size if tensor.size > 1 else 1 for mode in modes)
            strides = tensor.strides[axis], *(mode.strides[number] for mode in modes)
            blocks = tuple(block._replace(axis=0) for block in tensor.blocks if block.axis == axis)
            dims, padded_dims = (tensor.dims[axis], *sizes), (tensor.padded_dims[axis], *sizes)
            return Tensor(tensor.name, tensor.dtype, dims, padded_dims, strides, blocks)

        return cls(reduction, tuple(map(viewed, inputs)), viewed(output), expression.with_tensors(viewed))

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """The inputs and then the output."""
        return *self.inputs, self.output

    @property
    def length(self) -> int:
        """The number of elements in a row."""
        return self.output.dims[0]

    @property
    def count(self) -> int:
        """The number of rows."""
        return math.prod(self.output.dims[1:])

    @property
    def config(self) -> dict[str, Constant]:
        """The part of `Config` that kernels/reduce/summary.cuh reads, but for `threads`."""
        return {
            "reduction": f"{self.reduction.ctype}{{}}",
            "summary_bytes": self.reduction.summary_bytes,
            "has_y": len(self.inputs) > 1,
            "Math": self.reduction.math,
            "X": self.inputs[0].dtype,
            "Y": self.inputs[-1].dtype,
            "Output": self.output.dtype,
        }

    def launch(
        self,
        path: str,
        config: Mapping[str, Constant],
        params: Mapping[str, Field],
        blocks: int,
        width: int,
        shared_bytes: int = 0,
        row_sizes: Ints = (),
    ) -> KernelLaunch:
        """Return a launch with this `config` and `params`, and with the tensors aligned to vectors of `width`.

        The kernel numbers rows by `row_sizes`, which default to the dims after the first. With one input, `y` is `x`.
        """

        def aligned(tensor: Tensor) -> Field:
            return fields.tensor(tensor, min(width * tensor.dtype.itemsize, VECTOR_BYTES) if width > 1 else 1)

        lowered, sizes = lower(self.expression, self.reduction.math), row_sizes or self.output.dims[1:]
        params = {
            "x": aligned(self.inputs[0]),
            "y": aligned(self.inputs[-1]),
            "output": aligned(self.output),
            "row_starts": Field(f"RowStarts<{len(sizes) + 1}>", b"".join(fields.divisor(size).data for size in sizes)),
            **params,
            **lowered.params,
        }
        headers = "reduce/rows.cuh", self.reduction.header
        return KernelLaunch(path, {**self.config, **config}, params, blocks, headers, (lowered.function,), shared_bytes)


def ceil_log2(value: int) -> int:
    """Return the exponent of the smallest power of two that is at least `value`."""
    return (value - 1).bit_length()
