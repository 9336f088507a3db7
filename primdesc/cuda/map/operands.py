"""What the fast maps share: the tensors that they read and write, how a thread reaches those, and a launch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

from primdesc.base.dtypes import DataType
from primdesc.cuda.map.loops import INPUT, OUTPUT, Loop, Nest, nest_of
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.expression import lower, may_be_number
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Ints, Tensor

Reach: TypeAlias = Literal["vector", "uniform", "ends", "elements", "staged"]  # as in map/params.cuh

_CACHED_ELEMENTS = 4096  # a broadcast tensor of up to this many stays in L1, whatever its order

# Where bits are kept, one kernel serves all the types of a size.
_STAND_INS = {dtype.itemsize: dtype for dtype in (DataType.u8, DataType.u16, DataType.f32, DataType.f64)}


class Access(NamedTuple):
    """How a thread reaches the tensors of one column: in vectors of `width`, and if `is_held` only once."""

    reach: Reach
    width: int
    is_held: bool = False


class Map(NamedTuple):
    """A problem's tensors and the loops over them. Tensors with equal strides share a column of `Loop.strides`."""

    problem: CopyProblem
    tensors: tuple[Tensor, ...]  # the leading source, the output, the other sources, the stores, and any extra ones
    columns: Ints  # for each tensor
    sources: int
    raw: int  # which of the sources is the problem's input
    nest: Nest

    @property
    def column_count(self) -> int:
        """The number of strides that each loop has."""
        return len(self.nest.loops[0].strides)

    @property
    def source_numbers(self) -> list[int]:
        """The sources, as indices of `tensors`."""
        return [INPUT, *range(2, self.sources + 1)]

    @property
    def store_numbers(self) -> range:
        """The stores of the expression, as indices of `tensors`."""
        return range(self.sources + 1, self.sources + 1 + len(self.problem.expression.stores))

    def footprint(self, column: int) -> int:
        """Return how many different elements the loops reach in a column."""
        return math.prod(loop.size for loop in self.nest.loops if loop.strides[column])

    def is_full(self, column: int) -> bool:
        """Return whether a column is broadcast along no loop."""
        return all(loop.strides[column] for loop in self.nest.loops)

    def is_transposed(self, column: int) -> bool:
        """Return whether a column lies in another order than the output, and is too large for L1 to hide that."""
        strides = [abs(loop.strides[column]) for loop in self.nest.loops if loop.strides[column]]
        return strides != sorted(strides) and (self.is_full(column) or self.footprint(column) > _CACHED_ELEMENTS)


def map_of(problem: CopyProblem, leader: int = 0, extra: Sequence[Tensor] = ()) -> Map:
    """Return the map in which this source, counting from the input, has the input's column."""
    expression = problem.expression
    sources = [problem.input, *dict.fromkeys(t.broadcast() for t in expression.operands if not may_be_number(t))]
    sources[0], sources[leader] = sources[leader], sources[0]
    others = *sources[1:], *expression.stores, *extra
    nest = nest_of(replace(problem, input=sources[0]) if leader else problem, others)

    strides = list(zip(*(loop.strides for loop in nest.loops), strict=True))
    kept, columns, known = [INPUT, OUTPUT], [INPUT, OUTPUT], {strides[OUTPUT]: OUTPUT}
    for number, tensor in enumerate(others, start=2):
        # The input's column may stand for tiles, which hold sources of one element size, and which a remap moves.
        may_be_staged = number <= len(sources) and problem.spatial_remap is None
        is_twin = may_be_staged and (strides[number], tensor.dtype.itemsize) == (strides[0], sources[0].dtype.itemsize)
        if strides[number] not in known and not is_twin:
            known[strides[number]] = len(kept)
            kept.append(number)
        columns.append(known.get(strides[number], INPUT))
    loops = tuple(loop._replace(strides=tuple(loop.strides[number] for number in kept)) for loop in nest.loops)
    tensors = sources[0], problem.output, *others
    return Map(problem, tensors, tuple(columns), len(sources), leader, Nest(loops, nest.limits))


def reach_of(loops: Sequence[Loop], spanned: int, column: int, width: int) -> Reach:
    """Return how a column holds the vectors that lie one after another in the first `spanned` loops."""
    if width == 1:
        return "vector"
    stride, length, count = loops[0].strides[column], 1, 0
    while count < spanned and loops[count].strides[column] == stride * length:
        length, count = length * loops[count].size, count + 1
    is_cut = count < spanned and length % width != 0  # whether a run of this stride ends inside a vector
    if stride == 0:
        return "uniform" if not is_cut else "ends" if length >= width - 1 else "elements"
    is_aligned = stride == 1 and not is_cut and all(loop.strides[column] % width == 0 for loop in loops[count:])
    return "vector" if is_aligned else "elements"


def map_launch(
    map: Map,
    accesses: Sequence[Access],
    path: str,
    config: Mapping[str, Constant],
    params: Mapping[str, Field],
    blocks: int,
    shared_bytes: int = 0,
) -> KernelLaunch:
    """Return the launch of a kernel that includes map/convert.cuh, and reaches each column as `accesses` say."""
    problem, stores = map.problem, map.store_numbers
    types = [_STAND_INS[t.dtype.itemsize] if problem.keeps_bits else t.dtype for t in map.tensors[:2]]
    types += [tensor.dtype for tensor in map.tensors[2:]]
    names = ["input", "output", *(f"operand{number}" for number in range(2, stores.stop))]
    members = {}
    for number, name in enumerate(names):
        column, dtype = map.columns[number], types[number]
        reach, width, is_held = accesses[column]
        slot = map.columns[:number].count(column) if reach == "staged" else 0
        ctype = f"Operand<{dtype}, {column}, Reach::{reach}, {str(is_held).lower()}, {slot}>"
        aligned = min(width * dtype.itemsize, VECTOR_BYTES) if width > 1 and reach in ("vector", "staged") else 1
        members[name] = Field(ctype, bytes(8), argument=map.tensors[number].name, address_alignment=aligned)

    loads = {map.tensors[number]: source for source, number in enumerate(map.source_numbers) if source != map.raw}

    def operand_field(operand: Tensor) -> Field:
        if may_be_number(operand):
            return fields.scalar(operand)
        return Field(f"Loaded<{loads[operand.broadcast()]}>", bytes(4), 4)

    lowered = lower(problem.expression, problem.math, operand_field=operand_field)
    members |= lowered.params
    stored = (number for number, node in enumerate(problem.expression.nodes, start=1) if node.op == "store")
    members |= {f"evaluate{number}": Field(f"Stored<{store}>", bytes(4), 4) for store, number in enumerate(stored)}

    sources = ", ".join(f"p.{names[number]}" for number in map.source_numbers)
    visits = "".join(f" visit(p.{names[number]}, {store});" for store, number in enumerate(stores))
    functions = (
        lowered.function,
        f"template <typename Use> DEVICE auto with_sources(const Params& p, Use use) {{ return use({sources}); }}",
        f"template <typename Visit> DEVICE void for_each_store(const Params& p, Visit visit) {{{visits} }}",
    )
    config = {
        **config,
        "Out": types[OUTPUT],
        "Math": problem.math,
        "keeps_bits": problem.keeps_bits,
        "sources": map.sources,
        "stores": len(stores),
        "raw": map.raw,
        "columns": map.column_count,
        "maps": 1,
    }
    return KernelLaunch(path, config, {**members, **params}, blocks, ("map/params.cuh",), functions, shared_bytes)
