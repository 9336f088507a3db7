"""Faults planted in a copy of the real kernels."""

import shutil
from typing import NamedTuple

from primdesc.cuda.jit.compiler import KERNELS
from tests.verify.on_host import host_target


class Fault(NamedTuple):
    file: str
    right: str
    wrong: str

    def target(self, folder):
        """Return the host, running kernels that have this fault."""
        kernels = shutil.copytree(KERNELS, folder / "kernels")
        source = (kernels / self.file).read_text()
        assert source.count(self.right) == 1, f"{self.file} has changed, so plant this fault anew"
        (kernels / self.file).write_text(source.replace(self.right, self.wrong))
        return host_target("sm_80", kernels)


HALO_OFF_BY_ONE = Fault("conv/halo/load.cuh", "min(sizes.w - first_.w, most.w)", "min(sizes.w - first_.w + 1, most.w)")
DROPPED_TAIL = Fault("map/copy.cu", "i < tail; ++i", "i < tail - 1; ++i")
LONG_TAIL = Fault("pooling/tiles.cu", "if (tail + thread < length)", "if (tail + thread <= length)")
PADDING_NOT_ZEROED = Fault("map/direct.cu", "return void(result = Out{});", "return;")
CRASH = Fault("map/copy.cu", "  if (whole > 0) ", "  if (whole > 0) __builtin_trap(), ")
