"""The planner of kernels/conv/halo/data.cu: forward and backward data."""

import heapq
from collections.abc import Iterator

from primdesc.cuda.epilogue.operands import operand_field
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.implementation import Bound, require
from primdesc.ops.convolution.cuda.fallback import unaligned_fallback
from primdesc.ops.convolution.cuda.halo import costs
from primdesc.ops.convolution.cuda.halo.data_shapes import Cut, Shape, cuts
from primdesc.ops.convolution.cuda.halo.data_tables import tables
from primdesc.ops.convolution.cuda.halo.halos import PIECE_BYTES
from primdesc.ops.convolution.cuda.halo.products import HEADERS, array_field, descriptors
from primdesc.ops.convolution.cuda.repair import repair_params
from primdesc.ops.convolution.problem import ConvProblem

_TABLES, _WEIGHTS_TABLE = "halo tables", "table of weights"


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Cheapest first."""
    # A cut stands in for its shapes until it comes first.
    queue: list[tuple[float, int, int, Cut | Shape]] = [
        (costs.microseconds(cut.least_work), order, 0, cut) for order, cut in enumerate(cuts(conv, device))
    ]
    heapq.heapify(queue)
    has_plan = False
    while queue:
        microseconds, order, _, first = heapq.heappop(queue)
        yield Bound(microseconds)
        if isinstance(first, Cut):
            for place, shape in enumerate(first.shapes()):
                heapq.heappush(queue, (costs.microseconds(shape.workload), order, place, shape))
        else:
            has_plan = True
            yield _plan(first, microseconds)
    require(has_plan, f"no slice of the weights fits beside a halo in {device.shared_bytes} bytes of shared memory")


def _plan(shape: Shape, microseconds: float) -> Plan:
    launch, constants = _launch(shape)
    summary = (
        f"tensor cores fed from a halo in shared memory, so that no tap loads its pixel again, in tiles of "
        f"{shape.halo.tile.words} pixels by {shape.output_cut} channels.{shape.packing.words}"
    )
    summary += f" A product covers {shape.output.merged_phases} neighbouring pixels." * shape.output.merged
    fallback = unaligned_fallback(shape.conv, shape.device)
    return Plan(summary, (launch,), shape.name, {}, constants, fallback, microseconds)


def _launch(shape: Shape) -> tuple[KernelLaunch, dict[str, bytes]]:
    conv, packing, product, halo = shape.conv, shape.packing, shape.product, shape.halo
    residual, vector_bytes = shape.output.residual, shape.store_width * conv.output.dtype.itemsize
    lowered = lower(conv.expression, conv.math, operand_field=lambda operand: operand_field(operand, residual))
    made, strides, access = tables(shape), shape.weights_strides, shape.weights_access
    config = {
        "threads": shape.threads,
        **product.config(conv.input.dtype, False, halo.row_bytes, PIECE_BYTES),
        "Dst": conv.output.dtype,
        "store_width": shape.store_width,
        "spans_pixels": shape.output.spans_pixels,
        "has_residual": residual is not None,
        "buffers": shape.buffers,
        "chunked": shape.chunks > 1,
        "weights_access": f"WeightsAccess::{access}",
        "repairs": made.has_zeros,
    }
    numbers = {
        "table_bytes": len(made.shared),
        "weights_entries": len(made.weights),
        "weights_at": shape.weights_at,
        "halos_at": shape.halos_at,
        "halo_bytes": halo.nbytes,
        "teams": shape.teams,
        "chunks": shape.chunks,
        "chunk_planes": shape.chunk_planes,
        "part_count": shape.parts,
    }
    params = {
        **repair_params(conv),
        **lowered.params,
        "dst": fields.tensor(conv.output, aligned=vector_bytes),
        "residual": fields.pointer((residual or conv.output).name, "void", aligned=vector_bytes),
        "sizes": fields.dhw(conv.output.dims[2:]),
        "channels": fields.divisor(conv.output.dims[1], 32),
        "grid": fields.dhw(shape.output.grid[1:]),
        "phases": fields.dhw(shape.output.phases),
        "input": halo.field(shape.slots_at),
        "tiles": halo.tile.field(shape.output.grid),
        "slices": packing.field(halo.channels, shape.output_cut, over_inputs=False),
        "parts": array_field("Part", made.parts),
        "a_tiles": array_field("u64", made.a_tiles),
        "a_steps": array_field("u64", made.a_steps),
        "b": fields.s64(descriptors(shape.weights_at, product.columns * PIECE_BYTES, 8 * PIECE_BYTES)[0]),
        "tables": fields.pointer(_TABLES, "char"),
        "weights_table": fields.pointer(_WEIGHTS_TABLE, "void"),
        "weights": fields.tensor(conv.weights, aligned=1 if access == "singly" else PIECE_BYTES),
        "weight_steps": array_field("s32", strides.within_piece(halo.source)),
        "set_stride": fields.s64(packing.packs * packing.pack * strides.group),
        "cut_stride": fields.s64(shape.output_cut * strides.output),
        **{name: fields.s32(number) for name, number in numbers.items()},
    }
    launch = KernelLaunch(
        "conv/halo/data.cu",
        config,
        params,
        shape.slices * shape.members,
        (*HEADERS, "epilogue/operands.cuh"),
        (*product.functions(conv.input.dtype, False, shape.device), lowered.function),
        shape.halos_at + shape.teams * shape.buffers * halo.nbytes,
    )
    return launch, {_TABLES: made.shared, _WEIGHTS_TABLE: made.weights.tobytes()}
