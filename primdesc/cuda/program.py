"""From a plan to something that runs: load its kernels, then fill in addresses."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from primdesc.backend import Arguments, Buffer, Launch
from primdesc.cuda.plan import Kernel, KernelLaunch, Plan
from primdesc.cuda.tensor_map import MAP_BYTES, TensorMap
from primdesc.dtypes import Array

_MAP_ALIGNMENT = 64  # the driver edits a tensor map only at such an address
_REMEMBERED_ADDRESSES = 32
_POINTER = struct.Struct("Q")


class Loader(Protocol):
    """What a program needs of a device."""

    def load(self, kernel: Kernel, binaries: Mapping[str, bytes]) -> tuple[str, bytes, Any]:
        """The cache key, the binary and a handle for `launcher`."""

    def launcher(self, launches: list[tuple[Any, KernelLaunch, Array]], tables: tuple[Buffer, ...]) -> Launch:
        """A function of a queue that makes these launches, each (handle, launch, params), and keeps their tables."""

    def upload(self, data: bytes) -> Buffer:
        """A copy of `data` on the device."""

    def encode_map(self, spec: TensorMap, host_address: int) -> None:
        """Write a tensor map, pointing at nothing yet, to host memory."""

    def point_map(self, spec: TensorMap, host_address: int, device_address: int) -> None:
        """Change what a tensor map in host memory points at."""


class Program:
    """The loaded kernels of a plan, and its params with all but the addresses filled in."""

    def __init__(self, plan: Plan, loader: Loader, binaries: Mapping[str, bytes]) -> None:
        self._plan, self._loader, self._alignments = plan, loader, plan.alignments
        loaded = [loader.load(launch.kernel, binaries) for launch in plan.launches]
        self.binaries = {key: binary for key, binary, _ in loaded}
        self._launches = [
            (handle, launch, _Params(launch, loader))
            for (_, _, handle), launch in zip(loaded, plan.launches, strict=True)
        ]
        self._constants = {name: loader.upload(data) for name, data in plan.constants.items()}

    def bind(self, arguments: Arguments) -> Launch:
        """Fix the addresses, or pass them to the fallback if one is not aligned as the plan needs."""
        if self._plan.temporaries and "scratchpad" not in arguments:
            return self._with_own_scratchpad(arguments)
        everything = {**arguments, **self._constants}
        for name, offset in self._plan.temporary_offsets[0].items():
            everything[name] = _buffer(arguments["scratchpad"]).skip(offset)
        for name, alignment in self._alignments:
            if _buffer(everything[name]).address % alignment:
                return self._fallback.bind(arguments)
        launches = [(handle, launch, params.filled(everything)) for handle, launch, params in self._launches]
        return self._loader.launcher(launches, tuple(self._constants.values()))

    def _with_own_scratchpad(self, arguments: Arguments) -> Launch:
        """Each call borrows one, so that streams never share it. The pool mostly lends the same address again."""
        nbytes = self._plan.scratchpad_bytes
        bound: dict[int, Launch] = {}

        def bound_at(address: int) -> Launch:
            if (launch := bound.get(address)) is None:
                if len(bound) >= _REMEMBERED_ADDRESSES:
                    bound.clear()
                launch = bound[address] = self.bind({**arguments, "scratchpad": Buffer(address, nbytes, None)})
            return launch

        return lambda queue: queue.with_temporary(nbytes, lambda scratchpad: bound_at(scratchpad.address)(queue))

    @functools.cached_property
    def _fallback(self) -> Program:
        """Built only if it is needed, which is rare."""
        assert self._plan.fallback is not None
        return Program(self._plan.fallback, self._loader, {})


class _Params:
    """The bytes of one launch's params, and the places in them that take an argument."""

    def __init__(self, launch: KernelLaunch, loader: Loader) -> None:
        offsets, size = launch.offsets
        self._template = bytearray(size)
        self._places: list[tuple[str, int, Callable[[int], bytes]]] = []  # argument, offset, bytes for an address
        for name, member in launch.params.items():
            self._template[offsets[name] : offsets[name] + len(member.data)] = member.data
            if member.argument is not None:
                encode = _map_encoder(member.tensor_map, loader) if member.tensor_map else _POINTER.pack
                self._places.append((member.argument, offsets[name], encode))

    def filled(self, arguments: Arguments) -> Array:
        params = self._template.copy()
        for name, offset, encode in self._places:
            value = arguments[name]
            if isinstance(value, Buffer):
                data = encode(value.address)
            else:  # a Scalar: no address, then the s32 or f32
                data = struct.pack("Qi" if isinstance(value, int) else "Qf", 0, value)
            params[offset : offset + len(data)] = data
        return np.frombuffer(params, np.uint8)


def _map_encoder(spec: TensorMap, loader: Loader) -> Callable[[int], bytes]:
    """A function from an address to the bytes of a tensor map that points at it."""
    blank, blank_address = _aligned_map()
    loader.encode_map(spec, blank_address)

    @functools.lru_cache(maxsize=_REMEMBERED_ADDRESSES)
    def pointing_at(address: int) -> bytes:
        copy, copy_address = _aligned_map()
        copy[:] = blank
        loader.point_map(spec, copy_address, address)
        return copy.tobytes()

    return pointing_at


def _buffer(value: Buffer | float) -> Buffer:
    assert isinstance(value, Buffer)
    return value


def _aligned_map() -> tuple[Array, int]:
    raw = np.zeros(MAP_BYTES + _MAP_ALIGNMENT, np.uint8)
    address = raw.ctypes.data
    skip = -address % _MAP_ALIGNMENT
    return raw[skip : skip + MAP_BYTES], address + skip
