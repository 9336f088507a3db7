"""`Target`: the device under test, as functions that can be sent to other processes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import primdesc as dnn
from primdesc.cuda.plan.plan import Kernel
from primdesc.engine.planning import planning_engine


class Target(NamedTuple):
    """A device under test. Only `engine` may start CUDA, which takes device memory in each process."""

    name: str
    engine: Callable[[], dnn.Engine]
    planner: Callable[[], dnn.Engine]  # has the same plans
    compile: Callable[[Kernel], object]  # into a cache that `engine` reads


def gpu_target(index: int) -> Target:
    """Return the target of a GPU, or raise `DeviceError` where that is not usable."""
    engine = dnn.Engine("gpu", index)
    from primdesc.cuda.jit.compiler import cubin_of  # NVRTC is there only with a GPU

    device: Any = engine.backend.device
    return Target(
        f"{engine.info['name']} ({engine.info['architecture']})",
        functools.partial(dnn.Engine, "gpu", index),
        functools.partial(planning_engine, device),
        functools.partial(cubin_of, arch=device.arch),
    )
