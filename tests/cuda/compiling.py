"""Compiling the kernels of a descriptor that was planned for a GPU, with no GPU."""

import functools
import os
import re
from unittest import mock

from primdesc.cuda import compiler


@functools.cache
def _log(kernel, arch):
    # The watchdog's trap joins the roles of a kernel, which then cannot use the registers that they traded.
    with mock.patch.dict(os.environ, PRIMDESC_WATCHDOG="0"):
        return compiler.compile_kernel(kernel, arch).log


def assert_compiles_cleanly(desc):
    """Each launch of the plan fits the device, and compiles with no warning, spill or other use of local memory."""
    device, plan = desc.engine.backend.device, desc.resolved.choice.plan
    assert plan.launches
    for launch in plan.launches:
        log = _log(launch.kernel, device.arch)
        what = f"{launch.path} for {device.arch} with {dict(launch.config)}:\n{log}"
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}, what
        assert not re.search(r"warning|Performance Loss|setmaxnreg", log), what
        static_bytes = sum(map(int, re.findall(r"(\d+) bytes smem", log)))
        assert launch.shared_bytes + static_bytes <= device.shared_bytes, what
        assert 0 < launch.blocks < 2**31
