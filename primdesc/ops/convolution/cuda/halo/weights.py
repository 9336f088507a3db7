"""The planner of kernels/conv/halo/weights.cu: backward weights."""

import functools
from collections.abc import Iterator

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cuda.cost.model import Estimate
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.implementation import Bound, require
from primdesc.ops.convolution.cuda.bias import bias_gradient
from primdesc.ops.convolution.cuda.fallback import unaligned_fallback
from primdesc.ops.convolution.cuda.halo.costs import HaloCosts
from primdesc.ops.convolution.cuda.halo.halos import PIECE, joined
from primdesc.ops.convolution.cuda.halo.mma import HEADERS, SUMMARY, WARPGROUP, array_field, descriptors
from primdesc.ops.convolution.cuda.halo.tiles import RUN
from primdesc.ops.convolution.cuda.halo.weights_tilings import MAX_RUNS, Tiling, lower_bound, tilings
from primdesc.ops.convolution.cuda.limits import ProblemOnCopies
from primdesc.ops.convolution.cuda.repair import repair_params
from primdesc.ops.convolution.cuda.weights_sums import WeightsSums
from primdesc.ops.convolution.problem import ConvProblem

_TABLES, _ROWS = "halo tables", "table of rows"


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Yield a plan for each tiling and count of splits, cheapest first."""
    if not isinstance(conv, ProblemOnCopies):  # staging lists copies by the first answer, which must then be the best
        yield Bound(lower_bound(conv, device))
    costs = HaloCosts.on(device.profile)
    named = {each.name(work.splits): (each, costs.estimate(work)) for each, work in tilings(conv, device)}
    require(named, f"the kernel is {conv.window.kernel}, and no slice of its weights fits in the registers")
    for tiling, estimate in sorted(named.values(), key=lambda pair: pair[1].microseconds):
        yield Bound(estimate.microseconds)
        plan = _plan(tiling, WeightsSums(conv, estimate.work.splits), estimate)
        yield plan.then(bias_gradient(conv, device)).but(fallback=unaligned_fallback(conv, device))


def _plan(tiling: Tiling, sums: WeightsSums, estimate: Estimate) -> Plan:
    row_tiles = functools.cache(functools.partial(tiling.rows.tiles, tiling.m_warpgroups * tiling.mma.m_tiles))
    halo_tables = functools.cache(lambda: joined(tiling.src.table(), tiling.dst.table()))
    return Plan(
        f"{SUMMARY} {tiling.src.tile} pixels, with {sums.count} partial sums.{tiling.packing.note}",
        lambda: (_launch(tiling, sums, row_tiles()[0], len(halo_tables())), sums.sum_launch(tiling.device)),
        tiling.name(sums.count),
        temporaries={sums.name: sums.nbytes},
        constants=lambda: {_TABLES: halo_tables(), _ROWS: _row_table(tiling, sums, *row_tiles()[1:])},
        microseconds=estimate.microseconds,
        estimates=(estimate,),
    )


def _row_table(tiling: Tiling, sums: WeightsSums, pieces: Array, exists: Array) -> bytes:
    """Return the `WeightsRow` of each value of each piece."""
    packing, window = tiling.packing, sums.conv.window
    piece_taps, piece_channels = tiling.src.source.piece_values()
    taps = ((pieces[:, :3] + window.pad_begin) // window.dilations)[:, None] + np.outer(piece_taps, (0, 0, 1))
    channels, along_w = PIECE * pieces[:, 3:] + piece_channels, taps[..., 2]
    exists = exists[:, None] & (along_w >= 0) & (along_w < window.kernel[2]) & (channels < tiling.src.channels)
    group, in_group = np.divmod(channels, packing.group_inputs)
    first = group * packing.group_outputs
    entries = taps @ sums.tensor.strides[3:] + in_group, channels, first, (first + packing.group_outputs) * exists
    return np.stack(entries, -1).astype("i4").tobytes()


def _launch(tiling: Tiling, sums: WeightsSums, a_tiles: Array, table_bytes: int) -> KernelLaunch:
    conv, src, dst = sums.conv, tiling.src, tiling.dst
    # A step is two runs. Those of diff_dst follow one another.
    _, runs = src.runs()
    apart, panel, run = runs[1::2] - runs[::2], dst.slots * dst.slot_bytes, RUN * dst.slot_bytes
    a_steps = descriptors(runs[::2], apart) if src.slot_pieces == 1 else descriptors(runs[::2], 0, apart)
    b = descriptors(0, run, panel) if dst.slot_pieces == 1 else descriptors(0, panel, run)
    config = {
        "threads": WARPGROUP * tiling.warpgroups,
        "blocks_per_sm": tiling.blocks_per_sm,
        "m_warpgroups": tiling.m_warpgroups,
        "stages": tiling.stages,
        **tiling.mma.config(src, dst.slot_bytes, transposed=True),
    }
    params = {
        "src": src.field(0),
        "dst": dst.field(src.table_bytes),
        "tiles": src.tile.field(tiling.grid),
        "slices": tiling.packing.field(src.channels, tiling.output_cut, over_inputs=True),
        "tables": fields.pointer(_TABLES, "char"),
        "rows": fields.pointer(_ROWS, "void"),
        "a_tiles": array_field("u64", a_tiles),
        "a_steps": array_field("u64", a_steps, MAX_RUNS // 2),
        "b": fields.s64(b[0]),
        "partials": fields.pointer(sums.name, "f32", aligned=4, writable=True),
        "split_stride": fields.s64(conv.weights.size),
        "table_bytes": fields.s32(table_bytes),
        "steps": fields.s32(tiling.steps),
        "stages_at": fields.s32(tiling.stages_at),
        "stage_bytes": fields.s32(tiling.stage_bytes),
        "src_at": fields.s32(dst.nbytes),
        "column_stride": fields.s32(sums.tensor.strides[1]),
        "overhangs": fields.s32(any(size % own for size, own in zip(tiling.grid, src.tile, strict=True))),
        **repair_params(conv),
    }
    blocks, functions = tiling.slices * sums.count, tiling.mma.functions(conv.src.dtype, True, tiling.device)
    shared_bytes = tiling.stages_at + tiling.stages * tiling.stage_bytes + tiling.rows.overreach
    return KernelLaunch("conv/halo/weights.cu", config, params, blocks, HEADERS, functions, shared_bytes)
