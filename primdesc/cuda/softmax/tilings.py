"""How softmax/teams.cu shares rows out over threads and blocks."""

from collections.abc import Iterator
from typing import NamedTuple

from primdesc.cuda.device import DeviceInfo
from primdesc.cuda.softmax.vectors import Vectors, overhang
from primdesc.cuda.softmax.view import inputs, log2_above, row_count
from primdesc.problems import SoftmaxProblem

WARP = 32
_CLUSTERS = (2, 4, 8)
_RESERVED_BYTES = 1024  # of shared memory, by the driver for each block


class Work(NamedTuple):
    """A problem, counted in vectors."""

    length: int  # along the axis
    columns: int  # side by side in memory; 1 if vectors run along the axis
    outer: int  # the product of the remaining axes
    vector_bytes: int  # of all inputs together
    summary_bytes: int  # of the rows that a vector touches

    @classmethod
    def of(cls, view: SoftmaxProblem, vectors: Vectors) -> "Work":
        """The work on a problem from `by_rows`."""
        neighbours = view.input.dims[1] if vectors.columns else 1
        return cls(
            length=-(-(view.input.dims[0] + overhang(view, vectors)) // vectors.along),
            columns=-(-neighbours // vectors.width),
            outer=row_count(view) // neighbours,
            vector_bytes=vectors.width * sum(tensor.dtype.itemsize for tensor in inputs(view)),
            summary_bytes=vectors.width // vectors.along * 2 * view.math.itemsize,
        )


class Tiling(NamedTuple):
    """Teams of `across` by `depth` threads. Rows are cut into `parts`, which are a cluster unless `reads_twice`."""

    threads: int
    across: int
    depth: int
    parts: int = 1
    reads_twice: bool = False

    @property
    def name(self) -> str:
        """Such as 256t_8x32_cluster4."""
        cut = f"_{'split' if self.reads_twice else 'cluster'}{self.parts}" if self.parts > 1 else ""
        return f"{self.threads}t_{self.across}x{self.depth}{cut}"

    def slots(self, work: Work) -> int:
        """Vectors that a thread holds."""
        return -(-work.length // (self.depth * self.parts))

    def strips(self, work: Work) -> int:
        """Teams side by side."""
        return -(-work.columns // self.across)

    def blocks(self, work: Work) -> int:
        """The size of the grid."""
        return -(-work.outer * self.strips(work) * self.across * self.depth // self.threads) * self.parts

    def tile_bytes(self, work: Work) -> int:
        """The shared memory for the slots of a block."""
        return self.threads * self.slots(work) * work.vector_bytes

    def shared_bytes(self, work: Work) -> int:
        """The slots, then the table in which the warps of a team meet."""
        summaries = self.threads // WARP * self.across if self.across * self.depth > WARP else 0
        return self.tile_bytes(work) + summaries * work.summary_bytes


def every(work: Work, device: DeviceInfo) -> Iterator[Tiling]:
    """SWEEP"""
    widest = min(WARP, 1 << log2_above(work.columns))
    for threads in (128, 256, 512):
        for across in (a for a in (1, 2, 4, 8, 16, 32) if min(widest, 2) <= a <= widest):
            depth = threads // across
            options = [Tiling(threads, across, 1 << d) for d in range(log2_above(depth) + 1)]
            if device.sm >= 90:
                options += [Tiling(threads, across, depth, c) for c in _CLUSTERS]
            for size in (16384, 32768, 65536):
                slots = max(1, size // (threads * work.vector_bytes))
                parts = -(-work.length // (slots * depth))
                if parts > 1:
                    options.append(Tiling(threads, across, depth, parts, True))
            yield from (t for t in options if t.shared_bytes(work) <= device.shared_bytes)


def tilings(work: Work, device: DeviceInfo) -> Iterator[Tiling]:
    """SWEEP"""

    def cost(t: Tiling) -> tuple[float, ...]:
        return (
            t.reads_twice or t.tile_bytes(work) > 80000,
            not t.reads_twice,
            t.parts > 1,
            t.threads == 512,
            t.across < min(8, work.columns),
            abs(t.tile_bytes(work) - 24000),
        )

    yield from sorted(every(work, device), key=cost)
