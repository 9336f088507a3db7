"""Compiling the kernels of many descriptors at once, on every core."""

import contextlib
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from primdesc.core.descriptor import PrimitiveDesc


def compile_kernels(descs: Iterable[PrimitiveDesc], known: Container[str] = (), shows_progress: bool = True) -> None:
    """Bring the descriptors' kernels into the disk cache, but for those whose keys are `known`."""
    on_gpu = [part.resolved for desc in descs for part in desc.parts if part.resolved.runs_on.kind == "gpu"]
    if on_gpu:
        from primdesc.cuda.jit.precompile import precompile  # NVRTC need not be installed for the CPU

        plans: list[Any] = [resolved.choice.plan for resolved in on_gpu]
        device: Any = on_gpu[0].runs_on.backend.device
        precompile([launch.kernel for plan in plans for launch in plan.launches], device.arch, known, shows_progress)


@contextlib.contextmanager
def compiling(descs: Iterable[PrimitiveDesc]) -> Iterator[None]:
    """Compile the descriptors' kernels while the block runs, and wait for them at its end."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(compile_kernels, list(descs), shows_progress=False)
        yield
