"""The planner of kernels/map/tiled.cu, which changes the order of elements through shared memory."""

import math
import struct
from collections.abc import Iterator
from dataclasses import replace

from primdesc.cuda.map.conversion import converting_launch, varying_operands
from primdesc.cuda.map.geometry import geometry_of
from primdesc.cuda.map.loops import INPUT, OUTPUT, Nest, nest_of
from primdesc.cuda.map.tiles import MAX_WHOLE, choose_tile
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.copy import CopyProblem
from primdesc.ir.implementation import require
from primdesc.ir.tensor import Ints

_MAX_WIDTH = 8
# Measured on an H200.
_THREADS = 128
_TILE_BYTES, _MIN_TILE_BYTES = 8192, 2048
_TILES_PER_SM = 4  # a small tensor gets smaller tiles, so that there are as many as this
_RESIDENT, _RESIDENT_WITH_EXPRESSION = 1024, 256  # threads on an SM, which bounds their registers


def plans(problem: CopyProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield a plan with the widest vectors that the layouts allow, and one with none, which needs no alignment."""
    require(problem.output.size, f"dims are {problem.output.dims}; there is nothing to tile")
    nest = nest_of(problem, varying_operands(problem))
    _check_remap(problem, nest)
    scalar = _plan(problem, device, nest, (1, 1))
    widths = tuple(min(VECTOR_BYTES // t.dtype.itemsize, _MAX_WIDTH) for t in (problem.input, problem.output))
    vectors = _plan(problem, device, nest, widths)
    if vectors.alignments:
        yield replace(vectors, variant="vectors", fallback=scalar)
    yield replace(scalar, variant="elements")


def _check_remap(problem: CopyProblem, nest: Nest) -> None:
    """Refuse a remap that is not one loop inside the tile."""
    positions = len(problem.spatial_remap or ())
    if positions < 2:
        return
    require(positions <= MAX_WHOLE, f"spatial_remap has {positions} entries; a tile holds at most {MAX_WHOLE}")
    require(
        [loop.size for loop in nest.loops if loop.is_remapped] == [positions]
        and problem.output.padded_dims[2:] == problem.output.dims[2:],
        "spatial_remap needs the spatial axes side by side, in order and with no padding, in both tensors",
    )
    require(
        all(math.prod(operand.dims[2:]) == 1 for operand in problem.prologue.operands),
        "src has scales or zero points that vary along the axes of spatial_remap; they must not",
    )


def _plan(problem: CopyProblem, device: DeviceInfo, nest: Nest, max_widths: Ints) -> Plan:
    source, target = problem.input, problem.output
    itemsizes = source.dtype.itemsize, target.dtype.itemsize
    share = math.prod(target.padded_dims) * max(itemsizes) // (device.sm_count * _TILES_PER_SM)
    # With an expression or padding, a larger tile spreads the cost of its tables.
    is_busy = problem.expression or target.padded_dims != target.dims
    tile_bytes = min(max(share, _MIN_TILE_BYTES), _TILE_BYTES * (2 if is_busy else 1))
    tile = choose_tile(nest.loops, itemsizes, max_widths, tile_bytes // max(itemsizes))
    geometry = geometry_of(nest, tile, itemsizes[INPUT], _THREADS)
    require(
        geometry.shared_bytes <= device.shared_bytes,
        f"a tile needs {geometry.shared_bytes} bytes of shared memory; the device has {device.shared_bytes}",
    )

    remap = problem.spatial_remap or ()
    config = {
        "threads": _THREADS,
        "blocks_per_sm": (_RESIDENT_WITH_EXPRESSION if problem.expression else _RESIDENT) // _THREADS,
        "in_width": tile.widths[INPUT],
        "out_width": tile.widths[OUTPUT],
        "remaps": bool(remap),
    }
    table = fields.pointer("remap", "u32")._replace(argument="remap" if remap else None)
    params = {"remap": table, **geometry.params}
    launch = converting_launch(
        problem, tile.widths, "map/tiled.cu", config, params, geometry.tiles, geometry.shared_bytes
    )
    shape = "x".join(str(extent) for extent in reversed(tile.extents) if extent > 1) or "1"
    summary = f"tiles of {shape} through shared memory, read {tile.widths[0]} and written {tile.widths[1]} at a time."
    return Plan(summary, (launch,), constants={"remap": struct.pack(f"{len(remap)}I", *remap)} if remap else {})
