"""Filling the disk cache with many kernels at once. NVRTC's threads wait for one another, so it takes processes."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from primdesc.cuda.jit import cache, compiler
from primdesc.cuda.plan.plan import Kernel

_KERNELS_A_PROCESS = 2  # starting one costs about as much as compiling them


def precompile(kernels: Iterable[Kernel], arch: str) -> None:
    """Compile the kernels that the cache lacks. One that fails here is compiled, and fails, where it is used."""
    missing = [kernel for kernel in dict.fromkeys(kernels) if not cache.has(compiler.cache_key(kernel, arch))]
    count = min(_usable_cores(), len(missing) // _KERNELS_A_PROCESS)
    command = [sys.executable, "-m", __name__]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}

    def run(share: int) -> None:
        work = pickle.dumps((missing[share::count], arch))
        with contextlib.suppress(OSError):  # as when no process can be started
            subprocess.run(command, input=work, env=environment, capture_output=True, check=False)

    if count > 1:
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(run, range(count)))


def _usable_cores() -> int:
    """Count the cores of this process. A batch job may have a few of a large machine's, and memory to match."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


if __name__ == "__main__":
    share, target = pickle.load(sys.stdin.buffer)
    for kernel in share:
        compiler.cubin_of(kernel, target)
