"""A reduction as its kernels see it: the reduced axis first, as few other axes as can be, and the widest vectors."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.modes import Mode, coalesce, split_axis
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.cuda.plan.runs import VECTOR_BYTES, lowest_stride
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints, Tensor

_MAX_WIDTH = 8  # across rows, each element needs a summary in registers
_LINE_VECTORS = 8
_LONG_ROW_VECTORS = 512


class Reduction(NamedTuple):
    """An operation's formulas, as a C++ type with the names that kernels/reduce/summary.cuh lists."""

    header: str  # the file that defines the type
    ctype: str
    math: DataType
    summary_bytes: int
    input_holds_neutral: bool  # whether the first input's type can represent `neutral()`, to fill up vectors with


class Rows:
    """A reduction of one or two inputs, as rows along axis 0. The other axes have no blocks, and go fastest first."""

    def __init__(
        self, axis: int, reduction: Reduction, inputs: Sequence[Tensor], output: Tensor, expression: Expression
    ) -> None:
        """View tensors of equal dims as rows along `axis`, or raise `Unsupported`. Results go through `expression`."""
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

        self.reduction, self.expression = reduction, expression.with_tensors(viewed)
        self.inputs, self.output = tuple(map(viewed, inputs)), viewed(output)
        self.tensors = *self.inputs, self.output
        self.length = output.dims[axis]
        self.count = output.size // self.length
        self.full_width = min(_MAX_WIDTH, VECTOR_BYTES // max(tensor.dtype.itemsize for tensor in self.tensors))

    def launch(
        self,
        path: str,
        config: Mapping[str, Constant],
        params: Mapping[str, Field],
        blocks: int,
        width: int,
        shared_bytes: int = 0,
        row_sizes: Ints = (),
        writes: bool = True,
    ) -> KernelLaunch:
        """Return a launch with this `config` and `params`, and with the tensors aligned to vectors of `width`.

        The kernel numbers rows by `row_sizes`, which default to the dims after the first. With one input, `y` is `x`.
        """

        def aligned(tensor: Tensor) -> Field:
            return fields.tensor(tensor, min(width * tensor.dtype.itemsize, VECTOR_BYTES) if width > 1 else 1)

        lowered = lower(self.expression if writes else IDENTITY, self.reduction.math)
        sizes = row_sizes or self.output.dims[1:]
        config = {
            "reduction": f"{self.reduction.ctype}{{}}",
            "summary_bytes": self.reduction.summary_bytes,
            "has_y": len(self.inputs) > 1,
            "Math": self.reduction.math,
            "X": self.inputs[0].dtype,
            "Y": self.inputs[-1].dtype,
            "Output": self.output.dtype,
            **config,
        }
        params = {
            "x": aligned(self.inputs[0]),
            "y": aligned(self.inputs[-1]),
            "output": aligned(self.output),
            "row_starts": Field(f"RowStarts<{len(sizes) + 1}>", b"".join(fields.divisor(size).data for size in sizes)),
            **params,
            **lowered.params,
        }
        headers = "reduce/rows.cuh", self.reduction.header
        return KernelLaunch(path, config, params, blocks, headers, (lowered.function,), shared_bytes)


def ceil_log2(value: int) -> int:
    """Return the exponent of the smallest power of two that is at least `value`."""
    return (value - 1).bit_length()


class Vectors:
    """Runs of `width` neighbours in memory: along a row, or with `columns`, one from each of neighbouring rows."""

    def __init__(self, rows: Rows, columns: bool, width: int) -> None:
        self.rows, self.columns, self.width = rows, columns, width
        self.along = 1 if columns else width  # the positions on the reduced axis that a vector holds
        self.neighbours = rows.output.dims[1] if columns else 1  # the rows that lie side by side
        self.nbytes = width * sum(tensor.dtype.itemsize for tensor in rows.inputs)  # of all inputs together
        # The start of a row is rounded down to a multiple of `boundary` elements. For a long row, that is a cache line.
        may_start_early = rows.reduction.input_holds_neutral and not any(tensor.blocks for tensor in rows.tensors)
        is_long = self.along > 1 and rows.length >= _LONG_ROW_VECTORS * self.along
        self.boundary = self.along * (_LINE_VECTORS if is_long and may_start_early else 1)
        overhang = self.boundary - math.gcd(self.boundary, *rows.inputs[0].strides[1:])
        self.in_row = ceil_div(rows.length + overhang, self.along)  # the vectors that cover a row
        self.start_rows = not columns and width == rows.full_width and overhang == 0  # aligned, and at full width


def widest(rows: Rows) -> Vectors:
    """Return the widest vectors that follow the first input's fastest axis."""
    source = rows.inputs[0]
    columns = source.dims[1] > 1 and (source.dims[0] == 1 or 0 < source.strides[1] < lowest_stride(source, 0))
    multiples = []  # of the width
    for tensor in rows.tensors:
        block_strides = [block.stride for block in tensor.blocks]
        if (tensor.strides[1] if columns else lowest_stride(tensor, 0)) != 1:
            return Vectors(rows, columns, 1)
        if columns:
            multiples += [source.dims[1], tensor.strides[0], *tensor.strides[2:], *block_strides]
        else:
            multiples += [mine - theirs for mine, theirs in zip(tensor.strides[1:], source.strides[1:], strict=True)]
            multiples += [tensor.blocks[0].size, *tensor.strides, *block_strides[1:]] if tensor.blocks else []
    if not columns and not rows.reduction.input_holds_neutral:  # so no vector may overhang its row
        multiples += [source.dims[0], *source.strides[1:]]
    return Vectors(rows, columns, math.gcd(rows.full_width, *multiples))
