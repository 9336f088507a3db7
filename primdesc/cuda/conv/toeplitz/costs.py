"""The time that a tiling takes on an H200, and how many blocks should share the tiles of backward weights."""

from primdesc.cuda.conv.toeplitz.tilings import Tiling


def microseconds(tiling: Tiling) -> float:
    view, box = tiling.view, tiling.box
    tiles = -(-box.tiles * tiling.channel_tiles // tiling.device.sm_count)
    mma = box.rows * view.kernel[0] * view.kernel[1] * view.reach * 1.2
    vectors = view.input_moves == "octets"
    moves = (box.plane_chunks + 16 * box.rows) * ({32: 0.5, 16: 0.7, 8: 1.2}[tiling.channels] if vectors else 0.7)
    return 3 + tiles * tiling.channels * (mma + moves) * (1.3 if tiling.resident_blocks == 1 else 1) / 1750
