"""The planner of kernels/normalization/resident.cu, which keeps each row on chip between reading and writing it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.expression import lower, may_be_number
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.modes import dense_strides
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan, deferred
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.cuda.reduce import totals
from primdesc.cuda.reduce.nest import MAX_WIDTH, Nest, Vectors, loaded_type, modes_field, operand_field
from primdesc.ir.expression import IDENTITY, step
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Tensor, memory_order
from primdesc.ops.normalization.cuda import direct
from primdesc.ops.normalization.problem import NormalizationProblem

_LANES = (1, 2, 4, 8, 16, 32, 64, 96, 128, 160, 192, 256, 320, 384, 512)  # on a row
_MAX_ELEMENTS = 32  # of a row in one thread, which has a bit for each
_MAX_SLOTS = 8
_SMALL_BLOCK = 128
_RESIDENT = 512  # threads on an SM, with 128 registers each
_ROOMY = 384  # with 168 each
_KEPT_ELEMENTS = {_RESIDENT: 16, _ROOMY: 24}  # backward, the most whose terms stay in registers between the passes
_MAX_STAGES = 8
_TABLE_BYTES = 512  # of static shared memory
_COPY_BYTES = 4  # the least that cp.async moves


class _Tuning(NamedTuple):
    elements: int  # the most that a thread should hold of a row
    ring_bytes: int  # on an SM, beyond the stage that is being worked on
    waves: int = 1


# Measured on an H100 and an H200. Forward, several waves are faster once a tensor is large enough to fill them.
_FORWARD = _Tuning(32, 48 * 1024, 4), _Tuning(32, 80 * 1024)
_LEAST_BYTES_FOR_WAVES = 192 * 1024  # of src, for each SM
_BACKWARD = _Tuning(24, 80 * 1024)


def plans(problem: NormalizationProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield a plan for each tuning, if rows are contiguous and short enough."""
    rows = _Rows(problem)
    is_large = problem.src.size * problem.src.dtype.itemsize >= device.sm_count * _LEAST_BYTES_FOR_WAVES
    forward = _FORWARD if is_large else sorted(_FORWARD, key=lambda tuning: tuning.waves)
    tunings = [_BACKWARD] if problem.diff_dst else forward
    return totals.distinct(rows.plan(device, tuning) for tuning in tunings)


class _Rows:
    """A problem as its kernel sees it. Its tensors are numbered: src, diff_dst or src again, the output, and others."""

    def __init__(self, problem: NormalizationProblem) -> None:
        src, output, self.problem = problem.src, problem.output, problem
        self.length, self.parameter = problem.row_length, problem.diff_scale or problem.diff_shift
        most = _LANES[-1] * _MAX_ELEMENTS
        require(self.length <= most, f"rows have {self.length} elements, and it takes at most {most}")
        require(not problem.global_stats, "the statistics are given, so there is nothing to keep a row on chip for")
        require(not problem.mask and not problem.expression.stores, "it neither reads nor writes a workspace")
        require(problem.math == DataType.f32, "it computes in f32, and the tensors need f64")
        require(output.padded_dims == output.dims, f"{output.name} is padded to {output.padded_dims}")
        is_per_column = not self.parameter or (self.parameter.dims == problem.row_dims and not src.blocks)
        require(is_per_column, "it sums diff_scale and diff_shift only where each position of a row has its own")

        fastest = memory_order(src)[-1]
        require(problem.row_dims[fastest] > 1, f"rows do not span axis {fastest}, which is the fastest of src")

        self.expression = step("mul", problem.scale) if problem.scale else IDENTITY
        self.expression += (step("add", problem.shift) if problem.shift else IDENTITY) + problem.expression
        self.operands = [t for t in dict.fromkeys(self.expression.operands) if not may_be_number(t)]
        counts = problem.variance.dims
        numbers = replace(problem.variance, strides=dense_strides(counts, range(len(counts))), blocks=())
        statistics = [problem.per_element(t) for t in (problem.mean or problem.variance, problem.variance)]
        data = [src, problem.diff_dst or src, output]
        self.tensors = [*data, *statistics, *self.operands]
        self.nest = nest = Nest.of(src, problem.per_element(numbers), self.tensors)
        is_run = [mode.strides for mode in nest.merged(nest.reduced, data)] == [(1, 1, 1)]
        require(is_run, f"a row must be contiguous in {src.name} and in {output.name}")

        widest = min(MAX_WIDTH, VECTOR_BYTES // max(tensor.dtype.itemsize for tensor in data))
        is_matrix = all(len(nest.merged(modes, self.tensors)) == 1 for modes in (nest.kept, nest.reduced))
        self.vectors = vectors = Vectors(nest, self.tensors, False, widest, may_overhang=is_matrix)
        narrowest = vectors.width * min(tensor.dtype.itemsize for tensor in data[:2])
        is_aligned = narrowest >= _COPY_BYTES and all(vectors.along(number) != "scattered" for number in range(3))
        require(is_aligned, f"the rows of {src.name} and {output.name} do not share aligned vectors of 4 bytes")
        self.in_row = math.prod(vectors.reduced_sizes)
        self.most_slots = min(_MAX_ELEMENTS // vectors.width, _MAX_SLOTS)
        most = _LANES[-1] * self.most_slots
        require(self.in_row <= most, f"rows have {self.in_row} vectors, and it takes at most {most}")

    def plan(self, device: DeviceInfo, tuning: _Tuning) -> Plan:
        """Return the plan with as few lanes on a row as the tuning allows."""
        problem, width, count = self.problem, self.vectors.width, self.nest.size(self.nest.kept)
        wanted = min(tuning.elements // width, self.most_slots)
        lanes = next((lanes for lanes in _LANES if lanes * wanted >= self.in_row), _LANES[-1])
        while lanes < min(self.in_row, WARP) and (lanes < 4 or count * lanes < device.sm_count * _SMALL_BLOCK):
            lanes *= 2
        slots = ceil_div(self.in_row, lanes)
        holds_more = problem.diff_dst or any(operand.size == problem.src.size for operand in self.operands)
        is_roomy = holds_more and slots * width > _KEPT_ELEMENTS[_RESIDENT] and lanes <= _ROOMY
        resident = _ROOMY if is_roomy else _RESIDENT
        # Each block leaves sums for diff_scale and diff_shift, so there is then only one on an SM.
        at_once = max((resident if self.parameter else _SMALL_BLOCK) // lanes, 1)
        threads = at_once * lanes
        on_sm = resident // threads

        inputs = self.tensors[: 2 if problem.diff_dst else 1]
        stage_bytes = threads * slots * width * sum(tensor.dtype.itemsize for tensor in inputs)
        room = device.shared_bytes_each(on_sm) - _TABLE_BYTES
        stages = min(1 + ceil_div(tuning.ring_bytes, on_sm * stage_bytes), _MAX_STAGES, max(room // stage_bytes, 1))
        sums_bytes = at_once * self.length * 33 // 8 + 4 if self.parameter else 0  # with a gap after every 32
        shared_bytes, most = max(stages * stage_bytes, sums_bytes), device.shared_bytes - _TABLE_BYTES
        require(shared_bytes <= most, f"a block needs {shared_bytes} bytes of shared memory; the limit is {most}")

        # All the ragged rows of a thread must overhang equally.
        unit = width // math.gcd(width, at_once) if self.vectors.ragged else 1
        wave = max(device.sm_count * on_sm * tuning.waves // unit, 1) * unit
        blocks = min(round_up(ceil_div(count, at_once), unit), wave)
        config: dict[str, Constant] = {
            "threads": threads,
            "resident": on_sm,
            "lanes": lanes,
            "slots": slots,
            "stages": stages,
            "keeps_terms": slots * width <= _KEPT_ELEMENTS[resident],
        }
        summary = f"{lanes} threads on each row, which is read once, with {slots} loads of {width} elements each."
        variant = f"{lanes}x{slots}_stages{stages}_waves{tuning.waves}"
        plan = Plan(summary, lambda: (self._launch(config, blocks, shared_bytes),), variant)
        if self.parameter:
            plan = plan.then(self._parameter_gradients(blocks, device))
        unaligned = deferred(lambda: next(direct.plans(problem, device)), direct.scratchpad_bytes(problem))
        return plan.but(fallback=unaligned)

    def _launch(self, config: dict[str, Constant], blocks: int, shared_bytes: int) -> KernelLaunch:
        problem, vectors, first = self.problem, self.vectors, len(self.tensors) - len(self.operands)
        numbers = range(first, len(self.tensors))
        fixed = [number for number in numbers if not self.nest.varies(self.tensors[number], self.nest.kept)]

        def operand(tensor: Tensor) -> Field:
            if may_be_number(tensor):
                return fields.scalar(tensor)
            number = first + self.operands.index(tensor)
            return operand_field(number, number in fixed)

        lowered = lower(self.expression.rounded_to(problem.output.dtype), problem.math, operand_field=operand)
        names = "src", "diff_dst", "output", "mean", "variance", *(f"input{number}" for number in numbers)
        params = {name: vectors.field(number) for number, name in enumerate(names)}
        if problem.hides_stats:
            params |= {name: params[name]._replace(argument=None) for name in ("mean", "variance")}
        for name in "diff_scale", "diff_shift":
            params[name] = fields.pointer(getattr(problem, name) and f"parts of {name}", "f32", writable=True)
        params |= {
            "kept": modes_field(vectors.kept_sizes),
            "reduced": modes_field(vectors.reduced_sizes),
            "rows": fields.s32(math.prod(vectors.kept_sizes)),
            "length": fields.s32(self.length),
            "reciprocal_length": fields.number(1 / self.length, problem.math),
            "epsilon": fields.number(problem.epsilon, problem.math),
            **lowered.params,
        }
        config = config | {
            "width": vectors.width,
            "ragged": vectors.ragged,
            "backward": bool(problem.diff_dst),
            "has_mean": bool(problem.mean),
            "sums_scale": bool(problem.diff_scale),
            "sums_shift": bool(problem.diff_shift),
            "kept_rank": len(vectors.kept),
            "reduced_rank": len(vectors.reduced),
        }
        streamed = (number for number in numbers if number not in fixed)
        functions = loaded_type("Fixed", fixed), loaded_type("Streamed", streamed), lowered.function
        headers = ("reduce/inputs.cuh",)
        return KernelLaunch("normalization/resident.cu", config, params, blocks, headers, functions, shared_bytes)

    def _parameter_gradients(self, blocks: int, device: DeviceInfo) -> Plan:
        """Return the plan that adds up the blocks' sums, which are each laid out as a row of src."""
        problem = self.problem
        gradients = [t.pick([None, *range(len(t.dims))]) for t in (problem.diff_scale, problem.diff_shift) if t]
        dims, strides = (blocks, *problem.row_dims), (self.length, *problem.src.strides)
        parts = [Tensor(f"parts of {t.name}", DataType.f32, dims, dims, strides) for t in gradients]
        results = [totals.Result(tensor, (), number) for number, tensor in enumerate(gradients)]
        summary = totals.combined("add", DataType.f32, len(parts))
        plan = totals.plan(totals.merging(parts, gradients[0], summary, results), device)
        temporaries = {part.name: part.size * part.dtype.itemsize for part in parts}
        return plan.but(temporaries={**plan.temporaries, **temporaries})
