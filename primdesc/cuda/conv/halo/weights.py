"""The planner of kernels/conv/halo/weights.cu: backward weights."""

import itertools
from collections.abc import Iterator

import numpy as np

from primdesc.backend import require
from primdesc.cuda import fields
from primdesc.cuda.conv.bias import bias_gradient
from primdesc.cuda.conv.halo import costs
from primdesc.cuda.conv.halo.halos import PIECE, batch_table, joined
from primdesc.cuda.conv.halo.products import HEADERS, TEAM_THREADS, TILE_ROWS
from primdesc.cuda.conv.halo.weights_shapes import Shape, shapes
from primdesc.cuda.conv.wgmma_plans import unaligned_fallback
from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.plan import KernelLaunch, Plan
from primdesc.problems import ConvProblem

_TABLES, _TEAMS = "halo tables", "table of teams"


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Cheapest first."""
    named = {shape.name: shape for shape in shapes(conv, device)}
    timed = [(costs.microseconds(shape.workload, device) + shape.sums.microseconds, shape) for shape in named.values()]
    require(timed, f"the kernel is {conv.window.kernel}, and no slice of its weights fits in the registers")
    for microseconds, shape in sorted(timed, key=lambda pair: pair[0]):
        batches = batch_table(shape.src.runs()[1], shape.product.batch_steps)
        tables = joined(batches, shape.src.table(), shape.dst.table())
        summary = (
            f"tensor cores fed from a halo in shared memory, so that no tap loads its pixel again, in tiles of "
            f"{shape.src.tile.words} pixels, with {shape.members} partial sums.{shape.packing.words}"
        )
        plan = Plan(
            summary,
            (_launch(shape, len(batches), len(tables)), shape.sums.launch(device)),
            shape.name,
            {shape.sums.name: shape.sums.nbytes},
            {_TABLES: tables, _TEAMS: _teams(shape)},
            unaligned_fallback(conv, device),
            microseconds,
            shape.workload,
        )
        yield plan.then(bias_gradient(conv, device)) if conv.diff_bias else plan


def _teams(shape: Shape) -> bytes:
    """`Team` for each: by pack, then by range of columns, then by range of rows."""
    packing, product, source = shape.packing, shape.product, shape.src.source
    rows, pack_pieces = TILE_ROWS * product.down, shape.src.pieces // packing.packs
    pieces = np.array(list(itertools.product(*(reach.offsets[0] for reach in source.reaches), range(pack_pieces))))
    exists = np.arange(shape.row_teams * rows // PIECE) < len(pieces)
    pieces = np.resize(pieces, (len(exists), 4))

    # Axes are (piece, value of the piece).
    window, (_, _, _, *tap_strides) = shape.conv.window, shape.sums.tensor.strides
    taps = ((pieces[:, :3] + window.pad_begin) // window.dilations)[:, None] + np.outer(source.piece_taps, (0, 0, 1))
    in_pack = PIECE * pieces[:, 3:] + source.piece_channels
    exists = exists[:, None] & (taps[..., 2] < window.kernel[2]) & (in_pack < packing.inputs)
    group, in_group = np.divmod(in_pack, packing.group_inputs)

    team = np.dtype([("channel", "i4", 4), ("pieces", "u4", rows // PIECE), ("rows", "i4", (rows, 4))])
    teams = np.zeros((packing.packs, shape.column_teams, shape.row_teams), team)
    for pack, across in itertools.product(range(packing.packs), range(shape.column_teams)):
        own, first = teams[pack, across], group * packing.group_outputs - across * product.columns
        own["channel"] = pack * packing.outputs + across * product.columns
        own["pieces"] = shape.src.piece_bytes(pieces[:, :3], pack * pack_pieces + pieces[:, 3]).reshape(
            shape.row_teams, -1
        )
        entries = taps @ tap_strides + in_group, pack * packing.inputs + in_pack, first
        own["rows"] = np.stack([*entries, (first + packing.group_outputs) * exists], -1).reshape(-1, rows, 4)
    return teams.tobytes()


def _launch(shape: Shape, slots_at: int, table_bytes: int) -> KernelLaunch:
    conv, product, stage_bytes = shape.conv, shape.product, shape.src.nbytes + shape.dst.nbytes
    config = {
        "threads": TEAM_THREADS * shape.teams,
        "blocks_per_sm": shape.blocks_per_sm,
        "stages": shape.stages,
        **product.config(conv.src.dtype, True, shape.dst.slot_bytes),
    }
    numbers = {
        "table_bytes": table_bytes,
        "batches": shape.batches,
        "stages_at": shape.stages_at,
        "stage_bytes": stage_bytes,
        "src_at": shape.dst.nbytes,
        "column_stride": shape.sums.tensor.strides[1],
    }
    params = {
        "src": shape.src.field(slots_at),
        "dst": shape.dst.field(slots_at + shape.src.table_bytes),
        "tiles": shape.src.tile.field(shape.grid),
        "slices": shape.packing.field(shape.src.channels, shape.output_cut, over_inputs=True),
        "tables": fields.pointer(_TABLES, "char"),
        "teams": fields.pointer(_TEAMS, "void"),
        "partials": fields.pointer(shape.sums.name, "f32", aligned=4, writable=True),
        "split_stride": fields.s64(conv.weights.size),
        **{name: fields.s32(number) for name, number in numbers.items()},
    }
    functions = product.functions(conv.src.dtype, True, shape.device)
    shared_bytes = shape.stages_at + shape.stages * stage_bytes
    blocks = shape.slices * shape.members
    return KernelLaunch("conv/halo/weights.cu", config, params, blocks, HEADERS, functions, shared_bytes)
