"""The cost model of `cuda:toeplitz`."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.cost.model import ByMma, Costs, OnChip, Ratio, overlapped
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.toeplitz.boxes import STRIPS
from primdesc.ops.convolution.cuda.toeplitz.geometry import CHUNK, CopyMode
from primdesc.ops.convolution.cuda.toeplitz.tilings import Tiling


class Workload(NamedTuple):
    """What the busiest SM does."""

    nbytes: int  # of device memory, for all SMs
    channel: tuple[tuple[str, float], ...]  # for one channel of a tile: constants of the model, and how many of each
    channels: int  # of a block, as are the next three
    warps: int
    rounds: int  # of loads for a tile
    taps: int
    blocks: int
    tiles: int  # of all its blocks
    together: int  # the blocks that it runs at the same time
    is_serial: bool  # whether nothing goes on while a tile is loaded
    has_depth: bool


@dataclass(frozen=True)
class ToeplitzCosts(Costs):
    """The time that an SM takes for each unit of a `Workload`."""

    start: OnChip = 0.409
    mma: ByMma = 0.00039
    fragment: OnChip = 0.000353  # one pass of ldmatrix over the banks
    diagonals: OnChip = 0.00226  # adding up a group of them
    chunk: OnChip = 0.000152  # on its way into or out of shared memory
    f32_chunk: OnChip = 0.000359  # more, where sums go through shared memory unrounded
    # These are for eight elements of a tensor.
    vectors: OnChip = 0.000629  # for all of a pixel's vectors in a block
    load_pairs: OnChip = 0.000256
    store_pairs: OnChip = 3.99e-05
    load_elements: OnChip = 0.000285
    store_elements: OnChip = 0.00209
    load_scattered: OnChip = 0.00165  # elements with other channels between their columns
    store_scattered: OnChip = 0.0142
    short_row: OnChip = 0.000285  # more, if a row is no longer than a chunk

    tap: OnChip = 0.00025  # into or out of the table
    round: OnChip = 0.0197  # a warp's addresses for one round of loads
    round_latency: OnChip = 0.0991
    lone_warp: Ratio = 3.69  # how much longer one warp takes over its channels than the whole SM would
    serial: Ratio = 1.19
    depth: Ratio = 1.12
    unhidden: Ratio = 0.248  # the share of a block's own latency that other blocks never fill
    traffic: Ratio = 1.11  # the bytes that cross from memory for each byte of the tensors
    overlap: Ratio = 3.02

    def microseconds(self, work: Workload) -> float:
        """Return the time of the main kernel."""
        tile: float = work.channels * sum(getattr(self, name) * count for name, count in work.channel)
        busy = work.tiles * (tile + work.warps * work.rounds * self.round) + work.blocks * work.taps * self.tap
        busy *= self.serial if work.is_serial else 1
        waiting = work.tiles * (work.rounds * self.round_latency + tile / work.warps * self.lone_warp) / work.together
        on_chip = (math.hypot(busy, waiting) + self.unhidden * waiting) * (self.depth if work.has_depth else 1)
        return self.launch + self.start + overlapped(self.overlap, on_chip, self.memory(self.traffic * work.nbytes))


def workload(tiling: Tiling) -> Workload:
    """Count the work of a tiling."""
    layer, box = tiling.layer, tiling.box
    depth, height, width = layer.kernel
    reach, strip_chunks = layer.reach + layer.reach % 2 * layer.is_wgrad, STRIPS * box.rows
    outputs = layer.output.size / layer.output.dims[1] / box.tiles / CHUNK
    inputs = outputs * box.plane_chunks / (box.strips * box.rows)
    channel = (
        ("mma", depth * box.row_products * reach / 2),
        ("fragment", depth * len(box.input_rows) * reach * box.bank_passes),
        ("diagonals", depth * height * len(layer.diagonal_groups) * layer.is_wgrad),
        ("chunk", box.plane_chunks + strip_chunks),
        ("f32_chunk", strip_chunks * (layer.strip_sets > 1)),
        *_accesses(tiling, "load", layer.input, layer.input_mode, inputs),
        *_accesses(tiling, "load" if layer.is_wgrad else "store", layer.output, layer.output_mode, outputs),
        *_accesses(tiling, "load", layer.output, layer.output_mode, outputs * len(layer.pixel_operands)),
    )
    blocks = ceil_div(tiling.blocks, tiling.device.sm_count)
    together = min(blocks, tiling.occupancy)
    return Workload(
        nbytes=sum(t.size * t.dtype.itemsize for t in (layer.input, layer.output, *layer.pixel_operands)),
        channel=channel,
        channels=tiling.channels,
        warps=tiling.warps,
        rounds=tiling.rounds,
        taps=tiling.channels * depth * height * width,
        blocks=blocks,
        tiles=blocks * ceil_div(box.tiles, tiling.splits),
        together=together,
        is_serial=together == 1 and not tiling.overlaps,
        has_depth=depth > 1,
    )


def _accesses(tiling: Tiling, verb: str, tensor: Tensor, mode: CopyMode, chunks: float) -> list[tuple[str, float]]:
    if mode == "vectors":
        return [("vectors", chunks * CHUNK / tiling.channels)]
    if tensor.strides[4] * tiling.layer.axes[2].dilation > CHUNK:
        return [(f"{verb}_scattered", chunks)]
    row = min(tensor.dims[4], tiling.box.w.strips * CHUNK)
    return [(f"{verb}_{mode}", chunks), ("short_row", chunks * CHUNK / row)]
