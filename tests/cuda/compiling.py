"""Compiling the kernels of a descriptor that was planned for a GPU, with no GPU."""

import os
import pickle
import re
from unittest import mock

from primdesc.cuda.jit import compiler
from primdesc.cuda.jit.machine_code import accesses_before_the_wait
from tests import builds

# The kernels fit their registers under the version that the extra `nvrtc` pins. A machine with a GPU gets another,
# which may spill a few of them.
_PINNED_NVRTC, _OTHERS_SPILL_BYTES = "13.0", 64


def _compiled(kernel, arch):
    def write(draft):
        draft.write_bytes(pickle.dumps(compiler.compile_kernel(kernel, arch)))

    # The watchdog's trap joins the roles of a kernel, which then cannot use the registers that they traded.
    with mock.patch.dict(os.environ, PRIMDESC_WATCHDOG="0"):
        path = builds.made_once(builds.folder() / f"{compiler.cache_key(kernel, arch)}.pickle", write)
    return pickle.loads(path.read_bytes())


def assert_compiles_cleanly(desc, compile_kernel=_compiled):
    """Each launch of the plan fits the device, and compiles with no warning, spill or other use of local memory.

    From sm_90 on, its machine code also waits for earlier kernels before it touches global memory.
    """
    device, plan = desc.engine.backend.device, desc.resolved.choice.plan
    assert plan.launches
    allowed = 0 if compiler.nvrtc_version() == _PINNED_NVRTC else _OTHERS_SPILL_BYTES
    for launch in plan.launches:
        cubin, log = compile_kernel(launch.kernel, device.arch)
        what = f"{launch.path} for {device.arch} with {dict(launch.config)}:\n{log}"
        local_bytes = re.findall(r"(\d+) bytes (?:stack frame|spill)", log)
        assert local_bytes, what
        assert max(map(int, local_bytes)) <= allowed, what
        assert not re.search(r"warning|Performance Loss|setmaxnreg", log), what
        static_bytes = sum(map(int, re.findall(r"(\d+) bytes smem", log)))
        assert launch.shared_bytes + static_bytes <= device.shared_bytes, what
        assert 0 < launch.blocks < 2**31
        if device.sm >= 90:
            early = accesses_before_the_wait(cubin, launch.kernel.entry)
            assert not early, f"{early} may run before the wait in {what}"
