"""The floor of a problem: the time of its bytes at the speed of a copy, or of its FLOPs at that of a matmul."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

import primdesc as dnn
from primdesc.bench.operands import on_stream, random_memory
from primdesc.bench.timing import Recording, microseconds

if TYPE_CHECKING:
    from primdesc.bench.peer import Peer

_COPY_BYTES = {"gpu": 512 << 20, "cpu": 64 << 20}
_CPU_MATMUL_SIZE = 1024


@dataclass(frozen=True)
class Rates:
    """What the device reached in this run."""

    copy_bytes_per_second: float  # read and written
    matmul_flops_per_second: float | None  # on a GPU the matmul is the peer's, so without one only bytes count

    def floor_microseconds(self, desc: dnn.PrimitiveDesc) -> float:
        """The least time that the problem could take at these rates."""
        memory: float = desc.query("bytes") / self.copy_bytes_per_second
        arithmetic: float = desc.query("flops") / self.matmul_flops_per_second if self.matmul_flops_per_second else 0
        return max(memory, arithmetic) * 1e6

    def __str__(self) -> str:
        copy = f"copy {self.copy_bytes_per_second / 1e9:,.0f} GB/s"
        if self.matmul_flops_per_second is None:
            return f"{copy}; without a peer no matmul is timed, and the floor counts only bytes"
        return f"{copy}, matmul {self.matmul_flops_per_second / 1e9:,.0f} GFLOP/s"


def measure_rates(stream: dnn.Stream, dtype: str, peer: Peer | None) -> Rates:
    """Time a large copy, and a large matrix product in the arithmetic of `dtype`."""
    if stream.engine.kind == "cpu":
        return Rates(_copy_rate(stream), _numpy_matmul_rate(stream, dtype))
    return Rates(_copy_rate(stream), peer.matmul_flops_per_second(dtype) if peer else None)


def _copy_rate(stream: dnn.Stream) -> float:
    desc = dnn.MemoryDesc((_COPY_BYTES[stream.engine.kind] // 4,), "f32")
    source, target = random_memory(stream, desc), dnn.Memory(desc, stream.engine)

    def copy() -> None:
        with on_stream(stream):
            target.buffer[:] = source.buffer

    return 2 * desc.nbytes / microseconds(stream, Recording(copy)) * 1e6


def _numpy_matmul_rate(stream: dnn.Stream, dtype: str) -> float:
    size = _CPU_MATMUL_SIZE
    left, right = np.random.default_rng(0).random((2, size, size)).astype(np.float64 if dtype == "f64" else np.float32)
    return 2 * size**3 / microseconds(stream, Recording(lambda: left @ right)) * 1e6
