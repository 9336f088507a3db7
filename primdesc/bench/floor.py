"""The floor of a problem: the time of its bytes at the speed of a copy, or of its FLOPs at that of a matmul."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

import primdesc as dnn
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import Axis, Layer, ListedProblem
from primdesc.core.operands import on_stream, random_memory
from primdesc.core.timing import Recording, microseconds

if TYPE_CHECKING:
    from primdesc.bench.peer import Peer

_COPY_BYTES = {"gpu": 512 << 20, "cpu": 64 << 20}
_CPU_MATMUL_SIZE = 1024


@dataclass(frozen=True)
class Rates:
    """The rates that the device reached in this run."""

    copy_bytes_per_second: float  # read and written
    matmul_flops_per_second: float | None  # on a GPU the matmul is the peer's, so without one only bytes count
    arithmetic: str = ""  # of the matmul

    def floor_microseconds(self, nbytes: int, flops: int) -> float:
        """Return the least time that the work could take at these rates."""
        arithmetic = flops / self.matmul_flops_per_second if self.matmul_flops_per_second else 0
        return max(nbytes / self.copy_bytes_per_second, arithmetic) * 1e6

    def __str__(self) -> str:
        copy = f"copy {self.copy_bytes_per_second / 1e9:,.0f} GB/s"
        if self.matmul_flops_per_second is None:
            return f"{copy}; the floor counts only bytes"
        return f"{copy}, {self.arithmetic} matmul {self.matmul_flops_per_second / 1e9:,.0f} GFLOP/s"


def bytes_moved(problem: ListedProblem, desc: dnn.PrimitiveDesc) -> int:
    """Return the bytes that any implementation has to read and write: all but those of src that no tap reaches."""
    nbytes, layer = int(desc.query("bytes")), getattr(problem, "shape", problem)
    if not isinstance(layer, Layer) or layer.transposed or desc.src_desc.is_zero:  # backward data writes them all
        return nbytes
    unread = math.prod(axis.input for axis in layer.axes) - math.prod(map(inputs_read, layer.axes))
    return nbytes - layer.batch * layer.in_channels * unread * int(desc.src_desc.dtype.itemsize)


def inputs_read(axis: Axis) -> int:
    """Return how many inputs some tap reaches."""
    read = np.zeros(axis.input, bool)
    for start in range(-axis.pad_begin, axis.kernel * axis.dilation - axis.pad_begin, axis.dilation):
        first, stop = max(start, start % axis.stride), max(start + axis.output * axis.stride, 0)
        read[first : stop : axis.stride] = True
    return int(read.sum())


def arithmetic_of(settings: Settings) -> str:
    """Return the kind of matmul that bounds a GEMM under these settings."""
    if settings.types.weights.itemsize == 1:
        return "8-bit"
    return "tf32" if settings.types.weights == "f32" and settings.allows_tf32 else settings.types.weights.value


def copy_rate(stream: dnn.Stream) -> float:
    """Return the bytes read and written in a second by a large copy."""
    desc = dnn.MemoryDesc((_COPY_BYTES[stream.engine.kind] // 4,), "f32")
    source, target = random_memory(stream, desc), dnn.Memory(desc, stream.engine)

    def copy() -> None:
        with on_stream(stream):
            target.buffer[:] = source.buffer

    return 2 * desc.nbytes / microseconds(stream, Recording(copy)) * 1e6


def matmul_rate(stream: dnn.Stream, arithmetic: str, peer: "Peer | None") -> float | None:
    """Return the FLOPs in a second of a large matrix product. 8-bit types are taken to be twice as fast as f16."""
    if not arithmetic:
        return None
    if stream.engine.kind == "cpu":
        size, dtype = _CPU_MATMUL_SIZE, np.float64 if arithmetic == "f64" else np.float32
        left, right = np.random.default_rng(0).random((2, size, size)).astype(dtype)
        return 2 * size**3 / microseconds(stream, Recording(lambda: left @ right)) * 1e6
    if peer is None:
        return None
    if arithmetic == "8-bit":
        return 2 * peer.matmul_flops_per_second("f16")
    return peer.matmul_flops_per_second(arithmetic)
