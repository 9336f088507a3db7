"""Threads that share primitives, and processes that share an empty kernel cache, against serial results.

    python -m benchmarks.concurrency

8 threads on 8 streams make 10,000 executions, each into new memory, and every result is compared bit for bit. It fails
on a difference, or if memory grows after the first fifth. The figure for the whole GPU counts other processes too.
"""

import hashlib
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import primdesc as dnn

WORKERS, ROUNDS, EXECUTIONS = 8, 10, 10_000
INPUT_SETS = 2  # of each thread, so that a result that is left over from the execution before shows
FLAT_MIB = 16


def problems(engine: dnn.Engine, side: int = 28) -> list[dnn.PrimitiveDesc]:
    """Return one of each operation. On a GPU the convolutions borrow a scratchpad, and the reorder has a table."""
    x, planar = (dnn.MemoryDesc((4, 64, side, side), "f16", tag) for tag in ("nhwc", "nchw"))
    w = dnn.MemoryDesc((64, 64, 3, 3), "f16", "oihw")
    return [
        dnn.ConvolutionForwardDesc(engine, src=planar, weights=w, padding=1),
        dnn.ConvolutionBackwardWeightsDesc(engine, src=x, diff_weights=w, diff_dst=x, padding=1),
        dnn.SoftmaxForwardDesc(engine, src=x, axis=1),
        dnn.PoolingForwardDesc(engine, src=x, algorithm="pooling_max", kernel=3, prop_kind="forward_inference"),
        dnn.ReorderDesc(engine, src=planar, dst=x, spatial_remap=range(side * side)[::-1]),
    ]


class Job:
    """A primitive with random inputs of its own."""

    def __init__(self, primitive: dnn.Primitive, seed: int) -> None:
        desc, random = primitive.desc, np.random.default_rng(seed)
        self._primitive, self._output = primitive, "dst" if "dst" in desc.arguments else "diff_weights"
        self._inputs = {
            name: dnn.reorder(random.standard_normal(tensor.dims, np.float32), tensor, desc.engine)
            for name, tensor in desc.arguments.items()
            if name != self._output
        }

    def start(self, stream: dnn.Stream, bound: bool = False) -> dnn.Memory:
        """Queue the work, and return the new memory that it fills."""
        result = dnn.Memory(self._primitive.desc.arg_desc(self._output), stream.engine)
        if bound:
            self._primitive.bind(**self._inputs, **{self._output: result})(stream)
        else:
            self._primitive.execute(stream, **self._inputs, **{self._output: result})
        return result


def content(memory: dnn.Memory, stream: dnn.Stream) -> bytes:
    """Return a memory's bytes, once the work on `stream` is done."""
    flat = dnn.Memory(dnn.MemoryDesc((memory.desc.nbytes,), "u8"), memory.engine, memory.buffer)
    return flat.read(stream).tobytes()


def thread_rounds(descs: Sequence[dnn.PrimitiveDesc], rounds: int, bursts: int) -> Iterator[list[bool]]:
    """Give for each round whether each result was the serial one. A burst queues every primitive, then reads."""
    engine, primitives = descs[0].engine, [dnn.Primitive(desc) for desc in descs]
    jobs = [[Job(primitive, seed) for primitive in primitives] for seed in range(WORKERS * INPUT_SETS)]
    alone = dnn.Stream(engine)
    serial = [[content(job.start(alone), alone) for job in burst] for burst in jobs]
    streams, together = [dnn.Stream(engine, own=True) for _ in range(WORKERS)], threading.Barrier(WORKERS)

    def work(thread: int) -> list[bool]:
        together.wait()
        verdicts = []
        for burst in range(bursts):
            which = thread * INPUT_SETS + burst % INPUT_SETS
            results = [job.start(streams[thread], bound=burst % 3 == 1) for job in jobs[which]]
            pairs = zip(results, serial[which], strict=True)
            verdicts += [content(result, streams[thread]) == wanted for result, wanted in pairs]
        return verdicts

    with ThreadPoolExecutor(WORKERS) as pool:
        for _ in range(rounds):
            yield [verdict for verdicts in pool.map(work, range(WORKERS)) for verdict in verdicts]


class Report(NamedTuple):
    """The record of what one process did."""

    digest: str
    compiled: int


def _in_a_process(descs: Sequence[dnn.PrimitiveDesc]) -> Report:
    stream = dnn.Stream(descs[0].engine)
    results = [content(Job(dnn.Primitive(desc), seed=0).start(stream), stream) for desc in descs]
    return Report(hashlib.sha256(b"".join(results)).hexdigest(), dnn.kernel_cache_info().compiled)


def _start_together(cache: str, together: threading.Barrier) -> None:
    os.environ["PRIMDESC_CACHE_DIR"] = cache
    dnn.Engine()
    together.wait(timeout=300)


def processes(descs: Sequence[dnn.PrimitiveDesc], cache: str, count: int) -> list[Report]:
    """Run the problems in `count` new processes at once, with the folder `cache` as their kernel cache."""
    context = multiprocessing.get_context("spawn")
    start = cache, context.Barrier(count)
    with ProcessPoolExecutor(count, context, _start_together, start) as pool:
        return list(pool.map(_in_a_process, [descs] * count))


def memory_mib(engine: dnn.Engine) -> dict[str, float]:
    """Return what the process, CuPy's pool and the whole GPU have in use."""
    used = {"host": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")}
    if engine.kind == "gpu":
        import cupy

        free, total = cupy.cuda.runtime.memGetInfo()
        used |= {"pool": cupy.get_default_memory_pool().total_bytes(), "whole GPU": total - free}
    return {name: nbytes / 2**20 for name, nbytes in used.items()}


def check_threads(engine: dnn.Engine) -> bool:
    """Print a line for each round."""
    descs, verdicts, memory = problems(engine), [], []
    start = time.perf_counter()
    for latest in thread_rounds(descs, ROUNDS, EXECUTIONS // (ROUNDS * WORKERS * len(descs))):
        verdicts += latest
        memory.append(memory_mib(engine))
        sizes = ", ".join(f"{name} {mib:.1f} MiB" for name, mib in memory[-1].items())
        print(f"{len(verdicts):6} executions, {verdicts.count(False)} differ; {sizes}", flush=True)
    growth = {name: mib - memory[ROUNDS // 5 - 1][name] for name, mib in memory[-1].items()}
    grown = ", ".join(f"{name} {mib:+.1f} MiB" for name, mib in growth.items())
    print(f"{WORKERS} threads, {time.perf_counter() - start:.1f} s; after the first fifth: {grown}", flush=True)
    return all(verdicts) and max(growth.values()) < FLAT_MIB


def check_processes(engine: dnn.Engine) -> bool:
    """Print a line for the processes on an empty cache, and one for a later process."""
    descs = problems(engine)
    serial = _in_a_process(descs).digest
    with tempfile.TemporaryDirectory() as cache:
        first = processes(descs, cache, WORKERS)
        files = [path.suffix for path in Path(cache).iterdir()]
        (later,) = processes(descs, cache, 1)
    differ = sum(report.digest != serial for report in first)
    print(f"{WORKERS} processes on an empty cache: {differ} differ; compiled {[report.compiled for report in first]}")
    print(f"They left {len(files)} files, of which {files.count('.kernel')} are kernels")
    print(f"A later process: {int(later.digest != serial)} differ; compiled {later.compiled}")
    return not differ and later == (serial, 0) and set(files) <= {".kernel"}


def main() -> None:
    """Run both checks on the GPU, or without one on the CPU."""
    engine = dnn.Engine()
    print(engine.info["name"], flush=True)
    if not all([check_threads(engine), check_processes(engine)]):
        sys.exit("a result differs, memory grew, or the cache is not as it should be")


if __name__ == "__main__":
    main()
