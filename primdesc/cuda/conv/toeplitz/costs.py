"""The time that a tiling takes on an H200."""

import math

from primdesc.cuda.conv.toeplitz.boxes import STRIPS
from primdesc.cuda.conv.toeplitz.tilings import Tiling
from primdesc.cuda.conv.toeplitz.view import CHUNK, Moves, channel_step
from primdesc.problems import Tensor

K = {
    "launch": 2.1,
    "mma": 0.9,
    "frag": 0.22,
    "red": 4.3,
    "chunk": 0.31,
    "warp": 48.0,
    "tap": 0.47,
    "req": 1.1,
    "req8": 1.2,
    "pairs": 0.26,
    "elements": 1.3,
    "scatter": 3.0,
    "lat": 360.0,
    "alone": 2.1,
    "wide": 0.7,
    "bw": 3.1,
    "cluster": 0.6,
    "wtap": 0.29,
    "narrow": 0.34,
    "over": 0.28,
    "share": 0.34,
}


def microseconds(tiling: Tiling) -> float:
    view, box, device = tiling.view, tiling.box, tiling.device
    blocks = -(-tiling.splits * tiling.channel_tiles // device.sm_count)
    tiles = blocks * -(-box.tiles // tiling.splits)
    together = min(blocks, tiling.resident_blocks)
    depth, height, _ = view.kernel
    read = view.rows_read(box.rows)
    products = depth * sum(min(row + 1, box.rows, height, box.rows + height - 1 - row) for row in read)
    chunks = view.reach + (view.reach % 2 if view.for_weights else 0)
    cycles = K["mma"] * products * chunks / 2 + K["frag"] * depth * len(read) * chunks * box.column_pitch[1]
    if view.for_weights:
        cycles += K["red"] * depth * height * len(view.diagonal_groups)
    cycles += K["chunk"] * (box.plane_chunks + STRIPS * box.rows)
    outputs = view.output.size / view.output.dims[1] / box.tiles
    inputs = min(
        box.plane_chunks * CHUNK,
        outputs * box.plane_chunks / (box.images * box.d.strips * box.h.strips * box.rows * box.w.strips),
    )
    operands = [step.operand for step in view.steps if step.operand and step.operand.size > step.operand.dims[1]]
    cycles += inputs * _pixel_cycles(tiling, view.input, view.input_moves)
    cycles += outputs * _pixel_cycles(tiling, view.output, view.output_moves) * (1 + len(operands))
    if not view.for_weights and not view.finishes_early and view.output_moves != "pairs":
        cycles += K["wide"] * STRIPS * box.rows
    table = math.prod(view.kernel) * tiling.channels * K["wtap" if view.for_weights else "tap"]
    busy = tiles * (cycles * tiling.channels + K["warp"] * tiling.warps * tiling.runs[1]) + blocks * table
    rounds = tiling.runs[1] if view.input_moves != "pairs" else 1
    waits = (
        tiles
        / together
        * (
            K["lat"] * (rounds + K["over"] * (view.for_weights + len(operands)))
            + K["alone"] * cycles * tiling.channels / tiling.warps
        )
    )
    nbytes = sum(t.size * t.dtype.itemsize for t in (view.input, view.output, *operands))
    sm = math.hypot(busy, waits) / 1755 + K["share"] * waits / 1755
    clustered = tiling.one_launch and tiling.splits > 1
    return K["launch"] + (sm**3 + (nbytes / K["bw"] / 1e6) ** 3) ** (1 / 3) + K["cluster"] * clustered


def second_pass(tiling: Tiling) -> float:
    if not tiling.view.for_weights or tiling.one_launch or tiling.splits == 1:
        return 0
    return 2.2 + tiling.splits * tiling.view.weights.size * 4 / 3e6


def _pixel_cycles(tiling: Tiling, tensor: Tensor, moves: Moves) -> float:
    if moves == "octets":
        return K["req8" if tiling.channels == 8 else "req"] / tiling.channels
    if tensor.strides[4] * tiling.view.axes[2].dilation > CHUNK:
        return K["scatter"] / CHUNK
    return (K[moves] + K["narrow"] * CHUNK / min(tensor.dims[4], tiling.box.w.strips * CHUNK)) / CHUNK
