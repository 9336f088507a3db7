"""Filling the disk cache with many kernels at once. NVRTC's threads wait for one another, so it takes processes."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from primdesc.base.errors import Error
from primdesc.cuda.jit import cache, compiler
from primdesc.cuda.plan.plan import Kernel

_FEWEST_KERNELS = 3  # starting a process costs about as much as compiling one
_PATIENCE_SECONDS = 2  # before a terminal shows progress


def precompile(kernels: Iterable[Kernel], arch: str, known: Container[str] = (), shows_progress: bool = False) -> None:
    """Compile the kernels whose keys are neither `known` nor in the cache. One that fails does so where it is used."""
    keys = {kernel: compiler.cache_key(kernel, arch) for kernel in kernels}
    missing = [kernel for kernel, key in keys.items() if key not in known and not cache.has(key)]
    count = min(_usable_cores(), len(missing))
    if count < 2 or len(missing) < _FEWEST_KERNELS:
        return
    from tqdm import tqdm  # slow to import

    command, environment = [sys.executable, "-m", __name__], {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    pending, is_hidden = iter(missing), None if shows_progress else True

    def feed_a_process(_: int) -> None:
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with contextlib.suppress(OSError), subprocess.Popen(command, env=environment, **pipes) as process:
            assert process.stdin and process.stdout
            for kernel in pending:
                process.stdin.write(pickle.dumps((kernel, arch)))
                process.stdin.flush()
                process.stdout.readline()
                progress.update()

    options = {"total": len(missing), "unit": "kernel", "leave": False, "delay": _PATIENCE_SECONDS}
    with tqdm(desc="primdesc compiles", disable=is_hidden, **options) as progress, ThreadPoolExecutor(count) as pool:
        list(pool.map(feed_a_process, range(count)))


def _usable_cores() -> int:
    """Count the cores of this process. A batch job may have a few of a large machine's, and memory to match."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


if __name__ == "__main__":
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        with contextlib.suppress(Error):
            compiler.cubin_of(*pickle.load(sys.stdin.buffer))
        print(flush=True)
