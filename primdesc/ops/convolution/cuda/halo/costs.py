"""The time of the halo kernels. It ranks their shapes, and is weighed against other kernel families."""

from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.convolution.cuda.halo.halos import Halo
from primdesc.ops.convolution.cuda.halo.products import TEAM_THREADS, Product


class Workload(NamedTuple):
    """What the model knows of one way to run a problem. Counts are those of one tile, unless they say otherwise."""

    device: DeviceInfo
    product: Product
    steps: int  # of each team that works on the tile
    teams: int  # that work on it
    halos: tuple[Halo, ...]  # that it loads
    tiles: int  # of the busiest SM
    at_once: int  # tiles that an SM works on
    memory_bytes: int  # of the problem
    waits: float = 0  # for copies that have only just started
    parts: int = 0
    stores: int = 0  # instructions of each warp
    partial_stores: int = 0  # those that fill no whole sector
    split_stores: int = 0  # those that leave the rest of a cache line to another part, times the tiles of a product
    operand_loads: int = 0
    copied_weights: int = 0  # pieces that the busiest SM lays out before its first tile
    gathered_weights: int = 0
    partial_sums: int = 0  # that it stores after its last
    partial_bytes: int = 0  # of the problem, which a second pass adds up


class Costs(NamedTuple):
    """Nanoseconds, unless a ratio. These are an H200's; `python -m benchmarks.tilings_fit` fits them."""

    launch: float = 2350
    read: float = 8.84  # 64 rows of A for one step, from shared memory
    read_column: float = 0.111  # a column of B, likewise
    multiply_column: float = 0.245
    step_latency: float = 1.28
    copy: float = 0.12
    slot: float = 0.0146  # beyond its copies
    gather: float = 0.0515
    halo: float = 65.7  # finding a tile's place and bounds, for each team
    issue_latency: float = 1.32  # of each copy or piece of a thread
    copy_latency: float = 531
    gather_latency: float = 527
    part_latency: float = 14.3
    store: float = 36.4
    partial_store: float = 1.07
    split_store: float = 3.08
    operand_load: float = 71.9
    store_latency: float = 2.85
    copied_weight: float = 0.756
    gathered_weight: float = 0.86
    partial_sum: float = 0.104
    second_pass: float = 1550
    partial: float = 0.303  # a KB
    memory: float = 0.199  # a KB
    overlap: float = 1.66  # the norm in which work that runs side by side adds up


H200 = Costs()
_MMA_SLOWDOWN = 1.5  # not fitted: mma.sync reaches about two thirds of wgmma's rate
_GATHERS_IN_FLIGHT = 4


def microseconds(work: Workload, costs: Costs = H200) -> float:
    """The longest of three: the busiest SM's work, the waits of one team, and device memory."""
    product = work.product
    step = max(costs.read + costs.read_column * product.columns, costs.multiply_column * product.columns)
    products = work.steps * product.down * step * (1 if work.device.sm == 90 else _MMA_SLOWDOWN)
    shared = work.stores * costs.store + work.partial_stores * costs.partial_store
    shared += work.split_stores * costs.split_store + work.operand_loads * costs.operand_load
    waits = work.steps * costs.step_latency + work.waits * costs.copy_latency + work.parts * costs.part_latency
    waits += (work.stores + work.operand_loads) * costs.store_latency
    for halo in work.halos:
        each = ceil_div(halo.slots * halo.copies, work.teams * TEAM_THREADS)
        shared += halo.loads * (costs.gather if halo.copy_bytes == 2 else costs.copy)
        shared += halo.slots * costs.slot + work.teams * costs.halo
        waits += (
            each * costs.issue_latency
            + (halo.copy_bytes == 2) * ceil_div(each, _GATHERS_IN_FLIGHT) * costs.gather_latency
        )

    busy = work.tiles * (work.teams * products + shared)
    alone = ceil_div(work.tiles, work.at_once) * (products + shared + waits)
    times = busy, alone, work.memory_bytes * costs.memory / 1e3
    around = costs.launch + work.copied_weights * costs.copied_weight + work.gathered_weights * costs.gathered_weight
    if work.partial_bytes:
        around += work.partial_sums * costs.partial_sum + costs.second_pass + work.partial_bytes * costs.partial / 1e3
    return (around + float(sum(time**costs.overlap for time in times) ** (1 / costs.overlap))) / 1e3
