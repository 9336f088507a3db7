"""The time of the halo kernels. It ranks their shapes, and is weighed against other kernel families."""

from typing import NamedTuple

from primdesc.cuda.conv.halo.halos import Halo
from primdesc.cuda.conv.halo.products import Product
from primdesc.cuda.device import DeviceInfo


class Workload(NamedTuple):
    """What the model knows of one way to run a problem. Counts are those of one tile."""

    product: Product
    steps: int  # of each team that works on the tile
    sharing_teams: int  # that work on it
    halos: tuple[Halo, ...]  # that it loads
    waits: float  # for loads
    parts: int  # after which a team waits for its products
    stores: int  # instructions of each warp
    tiles: int  # of the busiest SM
    at_once: int  # tiles that an SM works on
    once: float  # values that the busiest SM gathers before its first tile, or stores after its last
    memory_bytes: int


class Costs(NamedTuple):
    """Nanoseconds, unless a ratio. These are an H200's."""

    launch: float = 3500
    read: float = 9.5  # 64 rows of A for one step, from shared memory
    read_column: float = 0.15  # a column of B, likewise
    multiply_column: float = 0.33
    mma_slowdown: float = 1.5
    copy: float = 0.15
    gather: float = 0.07
    store: float = 12
    part_latency: float = 200
    load_latency: float = 1100
    store_latency: float = 30
    once: float = 0.06
    memory: float = 0.25  # a KB
    overlap: float = 3  # the norm in which work that runs side by side adds up


H200 = Costs()


def step_nanoseconds(product: Product, device: DeviceInfo, costs: Costs = H200) -> float:
    """One step of K for one team: shared memory's time or the tensor cores'."""
    multiply = costs.multiply_column * product.columns * (1 if device.sm == 90 else costs.mma_slowdown)
    return product.down * max(costs.read + costs.read_column * product.columns, multiply)


def microseconds(work: Workload, device: DeviceInfo, costs: Costs = H200) -> float:
    """The longest of three: the busiest SM's work, the waits of one team, and device memory."""
    products = work.steps * step_nanoseconds(work.product, device, costs)
    loads = sum(halo.loads * (costs.gather if halo.copy_bytes == 2 else costs.copy) for halo in work.halos)
    busy = work.sharing_teams * products + loads + work.stores * costs.store
    alone = products + loads + work.parts * costs.part_latency + work.stores * costs.store_latency
    alone += work.waits * costs.load_latency
    times = work.tiles * busy, -(-work.tiles // work.at_once) * alone, work.memory_bytes * costs.memory / 1e3
    together = float(sum(time**costs.overlap for time in times) ** (1 / costs.overlap))
    return (costs.launch + work.once * costs.once + together) / 1e3
