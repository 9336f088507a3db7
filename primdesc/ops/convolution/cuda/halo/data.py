"""The planner of kernels/conv/halo/data.cu: forward and backward data."""

import functools
import heapq
from collections.abc import Iterator

from primdesc.cuda.cost.model import Estimate
from primdesc.cuda.epilogue.operands import operand_field
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.implementation import Bound, require
from primdesc.ops.convolution.cuda.fallback import unaligned_fallback
from primdesc.ops.convolution.cuda.halo.costs import HaloCosts
from primdesc.ops.convolution.cuda.halo.data_tables import Tables
from primdesc.ops.convolution.cuda.halo.data_tilings import Family, Tiling, families
from primdesc.ops.convolution.cuda.halo.halos import PIECE_BYTES
from primdesc.ops.convolution.cuda.halo.mma import HEADERS, SUMMARY, array_field, descriptors
from primdesc.ops.convolution.cuda.repair import repair_params
from primdesc.ops.convolution.problem import ConvProblem

_TABLES, _WEIGHTS_TABLE = "halo tables", "table of weights"


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield a plan for each tiling, cheapest first. A family stands in for its tilings until it comes first."""
    costs = HaloCosts.on(device.profile)
    # Each family comes up twice, at a rough bound and at a close one, which have the numbers -2 and -1.
    queue: list[tuple[float, int, int, Family | Tiling]] = [
        (costs.microseconds(each.least_work()), order, -2, each) for order, each in enumerate(families(conv, device))
    ]
    heapq.heapify(queue)
    has_plan = False
    while queue:
        microseconds, order, number, first = heapq.heappop(queue)
        yield Bound(microseconds)
        if isinstance(first, Tiling):
            has_plan = True
            yield _plan(first, costs.estimate(first.workload()))
        elif number == -2:
            heapq.heappush(queue, (max(costs.microseconds(first.close_work()), microseconds), order, -1, first))
        else:
            for number, tiling in enumerate(first.tilings()):
                heapq.heappush(queue, (costs.microseconds(tiling.workload()), order, number, tiling))
    require(has_plan, f"no slice of the weights fits beside a halo in {device.shared_bytes} bytes of shared memory")


def _plan(tiling: Tiling, estimate: Estimate) -> Plan:
    output, tables = tiling.output, functools.cache(functools.partial(Tables, tiling))
    summary = f"{SUMMARY} {tiling.halo.tile} pixels by {tiling.output_cut} channels.{tiling.packing.note}"
    return Plan(
        summary + f" A product covers {output.merged_phases} neighbouring pixels." * output.merged,
        lambda: (_launch(tiling, tables()),),
        tiling.name,
        constants=lambda: {_TABLES: tables().shared, _WEIGHTS_TABLE: tables().weights.tobytes()},
        fallback=unaligned_fallback(output.conv, tiling.device),
        microseconds=estimate.microseconds,
        estimates=(estimate,),
    )


def _launch(tiling: Tiling, tables: Tables) -> KernelLaunch:
    output, conv, packing, halo = tiling.output, tiling.output.conv, tiling.packing, tiling.halo
    vector_bytes = tiling.store_width * conv.output.dtype.itemsize
    expression = conv.expression.rounded_to(conv.output.dtype)
    lowered = lower(expression, conv.math, operand_field=lambda operand: operand_field(operand, output.residual))
    config = {
        "threads": tiling.threads,
        **tiling.mma.config(halo, PIECE_BYTES, transposed=False),
        "Dst": conv.output.dtype,
        "store_width": tiling.store_width,
        "spans_pixels": output.spans_pixels,
        "has_residual": output.residual is not None,
        "buffers": tiling.buffers,
        "chunked": tiling.chunks > 1,
        "weights_access": f"WeightsAccess::{tables.weights_access}",
        "repairs": tables.has_zeros,
    }
    params = {
        **repair_params(conv),
        **lowered.params,
        "dst": fields.tensor(conv.output, aligned=vector_bytes),
        "residual": fields.pointer((output.residual or conv.output).name, "void", aligned=vector_bytes),
        "sizes": fields.dhw(conv.output.dims[2:]),
        "channels": fields.divisor(conv.output.dims[1], 32),
        "grid": fields.dhw(output.grid[1:]),
        "phases": fields.dhw(output.phases),
        "input": halo.field(tiling.slots_at),
        "tiles": halo.tile.field(output.grid),
        "slices": packing.field(halo.channels, tiling.output_cut, over_inputs=False),
        "parts": array_field("Part", tables.parts),
        "a_tiles": array_field("u64", tables.a_tiles),
        "a_steps": array_field("u64", tables.a_steps),
        "b": fields.s64(descriptors(tiling.weights_at, tiling.mma.columns * PIECE_BYTES, 8 * PIECE_BYTES)[0]),
        "tables": fields.pointer(_TABLES, "char"),
        "weights_table": fields.pointer(_WEIGHTS_TABLE, "void"),
        "weights": fields.tensor(conv.weights, aligned=1 if tables.weights_access == "singly" else PIECE_BYTES),
        "weight_steps": array_field("s32", tables.weight_steps),
        "set_stride": fields.s64(packing.packs * packing.pack * tables.group_stride),
        "cut_stride": fields.s64(tiling.output_cut * tables.output_stride),
        "table_bytes": fields.s32(len(tables.shared)),
        "weights_entries": fields.s32(len(tables.weights)),
        "weights_at": fields.s32(tiling.weights_at),
        "halos_at": fields.s32(tiling.halos_at),
        "halo_bytes": fields.s32(halo.nbytes),
        "warpgroups": fields.s32(tiling.warpgroups),
        "chunks": fields.s32(tiling.chunks),
        "chunk_planes": fields.s32(tiling.chunk_planes),
        "part_count": fields.s32(tiling.parts),
    }
    blocks, headers = tiling.slices * tiling.slice_blocks, (*HEADERS, "epilogue/operands.cuh")
    functions = *tiling.mma.functions(conv.input.dtype, False, tiling.device), lowered.function
    shared_bytes = tiling.halos_at + tiling.warpgroups * tiling.buffers * halo.nbytes
    return KernelLaunch("conv/halo/data.cu", config, params, blocks, headers, functions, shared_bytes)
