"""How softmax/teams.cu shares rows out over threads and blocks."""

from typing import NamedTuple

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.ops.softmax.cuda.vectors import Vectors, overhang
from primdesc.ops.softmax.cuda.view import inputs, log2_above, row_count
from primdesc.ops.softmax.problem import SoftmaxProblem

WARP = 32
THREADS = 256
_CLUSTERS = (2, 4, 8)
_LINE_BYTES = 128

# Measured on an H200.
_MIN_TEAM = 4  # fewer threads on neighbouring vectors use a fraction of each memory request
_THREAD_BYTES = 160  # enough to outweigh a thread's set-up and its part in the merge
_BACKWARD_THREAD_BYTES = 96  # along a row, where the merge is one sum
_SPLIT_TILE_BYTES = 64 * 1024
_MAX_SPLIT_SLOTS = 16


class Work(NamedTuple):
    """A problem, counted in vectors."""

    length: int  # along the axis
    block: int  # neighbours in memory along a blocked axis, else 0
    columns: int  # side by side in memory; 1 if vectors run along the axis
    outer: int  # the product of the remaining axes
    inputs: int  # tensors
    vector_bytes: int  # of all inputs together
    summary_bytes: int  # of the rows that a vector touches

    @classmethod
    def of(cls, view: SoftmaxProblem, vectors: Vectors) -> "Work":
        """The work on a problem from `by_rows`."""
        neighbours = view.input.dims[1] if vectors.columns else 1
        return cls(
            length=ceil_div(view.input.dims[0] + overhang(view, vectors), vectors.along),
            block=view.input.blocks[0].size // vectors.along if view.input.blocks and not vectors.columns else 0,
            columns=ceil_div(neighbours, vectors.width),
            outer=row_count(view) // neighbours,
            inputs=len(inputs(view)),
            vector_bytes=vectors.width * sum(tensor.dtype.itemsize for tensor in inputs(view)),
            summary_bytes=vectors.width // vectors.along * 2 * view.math.itemsize,
        )


class Tiling(NamedTuple):
    """Teams of `across` by `depth` threads. Rows are cut into `parts`, which are a cluster unless `reads_twice`."""

    across: int
    depth: int
    parts: int = 1
    reads_twice: bool = False

    @property
    def name(self) -> str:
        """Such as 8x32_cluster4."""
        cut = f"_{'split' if self.reads_twice else 'cluster'}{self.parts}" if self.parts > 1 else ""
        return f"{self.across}x{self.depth}{cut}"

    def slots(self, work: Work) -> int:
        """Vectors that a thread holds."""
        return ceil_div(work.length, self.depth * self.parts)

    def strips(self, work: Work) -> int:
        """Teams side by side."""
        return ceil_div(work.columns, self.across)

    def blocks(self, work: Work) -> int:
        """The size of the grid."""
        return ceil_div(work.outer * self.strips(work) * self.across * self.depth, THREADS) * self.parts

    def tile_bytes(self, work: Work) -> int:
        """The shared memory for the slots of a block."""
        return THREADS * self.slots(work) * work.vector_bytes

    def shared_bytes(self, work: Work) -> int:
        """The slots, then the table in which the warps of a team meet."""
        summaries = THREADS // WARP * self.across if self.across * self.depth > WARP else 0
        return self.tile_bytes(work) + summaries * work.summary_bytes


def tilings(work: Work, device: DeviceInfo) -> list[Tiling]:
    """The legal tilings, best first. The number of rows decides only the depth of a team, which compiles nothing."""
    side_by_side = min(WARP, 1 << log2_above(work.columns))
    across = min(side_by_side, 1 << log2_above(_LINE_BYTES * work.inputs // work.vector_bytes))
    clusters = [Tiling(across, THREADS // across, blocks) for blocks in _CLUSTERS if device.allows_cluster(blocks)]
    once = [t for t in (_in_a_block(work, across, device), *clusters) if t.shared_bytes(work) <= device.shared_bytes]
    # With two blocks on an SM, one loads while the other computes. Failing that, a smaller tile waits less.
    half = device.shared_bytes_each(2)
    once.sort(key=lambda tiling: max(tiling.shared_bytes(work), half))

    depth, tile_bytes = THREADS // side_by_side, min(_SPLIT_TILE_BYTES, half)
    slots = min(_MAX_SPLIT_SLOTS, tile_bytes // (THREADS * work.vector_bytes))
    split = Tiling(side_by_side, depth, ceil_div(work.length, depth * slots), reads_twice=True)
    return [*once, split] if split.parts > 1 else once


def _in_a_block(work: Work, across: int, device: DeviceInfo) -> Tiling:
    """The shallowest team that is deep enough, or a deeper one while that would leave SMs idle."""
    tiling = Tiling(across, 1)
    thread_bytes = _BACKWARD_THREAD_BYTES if work.inputs == 2 and across == 1 else _THREAD_BYTES
    while tiling.depth < THREADS // across and tiling.slots(work) > 1:
        if work.block:  # shallow teams on neighbouring rows read neighbouring blocks
            is_enough = tiling.depth >= work.block and tiling.shared_bytes(work) <= device.shared_bytes_each(2)
        else:
            is_enough = across * tiling.depth >= _MIN_TEAM and tiling.slots(work) * work.vector_bytes <= thread_bytes
        if is_enough and tiling.blocks(work) >= 2 * device.sm_count:
            break
        tiling = tiling._replace(depth=2 * tiling.depth)
    return tiling
