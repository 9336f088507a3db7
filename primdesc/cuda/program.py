"""From a plan to something that runs: load its kernels, then fill in addresses."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from primdesc.backend import Arguments, Buffer, Launch
from primdesc.cuda.plan import Kernel, KernelLaunch, Plan
from primdesc.cuda.tensor_map import TensorMap
from primdesc.dtypes import Array

_PARAMS_ALIGNMENT = 64  # the driver edits a tensor map only at such an address


class Loader(Protocol):
    """What a program needs of a device."""

    def load(self, kernel: Kernel, binaries: Mapping[str, bytes]) -> tuple[str, bytes, Any]:
        """The cache key, the binary and a handle for `launcher`."""

    def launcher(self, launches: list[tuple[Any, KernelLaunch, Array]]) -> Launch:
        """A function of a queue that makes these launches, each (handle, launch, params)."""

    def upload(self, data: bytes) -> Buffer:
        """A copy of `data` on the device."""

    def encode_map(self, spec: TensorMap, host_address: int) -> None:
        """Write a tensor map, pointing at nothing yet, into params."""

    def point_map(self, spec: TensorMap, host_address: int, device_address: int) -> None:
        """Change what a tensor map in params points at."""


class Program:
    """The loaded kernels of a plan, and its params with all but the addresses filled in."""

    def __init__(self, plan: Plan, loader: Loader, binaries: Mapping[str, bytes]) -> None:
        self._plan, self._loader, self._alignments = plan, loader, plan.alignments
        loaded = [loader.load(launch.kernel, binaries) for launch in plan.launches]
        self.binaries = {key: binary for key, binary, _ in loaded}
        self._handles = [handle for _, _, handle in loaded]
        self._templates = [self._template(launch) for launch in plan.launches]
        self._constants = {name: loader.upload(data) for name, data in plan.constants.items()}

    def bind(self, arguments: Arguments) -> Launch:
        """Fix the addresses, or pass them to the fallback if one is not aligned as the plan needs."""
        if self._plan.temporaries and "scratchpad" not in arguments:
            return self._with_own_scratchpad(arguments)
        everything = {**arguments, **self._constants}
        for name, offset in self._plan.temporary_offsets[0].items():
            everything[name] = _buffer(arguments["scratchpad"]).skip(offset)
        if any(_buffer(everything[name]).address % alignment for name, alignment in self._alignments):
            return self._fallback.bind(arguments)
        launches = zip(self._handles, self._plan.launches, self._templates, strict=True)
        run = self._loader.launcher([(h, launch, self._params(launch, t, everything)) for h, launch, t in launches])
        return _holding(run, self._constants) if self._constants else run

    def _with_own_scratchpad(self, arguments: Arguments) -> Launch:
        """Each call borrows one, so that streams never share it. The pool mostly lends the same address again."""
        nbytes = self._plan.scratchpad_bytes

        @functools.lru_cache(maxsize=4)
        def bound_at(address: int) -> Launch:
            return self.bind({**arguments, "scratchpad": Buffer(address, nbytes, None)})

        return lambda queue: queue.with_temporary(nbytes, lambda scratchpad: bound_at(scratchpad.address)(queue))

    @functools.cached_property
    def _fallback(self) -> Program:
        """Built only if it is needed, which is rare."""
        assert self._plan.fallback is not None
        return Program(self._plan.fallback, self._loader, {})

    def _template(self, launch: KernelLaunch) -> Array:
        offsets, size = launch.offsets
        params, address = _aligned_bytes(size)
        for name, member in launch.params.items():
            params[offsets[name] : offsets[name] + len(member.data)] = np.frombuffer(member.data, np.uint8)
            if member.tensor_map:
                self._loader.encode_map(member.tensor_map, address + offsets[name])
        return params

    def _params(self, launch: KernelLaunch, template: Array, arguments: Arguments) -> Array:
        params, address = _aligned_bytes(template.size)
        params[:] = template
        offsets = launch.offsets[0]
        for name, member in launch.params.items():
            if member.argument is None:
                continue
            value = arguments[member.argument]
            if not isinstance(value, Buffer):  # a Scalar: no address, then the s32 or f32
                struct.pack_into("Qi" if isinstance(value, int) else "Qf", params.data, offsets[name], 0, value)
            elif member.tensor_map:
                self._loader.point_map(member.tensor_map, address + offsets[name], value.address)
            else:
                struct.pack_into("Q", params.data, offsets[name], value.address)
        return params


def _buffer(value: Buffer | float) -> Buffer:
    assert isinstance(value, Buffer)
    return value


def _aligned_bytes(size: int) -> tuple[Array, int]:
    raw = np.zeros(size + _PARAMS_ALIGNMENT, np.uint8)
    address = raw.__array_interface__["data"][0]
    skip = -address % _PARAMS_ALIGNMENT
    return raw[skip : skip + size], address + skip


def _holding(run: Launch, objects: object) -> Callable[[Any], None]:
    def launch(queue: Any) -> None:
        run(queue)
        queue.hold(objects)

    return launch
