"""The cost model of the wgmma GEMMs. It ranks tilings and splits, and is weighed against other kernel families."""

from typing import NamedTuple

from primdesc.cuda.conv.wgmma_gemm import Pipeline


class Workload(NamedTuple):
    """What the model knows of one way to run a problem."""

    pipeline: Pipeline
    items: int  # tiles, over all phases or splits
    steps: float  # the mean of an item
    load_bytes: float  # the mean of a step
    memory_bytes: int  # that must cross from and to device memory
    partial_bytes: int = 0  # of split-K
    staged_bytes: int = 0  # of temporaries that earlier launches fill
    launches: int = 1
    imbalance: float = 0.0  # steps by which unequal phases keep the last SM busy beyond the mean


class Costs(NamedTuple):
    """Microseconds, unless a ratio. `python -m benchmarks.tilings_fit` fits them."""

    launch: float = 2.0
    extra_launch: float = 1.8
    multiply: float = 0.29  # a step of 128 x 128 over 128 bytes of K, on an otherwise idle GPU
    throttling: float = 0.2  # by how much that slows when every SM draws power
    narrow: float = 0.05  # by how much a warpgroup of 64 columns is slower than one of 256, as it reads A more often
    load: float = 0.008  # a KB from L2 to an SM
    contention: float = 0.1  # by how much that slows when every SM loads
    step: float = 0.08  # the least that a step takes
    latency: float = 0.6  # of a load, which the stages in flight must cover
    store: float = 0.25  # a warpgroup's 64 x 64 results by TMA
    store_by_rows: float = 0.45
    store_slowly: float = 2.0
    memory: float = 0.26  # an MB from or to device memory
    partial: float = 0.35  # an MB of partial sums, written and read again
    staging: float = 0.6  # an MB of a temporary
    overlap: float = 6.0  # the norm in which work that runs side by side adds up


H200 = Costs()


def microseconds(work: Workload, costs: Costs = H200) -> float:
    """The time of the busiest SM or of device memory, whichever is longer, and of the launches around them."""
    tiling, k_bytes, epilogue, device = work.pipeline

    def together(*times: float) -> float:
        return float(sum(time**costs.overlap for time in times) ** (1 / costs.overlap))

    turns = -(-work.items // device.sm_count)
    busy = work.items / (turns * device.sm_count)
    multiply = costs.multiply * tiling.m * tiling.n * k_bytes / 128**3 * (1 + costs.throttling * busy)
    multiply *= 1 + costs.narrow * (256 / tiling.group_columns - 1) / 3
    load = costs.load * work.load_bytes / 1024 * (1 + costs.contention * busy)
    step = together(multiply, load, costs.step, costs.latency / (work.pipeline.stages - 1))

    slab = costs.store if epilogue.by_tma else costs.store_slowly if epilogue.slow_because else costs.store_by_rows
    store = (
        slab * tiling.group_rows * tiling.group_columns / 64**2 * (epilogue.slab_bytes / 2048 if epilogue.by_tma else 1)
    )
    main = work.steps * step
    if tiling.arrangement == "p":
        on_sm = main + store + (turns - 1) * together(main, (main + store) / 2)
    else:
        on_sm = turns * (main + store)
    around = (work.launches - 1) * costs.extra_launch
    around += (work.partial_bytes * costs.partial + work.staged_bytes * costs.staging) / 1e6
    return costs.launch + around + together(on_sm + work.imbalance * step, work.memory_bytes * costs.memory / 1e6)
