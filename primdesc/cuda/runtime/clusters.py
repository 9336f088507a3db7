"""Asking the driver how many blocks a cluster may have. A whole GPU allows 8, and a small MIG slice fewer."""

from cuda.bindings import driver

from primdesc.cuda.jit import compiler
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.runtime.contexts import LEGACY_STREAM, checked

_PROBE = b'extern "C" __global__ void probe() {}'
_PROBE_BLOCKS = 840  # which clusters of any size up to 8 divide
_PROBE_THREADS = 384


def largest_cluster(device: DeviceInfo) -> int:
    """Return the largest cluster of blocks that take a whole SM each, on the current GPU of sm_90 or later.

    The driver answers only for a kernel, so it is given an empty one. That stays loaded: unloading spoils a capture.
    """
    cubin = compiler.compile_sources("probe", {"probe": _PROBE}, device.arch).cubin
    module = checked(driver.cuModuleLoadData(cubin), "load a kernel")
    function = checked(driver.cuModuleGetFunction(module, b"probe"), "load a kernel")
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuFuncSetAttribute(function, limit, device.shared_bytes), "give a kernel its shared memory")
    launch = driver.CUlaunchConfig()
    launch.gridDimX, launch.gridDimY, launch.gridDimZ = _PROBE_BLOCKS, 1, 1
    launch.blockDimX, launch.blockDimY, launch.blockDimZ = _PROBE_THREADS, 1, 1
    launch.sharedMemBytes, launch.hStream = device.shared_bytes, LEGACY_STREAM
    failed, size = driver.cuOccupancyMaxPotentialClusterSize(function, launch)
    return 1 if failed else max(int(size), 1)  # every problem has a plan without clusters
