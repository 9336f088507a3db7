"""The planner of kernels/reduce/totals.cu, which summarises rows over any axes and writes results from them."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower, may_be_number
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.limits import MAX_COUNT
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan, deferred
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.cuda.reduce.nest import MAX_WIDTH, Nest, Vectors, loaded_type, modes_field, operand_field
from primdesc.ir.expression import IDENTITY, Expression, Node
from primdesc.ir.implementation import Unsupported, require
from primdesc.ir.tensor import Ints, Tensor, memory_order

_THREADS = 256
_RESIDENT = 3  # blocks on an SM
_TABLE_BYTES = 32 * 1024  # of shared memory, in which a block merges its summaries
_BATCH_BYTES = 128  # that a thread has in flight
_STRIP_BYTES = 128  # that a block reads side by side, at least
_MAX_BATCH = 8
_SHORT_BATCH = 4
_LONGEST_UNSPLIT = 16  # the vectors of a thread, where SMs are idle
_SMALL_VECTORS = 2**17
_SHORT_ROW = 4096  # elements
_FOLDED_BYTES, _FOLDED_RUNS = 128, 32  # the longest run that is left to the merge, and the fewest of them in a row
_HEADERS = "reduce/inputs.cuh", "reduce/accumulators.cuh"
_WRITE_MAPPED = """template <typename Where, typename ElementAt>
DEVICE void write_mapped(const Params& p, const Where& place, ElementAt element) {{{}}}"""
_STORE = """
  const auto value = [&](int i) {{ const auto at = element(i); return {value}; }};
  p.mapped.store(narrow_all<{dtype}>(vector_of<Config::width>(value)), place);
"""

# Stand-ins for the totals of a row's summary, which the expression of a result loads like tensors.
TOTALS = tuple(Tensor(f"total {number}", DataType.f32, (), (), ()) for number in range(4))


class Summary(NamedTuple):
    """What is kept of a row, as types of kernels/reduce/accumulators.cuh."""

    ctype: str
    totals: tuple[DataType, ...]
    accumulator: str = ""  # of elements, unless their terms are summaries themselves
    counts_positions: bool = False


def combined(combine: str, dtype: DataType, count: int = 1) -> Summary:
    """Return the summary whose totals are each term's sum, product or extremum: `add`, `mul`, `max` or `min`."""
    return Summary(f"Combined<Combine::{combine}, {dtype}, {count}>", (dtype,) * count)


def extremum(combine: str, dtype: DataType) -> Summary:
    """Return the summary whose totals are the `max` or `min`, and its first position in the source's memory order."""
    arguments = f"<Combine::{combine}, {dtype}>"
    return Summary(f"Extremum{arguments}", (dtype, DataType.s32), f"Searching{arguments}", counts_positions=True)


def moments(dtype: DataType) -> Summary:
    """Return the summary of the source's mean and variance.

    Its totals are a pivot, the sum of the distances from that, the sum of the squared ones from the mean, and a count.
    """
    return Summary(f"Moments<{dtype}>", (dtype,) * 4, f"Centring<{dtype}>")


class Result(NamedTuple):
    """A tensor that is written. Each of `stages` is an expression and its type, and the first starts from `total`.

    It may vary within a row, as where each channel of a group gets a value of its own.
    """

    tensor: Tensor
    stages: tuple[tuple[Expression, DataType], ...]
    total: int = 0


class Mapped(NamedTuple):
    """A tensor that gets an expression of each element of the source, while that is being read for the totals."""

    tensor: Tensor
    expression: Expression
    math: DataType


def can_map(source: Tensor, target: Tensor) -> bool:
    """Return whether `target` may be `Mapped`, which needs the layout of the source, and no padding."""
    return (target.padded_dims, target.strides, target.blocks) == (source.dims, source.strides, source.blocks)


@dataclass(frozen=True)
class Totals:
    """Summaries of `terms`, which are expressions of `source`, and the results that follow from each.

    A row is the elements that have the same offset in `rows`. All tensors have the source's dims, or 1.
    """

    source: Tensor
    rows: Tensor
    summary: Summary
    results: Sequence[Result]
    terms: Sequence[Expression] = (IDENTITY,)
    mapped: Mapped | None = None

    @cached_property
    def inputs(self) -> list[Tensor]:
        """The tensors that are read for each element, of which the first is the source."""
        expressions = [*self.terms, self.mapped.expression] if self.mapped else self.terms
        return list(dict.fromkeys([self.source, *(operand for each in expressions for operand in each.operands)]))

    @property
    def targets(self) -> list[Tensor]:
        """The tensors that are written for each element."""
        return [self.mapped.tensor] if self.mapped else []

    @property
    def written(self) -> list[Tensor]:
        """The results, and the operands that their expressions read by index."""
        operands = (t for result in self.results for stage, _ in result.stages for t in stage.operands)
        return [*(result.tensor for result in self.results), *(t for t in operands if t.dims and not may_be_number(t))]


def merging(parts: Sequence[Tensor], rows: Tensor, summary: Summary, results: Sequence[Result]) -> Totals:
    """Return the totals of partial summaries, which any kernel may have written, as a tensor for each total."""
    terms = [Expression((Node("load", tensor=part),), result=1) for part in parts]
    return Totals(parts[0], rows, summary._replace(accumulator=""), results, terms)


class Tuning(NamedTuple):
    """The choices that a tiling follows from."""

    steps: int = 16  # the vectors that a thread should take, where rows allow it
    most_steps: int = 64  # beyond which a row is split into parts
    least_busy: float = 1.0  # the share of the SMs that must have a block, or else rows are split

    @property
    def name(self) -> str:
        """The variant of its plans."""
        return f"steps{self.steps}to{self.most_steps}"


_USUAL, _FINE, _COARSE = TUNINGS = Tuning(), Tuning(8, 32), Tuning(32, 256, least_busy=0.75)


class _Tiling(NamedTuple):
    across: int
    depth: int
    batch: int
    parts: int
    part_vectors: int


def plans(totals: Totals, device: DeviceInfo) -> Iterator[Plan]:
    """Yield the plan of each tuning that leads to another tiling, or raise `Unsupported`."""
    return distinct(plan(totals, device, tuning) for tuning in tunings(totals, device))


def tunings(totals: Totals, device: DeviceInfo) -> list[Tuning]:
    """Return all the tunings, with the one first that was fastest for such totals on an H200.

    Beyond the size of L2, many short blocks suit stores and short contiguous rows. Otherwise few long ones are better,
    as they leave less to merge.
    """
    source, rows, best = totals.source, totals.rows, _USUAL
    if source.size * source.dtype.itemsize > device.profile.l2_bytes:
        is_short = source.size <= rows.size * _SHORT_ROW and rows.dims[memory_order(source)[-1]] == 1
        best = _FINE if totals.mapped or is_short else _COARSE
    return sorted(TUNINGS, key=lambda tuning: tuning != best)


def distinct(candidates: Iterator[Plan]) -> Iterator[Plan]:
    """Yield the plans whose launches differ from those of all before them."""
    seen: list[Plan] = []
    for each in candidates:
        if all(each.launches != other.launches for other in seen):
            seen.append(each)
            yield each


def plan(totals: Totals, device: DeviceInfo, tuning: Tuning = _USUAL, may_split: bool = True) -> Plan:
    """Return one launch, or if it `may_split` one for partial summaries and one that merges them, or refuse."""
    for tensor in (result.tensor for result in totals.results):
        if tensor.padded_dims != tensor.dims:
            raise Unsupported(f"{tensor.name} is padded to {tensor.padded_dims}")
        require(tensor.size <= MAX_COUNT, f"{tensor.name} has {tensor.size} elements; the limit is {MAX_COUNT}")
    nest = Nest.of(totals.source, totals.rows, (*totals.inputs, *totals.targets, *totals.written))
    summary_bytes = totals.summary.totals[0].itemsize * len(totals.summary.totals)
    width = min(MAX_WIDTH, VECTOR_BYTES // totals.source.dtype.itemsize, _TABLE_BYTES // _THREADS // summary_bytes)
    nest, folded = (
        (nest, ()) if totals.summary.counts_positions or not may_split else _folded(nest, totals.source, width)
    )
    first = Nest(nest.sizes, nest.strides, tuple(sorted(folded + nest.kept)), nest.reduced[len(folded) :])

    def planned(most_width: int, most_parts: int) -> tuple[Plan, int]:
        step = _Step(totals, first, most_width)
        tiling = step.tiling(device, tuning, most_parts)
        summary = f"{tiling.depth} threads summarise each row, with {step.vectors.width} elements in a load"
        if tiling.parts == 1 and not folded:
            return Plan(f"{summary}.", lambda: (step.launch(tiling, totals, first),), tuning.name), 1
        return _in_two(step, tiling, nest, device, tuning, summary), tiling.parts

    best, parts = planned(width, MAX_COUNT if may_split else 1)
    return best.but(fallback=deferred(lambda: planned(1, parts)[0]))


def _folded(nest: Nest, source: Tensor, width: int) -> tuple[Nest, Ints]:
    """Return the first reduced modes, if leaving them to the merge gives whole vectors across rows, and their nest.

    That is so for short runs, such as a group's channels, and for a few pixels where the channels are an odd number.
    """
    if not (nest.kept and nest.reduced):
        return nest, ()
    strides = nest.strides[source]
    folded: Ints = ()
    (run, *_), (side_by_side, *_) = (nest.merged(modes, [source]) for modes in (nest.reduced, nest.kept))
    if run.strides == (1,) and run.size * source.dtype.itemsize <= _FOLDED_BYTES:
        folded = tuple(mode for mode in nest.reduced if 0 < strides[mode] < run.size)
    elif side_by_side.strides == (1,) and run.strides == (side_by_side.size,) and source.size > _SMALL_VECTORS:
        pixels = math.gcd(width // math.gcd(width, side_by_side.size), nest.sizes[nest.reduced[0]])
        if pixels > 1:
            nest, folded = nest.split(nest.reduced[0], pixels), nest.reduced[:1]
    size = nest.size(folded)
    is_worth_it = nest.size(nest.reduced) >= size * _FOLDED_RUNS and nest.size(nest.kept) * size <= MAX_COUNT
    return nest, folded if is_worth_it else ()


def _in_two(step: "_Step", tiling: _Tiling, nest: Nest, device: DeviceInfo, tuning: Tuning, summary: str) -> Plan:
    """Return the plan in which `step` writes summaries as [part][row], and a second launch merges them."""
    totals, first, name = step.totals, step.nest, step.totals.results[0].tensor.name
    parts = [Tensor(f"part {n} of {name}", dtype, (), (), ()) for n, dtype in enumerate(totals.summary.totals)]
    *pitches, rows = itertools.accumulate((first.sizes[mode] for mode in first.kept), operator.mul, initial=1)

    def launches() -> tuple[KernelLaunch, ...]:
        # The parts are one more mode. The merge loops over that, and over what the first launch kept of a row.
        by_mode, part_mode = dict(zip(first.kept, pitches, strict=True)), len(nest.sizes)
        strides = {tensor: (*own, 0) for tensor, own in nest.strides.items()}
        strides |= dict.fromkeys(parts, (*(by_mode.get(mode, 0) for mode in range(part_mode)), rows))
        folded = (mode for mode in nest.reduced if mode in first.kept)
        of_parts = Nest((*nest.sizes, tiling.parts), strides, nest.kept, (*folded, part_mode))
        merge = _Step(merging(parts, totals.rows, totals.summary, totals.results), of_parts, 1)
        writing = replace(totals, results=[Result(part, (), number) for number, part in enumerate(parts)])
        return (
            step.launch(tiling, writing, replace(first, strides=strides), part_stride=rows),
            merge.launch(merge.tiling(device, tuning, 1), merge.totals, replace(nest, strides=strides)),
        )

    temporaries = {part.name: rows * tiling.parts * part.dtype.itemsize for part in parts}
    summary += f", in {tiling.parts} parts" * (tiling.parts > 1) + ". A second launch merges the summaries."
    return Plan(summary, launches, tuning.name, temporaries)


class _Step:
    """The inputs of one launch. Those that are the same all along a row are fixed, and the others are streamed."""

    def __init__(self, totals: Totals, nest: Nest, most_width: int) -> None:
        self.totals, self.nest = totals, nest
        inputs = totals.inputs
        self.streamed = [t for t in inputs if t == totals.source or nest.varies(t, nest.reduced)]
        self.fixed = [t for t in inputs if t not in self.streamed]
        strides = nest.strides[totals.source]
        fastest = min((*nest.reduced, *nest.kept), key=lambda mode: strides[mode] or math.inf, default=None)
        self.vectors = Vectors(
            nest, self.streamed + totals.targets, fastest in nest.kept, most_width, may_overhang=True
        )
        self.strips, self.length = math.prod(self.vectors.kept_sizes), math.prod(self.vectors.reduced_sizes)
        vector_bytes = sum(map(self.vectors.nbytes, range(len(self.streamed))))
        self.batch = max(min(_BATCH_BYTES // vector_bytes, _MAX_BATCH), 1)
        needs_registers = totals.summary.totals[0].itemsize * self.vectors.width > 32 or totals.mapped
        self.resident = _RESIDENT - 1 if needs_registers else _RESIDENT

    def tiling(self, device: DeviceInfo, tuning: Tuning, most_parts: int) -> _Tiling:
        """Return a tiling that fills the GPU, and splits rows only where a block is not enough."""
        across = _THREADS // self._depth(device, tuning, most_parts > 1)
        side_by_side = self.vectors.kept_sizes[0]
        if self.vectors.columns and side_by_side < 2 * across:  # whole runs, so that a block reads contiguous memory
            across = min(side_by_side * max(across // side_by_side, 1), _THREADS)
        depth = _THREADS // across
        tiles, steps, parts = ceil_div(self.strips, across), ceil_div(self.length, depth), 1
        wave = device.sm_count * self.resident
        # Where the tiles take several waves, long blocks in the last one would leave the other SMs idle.
        longest = tuning.most_steps if tiles <= wave else min(tuning.most_steps, _USUAL.most_steps)
        if steps > (longest if tiles >= device.sm_count * tuning.least_busy else _LONGEST_UNSPLIT):
            blocks = round_up(ceil_div(tiles * steps, longest), wave)
            parts = max(min(blocks // tiles, ceil_div(steps, self.batch), most_parts), 1)
        batch = min(self.batch, _SHORT_BATCH) if steps <= _SHORT_BATCH else self.batch
        part_vectors = round_up(ceil_div(self.length, parts), depth)
        return _Tiling(across, depth, batch, ceil_div(self.length, part_vectors), part_vectors)

    def _depth(self, device: DeviceInfo, tuning: Tuning, may_split: bool) -> int:
        """Return the threads on a row: as few as take `tuning.steps` vectors each, or more while SMs would idle."""
        vectors, depth, deepest = self.vectors, 1, _THREADS
        if vectors.columns:
            wanted = _STRIP_BYTES // (vectors.width * self.totals.source.dtype.itemsize)
            deepest = _THREADS // min(wanted, vectors.kept_sizes[0], _THREADS)
        elif self.length > 1:
            depth = 2  # which read a whole sector together
        while 2 * depth <= deepest and self.length > depth * tuning.steps:
            depth *= 2
        # A small problem is over sooner in one launch, even if a block then reads narrow strips.
        is_small = self.length <= _THREADS * _LONGEST_UNSPLIT and self.strips * self.length <= _SMALL_VECTORS
        while depth < _THREADS and self.length > depth * 2 and self.strips * depth < device.sm_count * _THREADS:
            if 2 * depth > deepest and may_split and not (is_small and self.length > depth * self.batch):
                break
            depth *= 2
        return depth

    def launch(self, tiling: _Tiling, finish: Totals, nest: Nest, part_stride: int = 0) -> KernelLaunch:
        """Return the launch that writes the results of `finish`, for the rows of `nest`."""
        vectors, summary, written = self.vectors, self.totals.summary, finish.written
        spread = [mode for mode in nest.reduced if any(nest.varies(tensor, [mode]) for tensor in written)]
        indexed = list(dict.fromkeys((*written, *self.fixed)))
        modes = nest.merged((*spread, *nest.kept), indexed)

        def by_index(tensor: Tensor) -> Field:
            if tensor in TOTALS:
                return Field(f"RowTotal<{TOTALS.index(tensor)}>", bytes(1), 1)
            if may_be_number(tensor) and tensor not in indexed:
                return fields.scalar(tensor)
            number, dims = indexed.index(tensor), (*(mode.size for mode in modes), tiling.parts)
            strides = *(mode.strides[number] for mode in modes), 0 if tensor in self.fixed else part_stride
            return fields.tensor(Tensor(tensor.name, tensor.dtype, dims, dims, strides))

        inputs = [*self.streamed, *self.fixed]
        params = {f"input{number}": vectors.field(number) for number in range(len(self.streamed))}
        for number, tensor in enumerate(self.fixed, len(self.streamed)):
            field, rows = by_index(tensor), vectors.width if vectors.columns else 1
            params[f"input{number}"] = field._replace(ctype=f"PerRow<{number}, {field.ctype}, {rows}>")
        functions = [
            f"using Accumulator = {summary.accumulator or f'Merging<{summary.ctype}>'};",
            loaded_type("Streamed", range(len(self.streamed))),
            loaded_type("Fixed", range(len(self.streamed), len(inputs))),
        ]

        def by_number(tensor: Tensor) -> Field:
            return operand_field(inputs.index(tensor), tensor in self.fixed)

        def call(name: str, expression: Expression, dtype: DataType, value: str, is_term: bool = False) -> str:
            if expression:
                lowered = lower(expression, dtype, name, by_number if is_term else by_index)
                params.update(lowered.params)
                functions.append(lowered.function)
            return f"{name}(p, {dtype}({value}), at)" if expression else f"{dtype}({value})"

        terms = [
            call(f"term{number}_", term, dtype, f"element_of<{dtype}, 0>(at.streamed, at.i)", is_term=True)
            for number, (term, dtype) in enumerate(zip(self.totals.terms, summary.totals, strict=False))
        ]
        store = ""
        if self.totals.mapped:
            target, expression, dtype = self.totals.mapped
            params["mapped"] = vectors.field(len(self.streamed))
            value = call("mapped_", expression, dtype, f"element_of<{dtype}, 0>(at.streamed, at.i)", is_term=True)
            store = _STORE.format(value=value, dtype=target.dtype)
        functions.append(_WRITE_MAPPED.format(store))
        writes = []
        for number, result in enumerate(finish.results):
            params[f"result{number}"], value = by_index(result.tensor), f"at.summary.template total<{result.total}>()"
            for stage, (expression, dtype) in enumerate(result.stages):
                value = call(f"result{number}_{stage}_", expression, dtype, value)
            writes.append(f"  p.result{number}.write(at, {value});\n")
        signature = "template <typename At> DEVICE {}(const Params& p, const At& at) {{\n{}}}"
        functions.append(signature.format("Accumulator::Terms terms", f"  return {{{', '.join(terms)}}};\n"))
        functions.append(signature.format("void write_results", "".join(writes)))

        tiles = ceil_div(self.strips, tiling.across)
        config: dict[str, Constant] = {
            "threads": _THREADS,
            "resident": self.resident,
            "width": vectors.width,
            "columns": vectors.columns,
            "ragged": vectors.ragged,
            "batch": tiling.batch,
            "kept_rank": len(vectors.kept),
            "reduced_rank": len(vectors.reduced),
            "result_rank": len(modes),
        }
        params |= {
            "kept": modes_field(vectors.kept_sizes),
            "reduced": modes_field(vectors.reduced_sizes),
            "strips": fields.s32(self.strips),
            "vectors": fields.s32(self.length),
            "run": fields.s32(vectors.reduced[0].size),
            "results": modes_field([mode.size for mode in modes]),
            "spread": fields.divisor(nest.size(spread), 32),
            "tiles": fields.divisor(tiles, 32),
            "part_vectors": fields.s32(tiling.part_vectors),
            "across": fields.divisor(tiling.across, 32),
            "depth": fields.divisor(tiling.depth, 32),
        }
        return KernelLaunch("reduce/totals.cu", config, params, tiles * tiling.parts, _HEADERS, tuple(functions))
