"""The cost model of the wgmma GEMMs. It ranks tilings and splits, and is weighed against other kernel families."""

from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.gemm.wgmma.pipeline import SLICE, Pipeline, slice_channels

_LINE_BYTES = 128
_SHORT_SUM_STEPS = 32


class Workload(NamedTuple):
    """What the model knows of one way to run a problem."""

    pipeline: Pipeline
    items: int  # tiles, over all phases or splits
    steps: float  # the mean of an item
    load_rows: float  # that the mean step loads
    memory_bytes: int  # that must cross from and to device memory
    partial_bytes: int = 0  # of split-K
    splits: int = 0
    staged_bytes: int = 0  # of temporaries that earlier launches fill
    launches: int = 1
    imbalance: float = 0.0  # steps by which unequal phases keep the last SM busy beyond the mean
    copies: float = 0.0  # instructions with which the producer warps copy a step
    straddling_rows: float = 0.0  # of `load_rows`, those that lie in two cache lines
    rereads: float = 0.0  # of each cache line of the weights, by all SMs together
    streamed_bytes: int = 0  # of weights too large for L2, which each further wave of tiles reads again
    stored_lines: float = 0.0  # the cache lines that an item writes to, once for each store
    idle_sms: int = 0
    repeated_rows: float = 0.0  # of `load_rows`, those that another tap of the same step has only just asked for
    stores_a_matrix: bool = False  # the results are whole rows in memory, with no pixels or taps to find


class Costs(NamedTuple):
    """Microseconds, unless a ratio. These are an H200's; `python -m benchmarks.tilings_fit` fits them."""

    launch: float = 1.39
    extra_launch: float = 1.58
    multiply: float = 0.263  # a step of 128 x 128 over 128 bytes of K, on an otherwise idle GPU
    throttling: float = 0.217  # by how much that slows when every SM draws power
    narrow: float = 0.139  # by how much a warpgroup of 64 columns is slower than one of 128, as it reads A more often
    load: float = 0.0299  # 100 rows of a tile, from L2 to an SM, however short they are
    contention: float = 1.37  # by how much that slows when every SM loads
    crowding: float = 0.65  # and more in clusters, whose SMs lie side by side and load different rows
    straddle: float = 1.18  # by how much a row in two cache lines takes longer
    repeat: float = 1.12  # by how much a repeated row takes longer
    reread: float = 0.00209  # one of the reads of the same cache line, which L2 serves one after another
    line: float = 0.219  # 100 stores to a cache line
    copy: float = 0.00412  # that it adds to a step for each instruction with which the producer warps copy
    step: float = 0.097  # the least that a step takes
    latency: float = 0.844  # of a load, which the stages in flight must cover
    tile: float = 0.36  # finding a tile, and draining its last step
    store: float = 0.245  # a warpgroup's 64 x 64 results by TMA: 16-bit, 32-bit, and 8-bit with their scales
    store_wide: float = 0.286
    store_bytes: float = 0.508
    store_sliced: float = 0.261  # and by slices, of which each instruction of a thread adds
    store_vector: float = 0.0119
    store_scattered: float = 3.6  # where they are phases of a channels-first output
    store_in_cluster: float = 0.577
    cluster: float = 0.357  # its launch and its barriers
    cluster_block: float = 0.0292  # more for each of its blocks, when every SM is busy
    cluster_step: float = 0.1  # and for each step of a long sum
    store_matrix: float = 0.5
    store_by_rows: float = 1.5
    store_slowly: float = 2.45
    memory: float = 0.225  # an MB from or to device memory
    written: float = 0.0132  # more for an MB of cache lines that are written
    exposed: float = 0.612  # the share of one tile's time in which device memory idles, at the start and the end
    partial: float = 0.267  # an MB of partial sums, written and read again
    split: float = 0.00877  # that each split adds, however few sums it has
    streaming: float = 0.05  # an MB of weights that are read again, most of which the stages hide
    staging: float = 0.537  # an MB of a temporary
    overlap: float = 3.86  # the norm in which work that runs side by side adds up


H200 = Costs()


def microseconds(work: Workload, costs: Costs = H200) -> float:
    """The time of the busiest SM or of device memory, whichever is longer, and of the launches around them."""
    tiling, k_bytes, epilogue, device, *_ = work.pipeline

    def together(*times: float) -> float:
        return float(sum(time**costs.overlap for time in times) ** (1 / costs.overlap))

    turns = ceil_div(work.items, device.sm_count - work.idle_sms)
    busy = work.items / (turns * device.sm_count)
    multiply = costs.multiply * tiling.m * tiling.n * k_bytes / 128**3 * (1 + costs.throttling * busy)
    multiply *= 1 + costs.narrow * max(128 / tiling.group_columns - 1, 0)
    crowded = busy * (1 + costs.crowding * (epilogue.cluster > 1))
    rows = work.load_rows + costs.straddle * work.straddling_rows + costs.repeat * work.repeated_rows
    load = costs.load * rows / 100 * (1 + costs.contention * crowded) + costs.copy * work.copies
    step = together(multiply, load, costs.step, costs.latency / (work.pipeline.stages - 1))
    main = work.steps * step
    slabs = tiling.group_rows * tiling.group_columns / 64**2
    if epilogue.cluster > 1:  # what limits it is the SM's link to the others
        slabs = tiling.m * tiling.n / 64**2 * (1 - 1 / epilogue.cluster)
    store = costs.tile + _slab_cost(work, costs) * slabs
    later_turn = together(main, (main + store) / 2) if tiling.arrangement == "p" else main + store
    on_sm = main + store + (turns - 1) * later_turn + work.imbalance * step
    on_link = turns * (work.steps * load + work.stored_lines * costs.line / 100)  # which loads and stores share

    in_memory = work.memory_bytes * costs.memory / 1e6 + costs.exposed * (min(main, 8 * step) + store)
    in_memory += work.items * work.stored_lines * _LINE_BYTES * costs.written / 1e6
    around = (work.launches - 1) * costs.extra_launch
    if epilogue.cluster > 1:
        late_steps = max(work.steps - _SHORT_SUM_STEPS, 0)
        around += costs.cluster + (costs.cluster_block * epilogue.cluster + costs.cluster_step * late_steps) * busy
    around += work.splits * costs.split + work.streamed_bytes * costs.streaming / 1e6
    around += (work.partial_bytes * costs.partial + work.staged_bytes * costs.staging) / 1e6
    return costs.launch + around + together(max(on_sm, on_link), in_memory, work.rereads * costs.reread)


def unshared_rows(other_channels: int, taps: int, depth: int) -> float:
    """What unfolded rows cost beyond others, where one slice holds all channels of the other side.

    No other SM then asks L2 for the same rows at the same time. With a `depth` of taps, they also lie far apart.
    """
    return (other_channels <= SLICE and taps > 1) * (1.5 if depth > 1 else 1.0)


def slice_loads(channels: int) -> float:
    """The cost of loading `channels`, counted in full slices. TMA is slower on one that it fills with zeros."""
    width = slice_channels(channels)
    return channels // width + (1 + 3 * (1 - channels % width / width) if channels % width else 0)


def _slab_cost(work: Workload, costs: Costs) -> float:
    epilogue = work.pipeline.epilogue
    if epilogue.by_tma:
        return {1024: costs.store_bytes, 2048: costs.store, 4096: costs.store_wide}[epilogue.slab_bytes]
    if epilogue.cluster > 1:
        return costs.store_in_cluster
    if epilogue.sliced and epilogue.sliced.has_gaps:
        return costs.store_scattered
    if epilogue.sliced:
        return costs.store_sliced + costs.store_vector * 32 / epilogue.sliced.width
    if work.stores_a_matrix:
        return costs.store_matrix
    return costs.store_slowly if epilogue.slow_because else costs.store_by_rows
