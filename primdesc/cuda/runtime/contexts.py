"""Making a GPU's context current, and putting back the very context that was.

The runtime's `cudaSetDevice` can do neither. Going back to a device creates a context there, even if the program never
uses that GPU, and any call of it replaces a green context, which is a program's way to keep to some of the SMs.
"""

import atexit
import functools
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from primdesc.base.errors import DeviceError, OutOfMemoryError
from primdesc.cuda.runtime.process import check_process

LEGACY_STREAM = 1  # what the null stream means to CuPy and PyTorch, whatever `cuda.bindings` is set to
OUT_OF_MEMORY = 2  # in both the runtime's and the driver's numbering
_FIRST_DRIVER_WITH_GREEN_CONTEXTS = 12040


def switch_to(index: int, keeps_green: bool = True) -> Callable[[], object] | None:
    """Make GPU `index` current, and return the function that undoes that, or None if there is nothing to undo.

    Kernels and memory belong to the GPU's primary context, as CuPy's and PyTorch's do. A green context shares them,
    so one of this GPU stays current, unless `keeps_green` is false.
    """
    check_process()
    primary, current = _primary(index), int(checked(driver.cuCtxGetCurrent(), "find the current context"))
    if current == primary:
        return None
    undo = functools.partial(driver.cuCtxSetCurrent, current)
    if current and _is_on(index):
        if not _is_green():
            return _step_out_of(current, primary)
        if keeps_green:
            return undo  # for CuPy's calls of `cudaSetDevice`
    checked(driver.cuCtxSetCurrent(primary), f"switch to GPU {index}")
    # A thread with no context is on GPU 0 already. CuPy notes once that a thread has its context, so that must stay.
    return undo if current or index else None


def checked(result: tuple[Any, ...], action: str) -> Any:
    """Return the value that a call through `cuda.bindings` returned after its status."""
    if result[0]:
        raise (OutOfMemoryError if result[0] == OUT_OF_MEMORY else DeviceError)(f"cannot {action}: {result[0].name}")
    return result[-1]


@functools.cache
def _primary(index: int) -> int:
    """Return a GPU's primary context. The first call creates it, which takes device memory."""
    device = checked(driver.cuDeviceGet(index), f"find GPU {index}")
    context = int(checked(driver.cuDevicePrimaryCtxRetain(device), f"create a context on GPU {index}"))
    atexit.register(_stay_in, context)
    return context


def _stay_in(context: int) -> None:
    """Give this thread a context at exit. Without one, CuPy's freeing would create one on GPU 0."""
    failed, current = driver.cuCtxGetCurrent()
    if not failed and not int(current):
        driver.cuCtxSetCurrent(context)


def _is_on(index: int) -> bool:
    """Tell whether the current context is of this GPU. One that has been destroyed is of none."""
    failed, device = driver.cuCtxGetDevice()
    return not failed and int(device) == index


def _is_green() -> bool:
    if driver.cuDriverGetVersion()[1] < _FIRST_DRIVER_WITH_GREEN_CONTEXTS:
        return False
    failed, green = driver.cuStreamGetGreenCtx(LEGACY_STREAM)
    return not failed and bool(int(green))


def _step_out_of(own: int, primary: int) -> Callable[[], None]:
    """Leave a context that the program made by `cuCtxCreate`, in which our kernels cannot run.

    Each context has its own default stream, and nothing orders the two, so the host waits for the one that it leaves.
    """

    def step_back() -> None:
        waited = driver.cuStreamSynchronize(LEGACY_STREAM)
        driver.cuCtxSetCurrent(own)
        checked(waited, "wait for the default stream")

    checked(driver.cuStreamSynchronize(LEGACY_STREAM), "wait for the default stream")
    checked(driver.cuCtxSetCurrent(primary), "switch contexts")
    return step_back
