"""The host's time to make each operation's descriptors, and for one call on the GPU beside its peers.

    python -m benchmarks.host_time [--all]

Descriptors are those of the built-in lists in f16, each made once. Without `--all`, a backward pass takes an even
sample of them. With no GPU they are planned for an H200, and no call is timed. The call's problem is small, and calls
come in bursts that the launch queue can hold, so the host never waits for the GPU.
"""

import argparse
import contextlib
import functools
import gc
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

import primdesc as dnn
from primdesc import functional
from primdesc.bench import describe
from primdesc.bench.lists import BUILT_IN, read_source
from primdesc.cuda.plan.device import H200
from primdesc.engine.planning import planning_engine
from primdesc.ops.registry import operations

BURST, BURSTS = 100, 11
SAMPLE = 20  # problems of a backward pass, at most
BARE = 'extern "C" __global__ void bare(const void* src, const void* weights, void* dst, int count) {}'


@functools.cache
def jobs(kind: str) -> list:
    """Return the jobs of one operation in its built-in lists."""
    names = (name for name, path in BUILT_IN.items() if path.parent.parent == operations()[kind].folder)
    return [job for name in names for job in read_source(name, {"dt": "f16"}).jobs if job.operation.kind == kind]


def listed(kind: str, direction: str | None, takes_all: bool) -> Iterator[dnn.PrimitiveDesc]:
    """Yield the problems of one operation on the CPU engine, which plans nothing, in their own direction or another."""
    step = 1 if takes_all or direction is None else len(jobs(kind)) // SAMPLE + 1
    for job in jobs(kind)[::step]:
        if direction is None or "dir" in job.operation.setting_options:
            settings = replace(job.settings, direction=direction or job.settings.direction)
            with contextlib.suppress(dnn.UnimplementedError):  # it has no such direction
                yield describe(dnn.Engine("cpu"), job.problem, settings)


def recent_results() -> list:
    """Return primdesc's bounded caches. Listing a problem fills some, which must not help when it is timed."""
    caches = (each for each in gc.get_objects() if type(each) is type(jobs))
    return [each for each in caches if each.__module__.startswith("primdesc") and each.cache_info().maxsize]


def print_descriptors(engine: dnn.Engine, takes_all: bool) -> None:
    """Print a line for each operation and direction. The first problem is set apart, as it may import the planners."""
    kinds, caches = operations(), recent_results()
    headings = "".join(f"{each:>9}" for each in ("problems", "first", "median", "mean", "worst", "built"))
    print(f"{'A new descriptor, in us':<36}{headings}")
    for kind, direction in itertools.product(kinds, (None, "BWD_D", "BWD_W")):
        problems, times, with_launches = dict.fromkeys(listed(kind, direction, takes_all)), [], []
        for cache in caches:
            cache.cache_clear()
        for on_cpu in problems:
            start = time.thread_time()
            desc = on_cpu.replace(engine=engine)
            times.append(time.thread_time() - start)
            _ = desc.resolved.choice.plan.launches
            with_launches.append(time.thread_time() - start)
        if times:
            rest = times[1:] or times
            seconds = times[0], statistics.median(rest), statistics.fmean(rest), max(rest)
            figures = "".join(f"{1e6 * each:9.0f}" for each in (*seconds, statistics.median(with_launches)))
            print(f"{kind + ' ' + (direction or ''):<36}{len(times):9}{figures}", flush=True)
    print("`built` is the median with the plan's launches too, which may otherwise wait for the `Primitive`.")


def microseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Return the median over bursts, which the calls take in turn."""
    import torch

    times: dict[str, list[float]] = {name: [] for name in calls}
    for _, (name, call) in itertools.product(range(BURSTS), calls.items()):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(BURST):
            call()
        times[name].append((time.perf_counter() - start) * 1e6 / BURST)
    return {name: statistics.median(bursts) for name, bursts in times.items()}


def print_calls(engine: dnn.Engine) -> None:
    """Print a line for each way to call."""
    import cupy
    import torch

    import primdesc.torch

    torch.backends.cudnn.benchmark = True
    x, w, y, other = (
        torch.randn(shape, device="cuda", dtype=torch.float16).to(memory_format=torch.channels_last)
        for shape in ((1, 64, 14, 14), (64, 64, 3, 3), (1, 64, 14, 14), (1, 64, 14, 14))
    )
    tensors = {"src": x, "weights": w, "dst": y}
    arrays = {name: cupy.from_dlpack(tensor) for name, tensor in tensors.items()}
    memories = {name: dnn.Memory.wrap(tensor) for name, tensor in tensors.items()}
    descs = {name: memory.desc for name, memory in memories.items()}
    desc, stream = dnn.ConvolutionForwardDesc(engine, **descs, padding=1), dnn.Stream(engine)
    conv = dnn.Primitive(desc)
    bound, outputs = conv.bind(**memories), itertools.cycle([y, other])
    bare, bare_arguments = cupy.RawKernel(BARE, "bare"), (*arrays.values(), np.int32(0))
    leaves = x.clone().requires_grad_(), w.clone().requires_grad_()

    times = microseconds(
        {
            "bare RawKernel": lambda: bare((1,), (32,), bare_arguments),
            "bound call": lambda: bound(stream),
            "torch.conv2d": lambda: torch.conv2d(x, w, None, 1, 1),
            "execute, memories": lambda: conv.execute(stream, **memories),
            "execute, CuPy": lambda: conv.execute(stream, **arrays),
            "execute, PyTorch": lambda: conv.execute(stream, **tensors),
            "execute, PyTorch, alternating dst": lambda: conv.execute(stream, src=x, weights=w, dst=next(outputs)),
            "functional.conv, CuPy": lambda: functional.conv(arrays["src"], arrays["weights"], padding=1),
            "functional.conv, PyTorch": lambda: functional.conv(x, w, padding=1),
            "torch.conv2d and gradients": lambda: torch.autograd.grad(torch.conv2d(*leaves, None, 1, 1), leaves, y),
            "primdesc.torch.conv and gradients": lambda: torch.autograd.grad(
                primdesc.torch.conv(*leaves, padding=1), leaves, y
            ),
            "bind": lambda: conv.bind(**memories),
        }
    )
    print(f"{engine.info['name']}: {desc.query('variant')}, {len(desc.resolved.choice.plan.launches)} launch(es)")
    for name, value in times.items():
        print(f"{name:<36}{value:8.1f} us")


def main() -> None:
    """Print both tables, or with no GPU the first."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--all", action="store_true", help="time every listed problem in the backward passes too")
    takes_all = parser.parse_args().all
    try:
        engine = dnn.Engine("gpu")
    except dnn.DeviceError:
        print_descriptors(planning_engine(H200), takes_all)
    else:
        print_descriptors(engine, takes_all)
        print_calls(engine)


if __name__ == "__main__":
    main()
