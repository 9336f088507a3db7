"""How the rows of kernels/reduce/staged.cu are divided among warps, blocks and clusters."""

from typing import NamedTuple, Self

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.reduce.rows import ceil_log2
from primdesc.cuda.reduce.vectors import Vectors

THREADS = 256
_CLUSTERS = (2, 4, 8)
_LINE_BYTES = 128

# Measured on an H200.
_MIN_GROUP = 4  # fewer threads on neighbouring vectors use a fraction of each memory request
_THREAD_BYTES = 160  # enough to outweigh a thread's set-up and its part in the merge
_TWO_INPUT_THREAD_BYTES = 96  # along a row, where the merge is one sum
_SPLIT_TILE_BYTES = 64 * 1024
_MAX_SPLIT_SLOTS = 16


class Work(NamedTuple):
    """The sizes of a reduction, counted in vectors."""

    length: int  # along the axis
    block: int  # neighbours in memory along a blocked axis, else 0
    columns: int  # side by side in memory; 1 if vectors run along the axis
    outer: int  # the product of the remaining axes
    inputs: int  # tensors
    vector_bytes: int  # of all inputs together
    summary_bytes: int  # of the rows that a vector touches

    @classmethod
    def of(cls, vectors: Vectors) -> Self:
        """Count the rows of `vectors` in those vectors."""
        rows, source = vectors.rows, vectors.rows.inputs[0]
        neighbours = source.dims[1] if vectors.columns else 1
        return cls(
            length=ceil_div(rows.length + vectors.overhang, vectors.along),
            block=source.blocks[0].size // vectors.along if source.blocks and not vectors.columns else 0,
            columns=ceil_div(neighbours, vectors.width),
            outer=rows.count // neighbours,
            inputs=len(rows.inputs),
            vector_bytes=vectors.width * sum(tensor.dtype.itemsize for tensor in rows.inputs),
            summary_bytes=vectors.width // vectors.along * rows.reduction.summary_bytes,
        )


class Tiling(NamedTuple):
    """Groups of `across` by `depth` threads. Rows are cut into `parts`, which are a cluster unless `reads_twice`."""

    work: Work
    across: int
    depth: int
    parts: int = 1
    reads_twice: bool = False

    @property
    def name(self) -> str:
        """The name of the variant, such as 8x32_cluster4."""
        cut = f"_{'split' if self.reads_twice else 'cluster'}{self.parts}" if self.parts > 1 else ""
        return f"{self.across}x{self.depth}{cut}"

    @property
    def slots(self) -> int:
        """The number of vectors that a thread holds."""
        return ceil_div(self.work.length, self.depth * self.parts)

    @property
    def strips(self) -> int:
        """The number of groups that lie side by side."""
        return ceil_div(self.work.columns, self.across)

    @property
    def groups(self) -> int:
        """The number of groups on each part."""
        return self.work.outer * self.strips

    @property
    def blocks(self) -> int:
        """The size of the grid."""
        return ceil_div(self.groups * self.across * self.depth, THREADS) * self.parts

    @property
    def tile_bytes(self) -> int:
        """The shared memory for the slots of a block."""
        return THREADS * self.slots * self.work.vector_bytes

    @property
    def shared_bytes(self) -> int:
        """The shared memory for the slots, and for the table in which the warps of a group merge their summaries."""
        summaries = THREADS // WARP * self.across if self.across * self.depth > WARP else 0
        return self.tile_bytes + summaries * self.work.summary_bytes


def tilings(vectors: Vectors, device: DeviceInfo) -> list[Tiling]:
    """Return the legal tilings, best first. The number of rows decides only a group's depth, which compiles nothing."""
    work = Work.of(vectors)
    side_by_side = min(WARP, 1 << ceil_log2(work.columns))
    across = min(side_by_side, 1 << ceil_log2(_LINE_BYTES * work.inputs // work.vector_bytes))
    clusters = [Tiling(work, across, THREADS // across, size) for size in _CLUSTERS if device.allows_cluster(size)]
    once = [t for t in (_in_a_block(work, across, device), *clusters) if t.shared_bytes <= device.shared_bytes]
    # With two blocks on an SM, one loads while the other computes. Failing that, a smaller tile waits less.
    half = device.shared_bytes_each(2)
    once.sort(key=lambda tiling: max(tiling.shared_bytes, half))

    depth, tile_bytes = THREADS // side_by_side, min(_SPLIT_TILE_BYTES, half)
    slots = min(_MAX_SPLIT_SLOTS, tile_bytes // (THREADS * work.vector_bytes))
    split = Tiling(work, side_by_side, depth, ceil_div(work.length, depth * slots), reads_twice=True)
    return [*once, split] if split.parts > 1 else once


def _in_a_block(work: Work, across: int, device: DeviceInfo) -> Tiling:
    """Return the shallowest group that is deep enough, or a deeper one while that would leave SMs idle."""
    tiling = Tiling(work, across, 1)
    thread_bytes = _TWO_INPUT_THREAD_BYTES if work.inputs == 2 and across == 1 else _THREAD_BYTES
    while tiling.depth < THREADS // across and tiling.slots > 1:
        if work.block:  # shallow groups on neighbouring rows read neighbouring blocks
            is_enough = tiling.depth >= work.block and tiling.shared_bytes <= device.shared_bytes_each(2)
        else:
            is_enough = across * tiling.depth >= _MIN_GROUP and tiling.slots * work.vector_bytes <= thread_bytes
        if is_enough and tiling.blocks >= 2 * device.sm_count:
            break
        tiling = tiling._replace(depth=2 * tiling.depth)
    return tiling
