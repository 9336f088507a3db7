"""The planner of reorder/tiled.cu."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace

from primdesc.backend import require
from primdesc.cuda import fields
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.fields import Field
from primdesc.cuda.plan import Constant, KernelLaunch, Plan
from primdesc.cuda.reorder.digits import INPUT, OUTPUT, Loops, loops_of
from primdesc.cuda.reorder.geometry import geometry_of
from primdesc.cuda.reorder.tiles import MAX_WHOLE, choose_tile
from primdesc.cuda.steps import chain, may_be_number
from primdesc.dtypes import DataType
from primdesc.problems import Ints, ReorderProblem, Tensor

_BITS = {t.itemsize: t for t in (DataType.u8, DataType.u16, DataType.f32, DataType.f64)}  # one kernel for each size
_VECTOR_BYTES, _MAX_WIDTH = 16, 8
# Measured on an H200.
_THREADS = 256
_TILE_BYTES, _MIN_TILE_BYTES = 16384, 2048
_TILES_PER_SM = 4  # a small tensor gets smaller tiles, so that there are as many as this
_THREAD_BYTES_IN_FLIGHT, _MAX_LOADS_IN_FLIGHT = 64, 16
_RESIDENT = 1024


def plans(problem: ReorderProblem, device: DeviceInfo) -> Iterator[Plan]:
    """With the widest vectors that the layouts allow, and then with none, which needs no alignment."""
    require(problem.output.size, f"dims are {problem.output.dims}; there is nothing to tile")
    operands = _varying_operands(problem)
    loops = loops_of(problem, operands)
    _check_remap(problem, loops)
    scalar = _plan(problem, device, loops, operands, (1, 1))
    widths = tuple(min(_VECTOR_BYTES // t.dtype.itemsize, _MAX_WIDTH) for t in (problem.input, problem.output))
    vectors = _plan(problem, device, loops, operands, widths)
    if vectors.alignments:
        yield replace(vectors, variant="vectors", fallback=scalar)
    yield replace(scalar, variant="elements")


def _is_output(problem: ReorderProblem, operand: Tensor) -> bool:
    return operand.broadcast() == replace(problem.output, dtype=operand.dtype).broadcast()


def _varying_operands(problem: ReorderProblem) -> list[Tensor]:
    """Those that need an offset of their own."""
    operands = [step.operand for step in problem.steps if step.operand]
    varying = [t.broadcast() for t in operands if not may_be_number(t) and not _is_output(problem, t)]
    return list(dict.fromkeys(varying))


def _check_remap(problem: ReorderProblem, loops: Loops) -> None:
    """The kernel remaps one digit, inside the tile."""
    positions = len(problem.spatial_remap or ())
    if positions < 2:
        return
    require(positions <= MAX_WHOLE, f"spatial_remap has {positions} entries; a tile holds at most {MAX_WHOLE}")
    require(
        [digit.size for digit in loops.digits if digit.remapped] == [positions]
        and problem.output.padded_dims[2:] == problem.output.dims[2:],
        "spatial_remap needs the spatial axes side by side, in order and with no padding, in both tensors",
    )
    require(
        all(math.prod(step.operand.dims[2:]) == 1 for step in problem.steps[: problem.input_steps] if step.operand),
        "src has scales or zero points that vary along the axes of spatial_remap; they must not",
    )


def _plan(
    problem: ReorderProblem, device: DeviceInfo, loops: Loops, operands: Sequence[Tensor], max_widths: Ints
) -> Plan:
    source, target = problem.input, problem.output
    itemsizes = source.dtype.itemsize, target.dtype.itemsize
    share = math.prod(target.padded_dims) * max(itemsizes) // (device.sm_count * _TILES_PER_SM)
    tile_bytes = min(max(share, _MIN_TILE_BYTES), _TILE_BYTES)
    tile = choose_tile(loops.digits, itemsizes, max_widths, tile_bytes // max(itemsizes))
    geometry = geometry_of(loops, tile, itemsizes[INPUT], _THREADS)
    require(
        geometry.shared_bytes <= device.shared_bytes,
        f"a tile needs {geometry.shared_bytes} bytes of shared memory; the device has {device.shared_bytes}",
    )

    def operand_field(operand: Tensor) -> Field:
        if may_be_number(operand):
            return fields.scalar(operand)
        if _is_output(problem, operand):
            return Field(f"OldOutput<{operand.dtype}>", bytes(4), 4)
        ctype = f"VaryingOperand<{operand.dtype}, {operands.index(operand.broadcast())}>"
        return Field(ctype, bytes(8), argument=operand.name)

    steps = chain(problem.steps, problem.math, operand_field=operand_field)
    keeps_bits = not problem.steps and source.dtype == target.dtype
    types = [_BITS[itemsizes[INPUT]]] * 2 if keeps_bits else [source.dtype, target.dtype]
    vector_bytes = [width * itemsize for width, itemsize in zip(tile.widths, itemsizes, strict=True)]
    aligned = [nbytes if width > 1 else 1 for nbytes, width in zip(vector_bytes, tile.widths, strict=True)]
    remap = problem.spatial_remap or ()
    config: dict[str, Constant] = {
        "threads": _THREADS,
        "blocks_per_sm": (512 if problem.steps or not keeps_bits or itemsizes[0] == 1 else _RESIDENT) // _THREADS,
        "In": types[INPUT],
        "Out": types[OUTPUT],
        "Math": problem.math,
        "in_width": tile.widths[INPUT],
        "out_width": tile.widths[OUTPUT],
        "loads_in_flight": min(_THREAD_BYTES_IN_FLIGHT // vector_bytes[INPUT], _MAX_LOADS_IN_FLIGHT),
        "operands": len(operands),
        "keeps_bits": keeps_bits,
        "reads_output": any(step.operand and _is_output(problem, step.operand) for step in problem.steps),
        "remaps": bool(remap),
    }
    params = {
        "input": fields.pointer(source.name, types[INPUT], aligned[INPUT]),
        "output": fields.pointer(target.name, types[OUTPUT], aligned[OUTPUT], writable=True),
        "remap": fields.pointer("remap", "u32")._replace(argument="remap" if remap else None),
        **geometry.params,
        **steps.params,
    }
    headers, functions = ("reorder/tiling.cuh",), (steps.function,)
    launch = KernelLaunch("reorder/tiled.cu", config, params, geometry.tiles, headers, functions, geometry.shared_bytes)
    shape = "x".join(str(extent) for extent in reversed(tile.extents) if extent > 1) or "1"
    summary = f"tiles of {shape} through shared memory, read {tile.widths[0]} and written {tile.widths[1]} at a time."
    return Plan(summary, (launch,), constants={"remap": struct.pack(f"{len(remap)}I", *remap)} if remap else {})
