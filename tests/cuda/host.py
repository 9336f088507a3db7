"""Engines that exercise the GPU's planners and kernels on a machine with no GPU."""

import ctypes
import functools
import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import primdesc as dnn
from primdesc.cuda.jit.compiler import KERNELS
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.runtime.program import Program
from primdesc.engine import planning
from primdesc.ir.backend import Buffer
from tests import builds

SHIM = Path(__file__).with_name("shim")
A100 = DeviceInfo(sm=80, sm_count=108, shared_bytes=166912)
H200 = DeviceInfo(sm=90, sm_count=132, shared_bytes=232448)

RUN_GRID = """
#include "cuda.h"
#include "{path}"

extern "C" __attribute__((visibility("default")))
int run_grid(const void* params, unsigned blocks, unsigned threads, unsigned shared_bytes) {{
  const auto body = [](const void* p) {{ {entry}(*static_cast<const Params*>(p)); }};
  return shim::run_grid(body, params, blocks, threads, shared_bytes);
}}
"""

# Most kernels run once, on little data, so the time to compile them counts for more than their speed.
_COMPILE = [
    *("g++", "-std=c++17", "-Og", "-pipe", "-w", "-Wno-psabi", "-fPIC", "-fvisibility=hidden"),
    *("-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fno-threadsafe-statics", "-fno-extern-tls-init"),
    *("-ffp-contract=off", "-fno-strict-aliasing"),
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"),  # as a GPU does
]
_LINK = ["-shared", "-nodefaultlibs", "-lm", "-lc", "-lgcc", *(["-fuse-ld=gold"] if shutil.which("ld.gold") else [])]


def _precompile_the_shim(output):
    subprocess.run([*_COMPILE, "-x", "c++-header", SHIM / "cuda.h", "-o", output], check=True)


def compile_for_host(kernel, library, kernels=KERNELS):
    """Write a shared library. `kernels` is the folder of sources."""
    precompiled = builds.made_once(builds.folder() / "shim" / "cuda.h.gch", _precompile_the_shim).parent
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "generated.cuh").write_text(kernel.generated)
        source = Path(folder, "main.cpp")
        source.write_text(RUN_GRID.format(path=kernel.path, entry=kernel.entry))
        includes = [f"-I{path}" for path in (folder, precompiled, SHIM, kernels)]  # the shim's ptx/ hides the real one
        subprocess.run([*_COMPILE, *includes, source, "-o", library, *_LINK], check=True)


def entry_of(library):
    run_grid = ctypes.CDLL(str(library)).run_grid
    run_grid.argtypes = ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint, ctypes.c_uint
    return run_grid


def digest(kernel):
    return hashlib.sha256(repr(kernel).encode()).hexdigest()


@functools.cache
def _headers_digest(kernels):
    return digest([(path.relative_to(kernels), path.read_bytes()) for path in sorted(kernels.rglob("*.cuh"))])


@functools.cache
def build_for_host(kernel, kernels=KERNELS):
    """Return the kernel's `run_grid`. The folder `kernels` must not change during the run."""
    sources = (kernels / kernel.path).read_bytes(), _headers_digest(kernels)  # so edited copies share what they can
    library = builds.folder() / f"{digest((kernel, sources))}.so"
    return entry_of(builds.made_once(library, lambda draft: compile_for_host(kernel, draft, kernels)))


def _aligned(params):
    """A copy at the address that tensor maps ask for, as the driver makes one."""
    room = np.zeros(len(params) + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: len(params)]
    copy[:] = np.frombuffer(params, np.uint8)
    return copy


class HostLoader:
    """Runs kernels, with the very params that a GPU would get, on host memory."""

    def __init__(self, build=build_for_host):
        self._build = build

    def load(self, kernel, binaries):
        return digest(kernel), b"host", self._build(kernel)

    def launcher(self, launches, tables):
        def work(all_params, tables=tables):  # which keeps them
            for (run_grid, launch), params in zip(launches, map(_aligned, all_params), strict=True):
                status = run_grid(params.ctypes.data, launch.blocks, launch.threads, launch.shared_bytes)
                assert status == 0, f"{launch.path} {'deadlocks' if status == 1 else 'overruns its shared memory'}"

        return lambda params, queue: queue.submit(functools.partial(work, params))

    def upload(self, data):
        array = np.frombuffer(data, np.uint8).copy()
        return Buffer(array.ctypes.data, len(data), array)


class PlanningBackend(planning.PlanningBackend):
    """It can also run its plans."""

    def build(self, plan, binaries):
        return Program(plan, HostLoader(), binaries)


@functools.cache
def planning_engine(device):
    return dnn.Engine.from_backend(PlanningBackend(device), "cpu")


def host_engine():
    """One SM, so that large problems go round the grid-stride loops."""
    return planning_engine(DeviceInfo(sm=80, sm_count=1, shared_bytes=A100.shared_bytes))
