"""From a `Kernel` to a cubin, by NVRTC. It needs no GPU.

We call NVRTC ourselves because CuPy's route cannot target sm_90a, flushes subnormals, and leaves headers out of
its cache key.
"""

import functools
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cuda.bindings import nvrtc

from primdesc.base.errors import DeviceError, OutOfMemoryError
from primdesc.cuda.jit import cache
from primdesc.cuda.plan.plan import Kernel

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel has the kernels inside the package, and a checkout has them beside it.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels" / "common").is_dir() else _PACKAGE.parent / "kernels"
_INCLUDE = re.compile(rb'#include "([^"]+)"')
_TEGRA = (72, 87, 88, 101)  # these run no cubin but their own


class Compiled(NamedTuple):
    """A cubin, and the compiler's report of its registers and spills."""

    cubin: bytes
    log: str


def cubin_of(kernel: Kernel, arch: str) -> bytes:
    """Return the binary, from the disk cache where it is there."""
    key = cache_key(kernel, arch)
    cubin = cache.load(key)
    if cubin is None:
        cubin = compile_kernel(kernel, arch).cubin
        cache.store(key, cubin)
    return cubin


def cache_key(kernel: Kernel, arch: str) -> str:
    """Return a digest of everything that the binary depends on."""
    return hashlib.sha256(repr((_sources_digest(kernel), _options(arch), nvrtc_version())).encode()).hexdigest()


def compile_kernel(kernel: Kernel, arch: str) -> Compiled:
    """Compile the kernel, whatever the cache holds."""
    return compile_sources(kernel.path, _sources(kernel), arch)


def compile_sources(path: str, sources: Mapping[str, bytes], arch: str) -> Compiled:
    """Run NVRTC on the source named `path`, which may include the others."""
    names, options = [name.encode() for name in sources], [option.encode() for option in _options(arch) + _uncached()]
    title = path.removesuffix(".cu").replace("/", "_").encode()
    program = _value(nvrtc.nvrtcCreateProgram(sources[path], title, len(names), [*sources.values()], names))
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program).rstrip(b"\0").decode()
        if failed:
            _check_memory(failed)
            raise DeviceError(f"NVRTC {nvrtc_version()} cannot compile {path} for {arch}:\n{log}")
        return Compiled(_text(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program), log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@functools.cache
def nvrtc_version() -> str:
    """Return NVRTC's version, such as 13.0. The first call loads the library."""
    _, major, minor = nvrtc.nvrtcVersion()
    return f"{major}.{minor}"


def target_for(arch: str) -> str | None:
    """Return the target that NVRTC has for a GPU of this architecture, or None if it has none whose code runs there.

    A GPU that is newer than NVRTC runs the code of the first of its family, as sm_103 does that of sm_100.
    """
    sm = int(arch.removeprefix("sm_").removesuffix("a"))
    if sm in supported_sms():
        return arch
    first = sm - sm % 10
    return f"sm_{first}" if first in supported_sms() and sm not in _TEGRA else None


@functools.cache
def supported_sms() -> tuple[int, ...]:
    """Return the compute capabilities that this NVRTC knows."""
    return tuple(_value(nvrtc.nvrtcGetSupportedArchs()))


def _options(arch: str) -> list[str]:
    watchdog = int(os.environ.get("PRIMDESC_WATCHDOG", "") not in ("", "0"))
    return [
        f"-arch={target_for(arch) or arch}",
        "-std=c++17",
        "-default-device",
        "-fmad=false",  # steps round as on the CPU; a kernel that wants a fused multiply-add writes fma
        "--ptxas-options=-v",
        f"-DWATCHDOG={watchdog}",
    ]


def _uncached() -> list[str]:
    """Return the option that keeps NVRTC, from 12.9, out of the driver's cache, whose entries come with no report."""
    return ["--no-cache"] if tuple(map(int, nvrtc_version().split("."))) >= (12, 9) else []


@functools.cache
def _source(name: str) -> bytes:
    return (KERNELS / name).read_bytes()


def _sources(kernel: Kernel) -> dict[str, bytes]:
    """Return the kernel's file and all that it includes, by name."""
    sources = {kernel.path: _source(kernel.path), "generated.cuh": kernel.generated.encode()}
    unread = list(sources.values())
    while unread:
        for name in map(bytes.decode, _INCLUDE.findall(unread.pop())):
            if name not in sources:
                sources[name] = _source(name)
                unread.append(sources[name])
    return sources


@functools.lru_cache(maxsize=4096)
def _sources_digest(kernel: Kernel) -> str:
    return hashlib.sha256(b"\0".join(_sources(kernel).values())).hexdigest()


def _check_memory(status: Any) -> None:
    if status == nvrtc.nvrtcResult.NVRTC_ERROR_OUT_OF_MEMORY:
        raise OutOfMemoryError("no host memory is left for NVRTC to compile a kernel")


def _value(result: tuple[Any, ...]) -> Any:
    _check_memory(result[0])
    if result[0]:
        raise DeviceError(f"NVRTC failed with {result[0].name}")
    return result[-1]


def _text(get_size: Any, get: Any, program: Any) -> bytes:
    content = bytearray(_value(get_size(program)))
    _value(get(program, content))
    return bytes(content)
