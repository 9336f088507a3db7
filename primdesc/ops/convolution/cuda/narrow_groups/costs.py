"""The time of the kernels for narrow groups. It ranks their shapes, and is weighed against other kernel families."""

from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.convolution.cuda.narrow_groups.shapes import Shape
from primdesc.ops.convolution.cuda.narrow_groups.sheets import SLOT_BYTES


class Costs(NamedTuple):
    """Nanoseconds, unless a ratio. These are an H200's."""

    start: float = 1630  # the launch, and until the first row has landed
    next_tile: float = 935  # a block's ring runs empty before it
    load_weights: float = 12.8  # a warp's 16 by 16
    store_sums: float = 24.6  # likewise
    product: float = 0.867
    line: float = 0.843  # of 128 bytes, through shared memory
    step: float = 83.3  # what a warp waits for in each
    latency: float = 825  # of a load
    read: float = 0.208  # a KB of device memory
    write: float = 0.28
    halo_rows: float = 0.738  # the share of them that is not found in the cache
    second_pass: float = 1410
    partial: float = 0.241  # a KB of partial sums
    overlap: float = 2.5  # the norm in which work that runs side by side adds up


H200 = Costs()
_SCATTERED = 4  # how much longer weights take if neither of their channel axes is contiguous
_PLACE_NANOSECONDS = 0.017  # of each weight, in a second pass that must find its place


def microseconds(shape: Shape, device: DeviceInfo, costs: Costs = H200) -> float:
    """Each wave of blocks takes the longest of three: the busiest SM's work, a block's waits, and device memory."""
    sheets, crew, conv = shape.sheets, shape.crew, shape.sheets.conv
    tiles, blocks = ceil_div(shape.tiles, shape.members), shape.sets * shape.members
    steps = min(shape.rows + sheets.down.lag, ceil_div(sheets.tensors[0].dims[3], sheets.down.step) + 0.5)
    products = steps * shape.runs * conv.window.taps * crew.products * costs.product
    grid_bytes = shape.rows * shape.grid_bytes * (1 if sheets.for_weights else sheets.staged.itemsize / 2)
    lines = (steps * sheets.halo_bytes(shape.runs) + grid_bytes) / SLOT_BYTES * costs.line
    once = (
        conv.window.taps * crew.products * crew.warps * (costs.store_sums if sheets.for_weights else costs.load_weights)
    )
    once *= 1 if 1 in conv.weights.strides[1:3] else _SCATTERED
    busy = tiles * (products * crew.warps + lines)
    working = products * max(crew.warps, 4) + lines + steps * costs.step
    alone = tiles * max(working, steps * costs.latency / (shape.stages - 1))

    taps, grid = (tensor.size * tensor.dtype.itemsize / 1e3 for tensor in sheets.tensors)
    taps *= 1 + costs.halo_rows * max(steps / shape.rows - 1, 0)
    memory = (taps + grid * bool(sheets.prefetched)) * costs.read + grid * (
        costs.read if sheets.for_weights else costs.write
    )

    def wave(count: int) -> float:
        on_sm = ceil_div(count, device.sm_count)
        times = on_sm * busy, alone, memory * count / blocks
        return (
            on_sm * once
            + (tiles - 1) * costs.next_tile
            + float(sum(time**costs.overlap for time in times) ** (1 / costs.overlap))
        )

    at_once = shape.blocks_per_sm * device.sm_count
    total = costs.start + blocks // at_once * wave(at_once) + (blocks % at_once and wave(blocks % at_once))
    if sheets.for_weights and shape.members > 1:
        total += costs.second_pass + shape.members * conv.weights.size * 4 / 1e3 * costs.partial
        total += 0 if sheets.has_flat_sums else conv.weights.size * _PLACE_NANOSECONDS
    return total / 1e3
