"""The time that a tiling takes on an H200, and how many blocks should share the tiles of backward weights."""

from primdesc.cuda.conv.toeplitz.tilings import Tiling
from primdesc.cuda.conv.toeplitz.view import in_octets
from primdesc.cuda.device import DeviceInfo


LOOPS = False


def splits(tiling: Tiling, device: DeviceInfo) -> int:
    """The blocks for each tile of channels."""
    if not tiling.view.for_weights and not LOOPS:
        return tiling.box.tiles
    room = max(device.sm_count * tiling.resident_blocks // tiling.channel_tiles, 1)
    return -(-tiling.box.tiles // -(-tiling.box.tiles // room))


def microseconds(tiling: Tiling, device: DeviceInfo) -> float:
    view, box = tiling.view, tiling.box
    tiles = -(-box.tiles * tiling.channel_tiles // device.sm_count)
    mma = box.rows * view.kernel[0] * view.kernel[1] * view.reach * 0.8
    vectors = in_octets(view.input)
    moves = (box.plane_chunks + 16 * box.rows) * ({32: 0.5, 16: 0.7, 8: 1.2}[tiling.channels] if vectors else 1.0)
    return 4 + tiles * tiling.channels * (mma + moves + 30) / 1750
