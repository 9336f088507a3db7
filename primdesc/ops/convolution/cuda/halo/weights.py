"""The planner of kernels/conv/halo/weights.cu: backward weights."""

from collections.abc import Iterator

import numpy as np

from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import KernelLaunch, Plan
from primdesc.ir.implementation import Bound, require
from primdesc.ops.convolution.cuda.bias import bias_gradient
from primdesc.ops.convolution.cuda.fallback import unaligned_fallback
from primdesc.ops.convolution.cuda.halo import costs
from primdesc.ops.convolution.cuda.halo.halos import PIECE, joined
from primdesc.ops.convolution.cuda.halo.products import HEADERS, TEAM_THREADS, array_field, descriptors
from primdesc.ops.convolution.cuda.halo.tiles import RUN
from primdesc.ops.convolution.cuda.halo.weights_rows import Rows, overreach, rows
from primdesc.ops.convolution.cuda.halo.weights_shapes import MAX_RUNS, Shape, shapes
from primdesc.ops.convolution.cuda.repair import repair_params
from primdesc.ops.convolution.problem import ConvProblem

_TABLES, _ROWS = "halo tables", "table of rows"


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """Cheapest first."""
    named = {shape.name: shape for shape in shapes(conv, device)}
    timed = [(costs.microseconds(shape.workload), shape) for shape in named.values()]
    require(timed, f"the kernel is {conv.window.kernel}, and no slice of its weights fits in the registers")
    for microseconds, shape in sorted(timed, key=lambda pair: pair[0]):
        yield Bound(microseconds)
        tiles = rows(shape.src, shape.row_teams * shape.product.down)
        tables = joined(shape.src.table(), shape.dst.table())
        summary = (
            f"tensor cores fed from a halo in shared memory, so that no tap loads its pixel again, in tiles of "
            f"{shape.src.tile.words} pixels, with {shape.members} partial sums.{shape.packing.words}"
        )
        plan = Plan(
            summary,
            (_launch(shape, tiles, len(tables)), shape.sums.sum_launch(device)),
            shape.name,
            {shape.sums.name: shape.sums.nbytes},
            {_TABLES: tables, _ROWS: _row_table(shape, tiles)},
            unaligned_fallback(conv, device),
            microseconds,
        )
        yield plan.then(bias_gradient(conv, device)) if conv.diff_bias else plan


def _row_table(shape: Shape, tiles: Rows) -> bytes:
    """`WeightsRow` for each value of each piece."""
    packing, source, window = shape.packing, shape.src.source, shape.conv.window
    taps = ((tiles.pieces[:, :3] + window.pad_begin) // window.dilations)[:, None] + np.outer(
        source.piece_taps, (0, 0, 1)
    )
    channels = PIECE * tiles.pieces[:, 3:] + source.piece_channels
    exists = (
        tiles.exists[:, None]
        & (taps[..., 2] >= 0)
        & (taps[..., 2] < window.kernel[2])
        & (channels < shape.src.channels)
    )
    group, in_group = np.divmod(channels, packing.group_inputs)
    first = group * packing.group_outputs
    entries = taps @ shape.sums.tensor.strides[3:] + in_group, channels, first, (first + packing.group_outputs) * exists
    return np.stack(entries, -1).astype("i4").tobytes()


def _operands(shape: Shape, tiles: Rows) -> dict[str, Field]:
    """A step is two runs. Those of diff_dst follow one another."""
    _, runs = shape.src.runs()
    apart, dst = runs[1::2] - runs[::2], shape.dst
    a_steps = descriptors(runs[::2], apart) if shape.src.slot_pieces == 1 else descriptors(runs[::2], 0, apart)
    sheet, run = dst.slots * dst.slot_bytes, RUN * dst.slot_bytes
    b = descriptors(0, run, sheet) if dst.slot_pieces == 1 else descriptors(0, sheet, run)
    steps = array_field("u64", a_steps, MAX_RUNS // 2)
    return {"a_tiles": array_field("u64", tiles.a_tiles), "a_steps": steps, "b": fields.s64(b[0])}


def _launch(shape: Shape, tiles: Rows, table_bytes: int) -> KernelLaunch:
    conv, product, stage_bytes = shape.conv, shape.product, shape.src.nbytes + shape.dst.nbytes
    config = {
        "threads": TEAM_THREADS * shape.teams,
        "blocks_per_sm": shape.blocks_per_sm,
        "row_teams": shape.row_teams,
        "stages": shape.stages,
        **product.config(conv.src.dtype, True, shape.src.slot_bytes, shape.dst.slot_bytes),
    }
    numbers = {
        "table_bytes": table_bytes,
        "steps": shape.steps,
        "stages_at": shape.stages_at,
        "stage_bytes": stage_bytes,
        "src_at": shape.dst.nbytes,
        "column_stride": shape.sums.tensor.strides[1],
        "overhangs": any(size % own for size, own in zip(shape.grid, shape.src.tile, strict=True)),
    }
    params = {
        "src": shape.src.field(0),
        "dst": shape.dst.field(shape.src.table_bytes),
        "tiles": shape.src.tile.field(shape.grid),
        "slices": shape.packing.field(shape.src.channels, shape.output_cut, over_inputs=True),
        "tables": fields.pointer(_TABLES, "char"),
        "rows": fields.pointer(_ROWS, "void"),
        **_operands(shape, tiles),
        "partials": fields.pointer(shape.sums.name, "f32", aligned=4, writable=True),
        "split_stride": fields.s64(conv.weights.size),
        **{name: fields.s32(number) for name, number in numbers.items()},
        **repair_params(conv),
    }
    functions = product.functions(conv.src.dtype, True, shape.device)
    shared_bytes = shape.stages_at + shape.stages * stage_bytes + overreach(shape.src)
    blocks = shape.slices * shape.members
    return KernelLaunch("conv/halo/weights.cu", config, params, blocks, HEADERS, functions, shared_bytes)
