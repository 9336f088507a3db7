"""Time and peak memory of each job at a usual size and at ten times that. It needs no GPU.

    python -m benchmarks.scaling [part of a name]

It fails if either grows more than 15-fold. The time is the least CPU time of several runs on one thread, and the
memory is what Python and NumPy report to tracemalloc.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # before NumPy is imported: BLAS's threads spin while they wait

import contextlib
import io
import itertools
import json
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import primdesc as dnn
from primdesc import cli
from primdesc.bench import describe, read_source
from primdesc.core import tuning_file
from primdesc.core.operands import random_operands
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.engine.planning import planning_engine

MOST_GROWTH = 15
TURNS = 3  # of the two sizes, as a machine's speed drifts
CPU = dnn.Engine("cpu")
H200 = planning_engine(DeviceInfo(sm=90, sm_count=132, shared_bytes=232448))
LOG_LINE = (
    "onednn_verbose,v1,primitive,exec,cpu,convolution,jit:avx2,forward_training,src:f32::blocked:acdb::f0 "
    "wei:f32:a:blocked:Acdb8a::f0 dst:f32::blocked:acdb::f0,attr-post-ops:eltwise_relu,alg:convolution_direct,"
    "mb{}_ic64oc64_ih56oh56kh3sh1dh0ph1_iw56ow56kw3sw1dw0pw1,0.25\n"
)

_BATCHES = itertools.cycle(range(32, 64))

Work = Callable[[], object]


def reading(text: str) -> Work:
    """Prepare the reading of a list or a log."""
    Path("list").write_text(text)
    return partial(read_source, "list")


def problems(count: int, between: str) -> Work:
    """Prepare the reading of a list of distinct problems."""
    return reading(between.join(f"mb{n + 1}ic64ih56oc64kh3ph1" for n in range(count)))


def nested_files(count: int) -> Work:
    """Prepare the reading of one file that includes the others."""
    for n in range(count):
        Path(f"part{n}").write_text(f"--mb={n} ic64ih56oc64kh3ph1")
    return reading("\n".join(f"--batch=part{n}" for n in range(count)))


def tuning(count: int) -> Work:
    """Prepare the storing and finding of one more winner."""
    entries = {f"problem {n:<300}": {"variant": "cuda:wgmma", "microseconds": 1.5} for n in range(count)}
    tuning_file.path().write_text(json.dumps({"format": tuning_file.FORMAT, "version": 1, "devices": {"a": entries}}))
    problem = dnn.SoftmaxForwardDesc(CPU, src=dnn.MemoryDesc((2, 3), "f32"), impl="cpu:numpy").resolved.problem
    return lambda: (tuning_file.store(CPU.backend, problem, "cpu:numpy", 1), tuning_file.winner(CPU.backend, problem))


def command(line: str) -> None:
    """Run `primdesc`, which must succeed."""
    with contextlib.redirect_stdout(io.StringIO()):
        if status := cli.main(line.split()):
            sys.exit(status)


def reports(count: int) -> Work:
    """Prepare the merging of a report."""
    command("bench --softmax 2x3 --engine=cpu --no-peer --json=report")
    report = json.loads(Path("report").read_text())
    report["results"] = [{**report["results"][0], "name": f"layer{n}"} for n in range(count)]
    Path("report").write_text(json.dumps(report))
    return partial(command, "bench --merge report --json merged")


def checkpoint(suffix: str, count: int) -> Work:
    """Prepare the reordering of small tensors. As .safetensors they have a record."""
    np.savez("made.npz", **{f"layer{n}.weight": np.ones((16, 16, 3, 3), np.float32) for n in range(count)})
    command(f"reorder made.npz in{suffix} --from oihw --to hwio")
    return partial(command, f"reorder in{suffix} out{suffix} --from hwio --to OIhw8i8o")


def describing(engine: dnn.Engine, line: str, n: int) -> Callable[[], dnn.PrimitiveDesc]:
    """Prepare the describing of a line of a list, with `n` for `{n}`, and that many post-ops for `{chain}`."""
    chain = "+".join((["add:f32:per_oc", "relu", "mul:f16:per_tensor"] * 10)[:n])
    Path("list").write_text(line.format(n=n, chain=chain))
    (job,) = read_source("list", {"dt": "f32" if engine is CPU else "f16", "stag": "axb"}).jobs
    return partial(describe, engine, job.problem, job.settings)


def planning(line: str, n: int) -> Work:
    """Prepare planning. Each call has another batch size, so that no planner's cache answers."""
    calls = iter([describing(H200, f"--mb={next(_BATCHES)} {line}", n) for _ in range(4)])
    return lambda: next(calls)()


def executing(line: str, n: int) -> Work:
    """Prepare an execution on the CPU engine."""
    stream, desc = dnn.Stream(CPU), describing(CPU, line, n)()
    return partial(dnn.Primitive(desc).execute, stream, **random_operands(stream, desc))


# Each with its usual size.
JOBS: dict[str, tuple[Callable[[int], Work], int]] = {
    "List: lines": (partial(problems, between="\n"), 1000),
    "List: continued lines": (partial(problems, between=" \\\n"), 1000),
    "List: nested files": (nested_files, 100),
    "Log: lines": (lambda n: reading("".join(LOG_LINE.format(i % 50 + 1) for i in range(n))), 10_000),
    "Log: distinct problems": (lambda n: reading("".join(map(LOG_LINE.format, range(1, n + 1)))), 300),
    "Tuning file: entries": (tuning, 1000),
    "Report: results": (reports, 300),
    "`.safetensors`: tensors": (partial(checkpoint, ".safetensors"), 300),
    "`.npz`: tensors": (partial(checkpoint, ".npz"), 300),
    "CPU convolution: batch": (partial(executing, "mb{n}ic64ih56oc64kh3ph1"), 4),
    "CPU convolution: channels": (partial(executing, "mb2ic{n}ih28oc64kh3ph1"), 256),
    "CPU convolution: groups": (partial(executing, "g{n}mb2ic{n}ih28oc{n}kh3ph1"), 256),
    "CPU convolution: taps": (partial(executing, "mb1ic4iw20000ow20000oc4kw{n}"), 101),
    "CPU convolution: post-ops": (partial(executing, "--attr-post-ops={chain} mb4ic16ih56oc64kh1"), 3),
    "CPU backward data: width": (partial(executing, "--dir=BWD_D mb2ic32ih56kh3sh2ph1iw{n}kw3sw2pw1oc32"), 224),
    "CPU backward data: taps": (partial(executing, "--dir=BWD_D mb1ic4iw20000ow20000oc4kw{n}"), 101),
    "CPU backward weights: batch": (partial(executing, "--dir=BWD_W mb{n}ic64ih56oc64kh3ph1"), 4),
    "CPU pooling: taps": (partial(executing, "--pool mb2ic16iw10000ow10000kw{n}"), 9),
    "CPU pooling backward: taps": (partial(executing, "--pool --dir=BWD_D mb2ic4iw10000ow10000kw{n}"), 101),
    "CPU softmax: row": (partial(executing, "--softmax 16x{n}"), 50_000),
    "CPU reorder: channels": (partial(executing, "--reorder --dtag=aBx16b 8x{n}x56x56"), 64),
    "Planning: width": (partial(planning, "ic64ih224kh3ph1iw{n}kw3pw1oc64"), 224),
    "Planning: channels": (partial(planning, "ic{n}ih14oc512kh3ph1"), 2048),
    "Planning: taps": (partial(planning, "ic16iw20000oc16kw{n}"), 101),
    "Planning: depthwise taps": (partial(planning, "g64ic64oc64ih512kh31ph15iw512kw{n}"), 31),
    "Planning: groups": (partial(planning, "g{n}ic{n}ih14oc{n}kh3ph1"), 2048),
    "Planning: post-ops": (partial(planning, "--attr-post-ops={chain} ic64ih56oc64kh3ph1"), 3),
    "Planning backward data: stride": (partial(planning, "--dir=BWD_D ic64ih8kh3iw900kw3sw{n}oc64"), 3),
    "Planning backward weights: taps": (partial(planning, "--dir=BWD_W ic16iw20000oc16kw{n}"), 101),
    "Planning pooling: taps": (partial(planning, "--pool --dir=BWD_D ic64ih8kh3iw2000kw{n}"), 9),
    "Planning softmax: row": (partial(planning, "--softmax 16x{n}"), 50_000),
    "Planning reorder: remap": (partial(planning, "--reorder --remap=reverse --dtag=aBx4b 8x8x{n}"), 200),
}


def measure(prepare: Callable[[int], Work], size: int) -> tuple[float, float]:
    """Return the milliseconds and the MB that a job takes."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["PRIMDESC_TUNING_FILE"] = str(Path(folder, "tuning.json"))
        work, seconds = prepare(size), []
        for _ in range(3):
            start = time.process_time()
            work()
            seconds.append(time.process_time() - start)
        tracemalloc.start()
        work()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return min(seconds) * 1e3, peak / 1e6


def main() -> int:
    """Print a row of a Markdown table for each job."""
    wanted, worst = " ".join(sys.argv[1:]), 0.0
    print("| Job: what grows | Usual | ms | ms at 10x | MB | MB at 10x |\n| --- | --- | --- | --- | --- | --- |")
    for name, (prepare, size) in JOBS.items():
        if wanted in name:
            turns = [(*measure(prepare, size), *measure(prepare, 10 * size)) for _ in range(TURNS)]
            ms, mb, more_ms, more_mb = map(min, zip(*turns, strict=True))
            print(f"| {name} | {size:,} | {ms:.1f} | {more_ms:.1f} | {mb:.2f} | {more_mb:.2f} |", flush=True)
            worst = max(worst, more_ms / ms, more_mb / mb)
    print(f"The most that anything grew is {worst:.1f}-fold; the limit is {MOST_GROWTH}.")
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
