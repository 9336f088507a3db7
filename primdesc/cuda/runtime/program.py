"""From a plan to something that runs: load its kernels, then fill in addresses."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from primdesc.cuda.plan.plan import Kernel, KernelLaunch, Plan
from primdesc.cuda.plan.tensor_map import MAP_BYTES, TensorMap
from primdesc.ir.backend import Arguments, Buffer, Launch

_MAP_ALIGNMENT = 64  # the driver edits a tensor map only at such an address
_REMEMBERED_ADDRESSES = 128
_POINTER = struct.Struct("Q")

Launcher: TypeAlias = Callable[[Sequence[bytes], Any], None]  # of each kernel's params, and a queue


class Loader(Protocol):
    """The services that a program needs of a device."""

    def load(self, kernel: Kernel, binaries: Mapping[str, bytes]) -> tuple[str, bytes, Any]:
        """Return the cache key, the binary and a handle for `launcher`."""

    def launcher(self, launches: list[tuple[Any, KernelLaunch]], tables: tuple[Buffer, ...]) -> Launcher:
        """Return a function that makes these launches, each (handle, launch), and keeps their tables."""

    def upload(self, data: bytes) -> Buffer:
        """Return a copy of `data` on the device."""

    def encode_map(self, spec: TensorMap, host_address: int) -> None:
        """Write a tensor map, pointing at nothing yet, to host memory."""

    def point_map(self, spec: TensorMap, host_address: int, device_address: int) -> None:
        """Change what a tensor map in host memory points at."""


class Program:
    """The loaded kernels of a plan, and its params with all but the addresses filled in.

    In a training step half of all calls come with new addresses, so `bind` is on the hot path.
    """

    def __init__(self, plan: Plan, loader: Loader, binaries: Mapping[str, bytes]) -> None:
        self._plan, self._loader = plan, loader
        loaded = [loader.load(launch.kernel, binaries) for launch in plan.launches]
        self.binaries = {key: binary for key, binary, _ in loaded}
        self._constants = {name: loader.upload(data) for name, data in plan.constants.items()}
        given = ((name, alignment) for name, alignment in plan.alignments if name not in plan.constants)
        self._alignments = [(*_location(plan, name), alignment) for name, alignment in given]
        self._params = [_Params(plan, launch, loader) for launch in plan.launches]
        launches = [(handle, launch) for (_, _, handle), launch in zip(loaded, plan.launches, strict=True)]
        self.launcher = loader.launcher(launches, tuple(self._constants.values()))

    def bind(self, arguments: Arguments) -> Launch:
        """Fix the addresses."""
        if self._plan.temporaries and "scratchpad" not in arguments:
            return self._with_own_scratchpad(arguments)
        if not self._are_aligned(arguments):
            return self._fallback.bind(arguments)  # which may need a scratchpad where this plan does not
        return functools.partial(self.launcher, self._filled(arguments))

    def prepared(self, arguments: Arguments) -> tuple[Program, tuple[bytes, ...]]:
        """Return this program and its kernels' params, or the fallback's if an address is not aligned as it needs.

        The arguments include any scratchpad that either needs.
        """
        return (self, self._filled(arguments)) if self._are_aligned(arguments) else self._fallback.prepared(arguments)

    def _are_aligned(self, arguments: Mapping[str, Any]) -> bool:
        return not any((arguments[name].address + skip) % alignment for name, skip, alignment in self._alignments)

    def _filled(self, arguments: Arguments) -> tuple[bytes, ...]:
        everything = {**arguments, **self._constants}
        return tuple([params.filled(everything) for params in self._params])

    def _with_own_scratchpad(self, arguments: Arguments) -> Launch:
        """Return a launch that borrows a scratchpad for each call. The pool mostly lends the same address again."""
        nbytes = self._plan.scratchpad_bytes
        bound: dict[int, Launch] = {}  # making an `lru_cache` would add microseconds to each `bind`

        def bound_at(address: int) -> Launch:
            if (launch := bound.get(address)) is None:
                if len(bound) >= _REMEMBERED_ADDRESSES:
                    bound.clear()
                launch = bound[address] = self.bind({**arguments, "scratchpad": Buffer(address, nbytes, None)})
            return launch

        return lambda queue: queue.with_temporary(nbytes, lambda scratchpad: bound_at(scratchpad.address)(queue))

    @functools.cached_property
    def _fallback(self) -> Program:
        """The program for unaligned addresses. It is built only if it is needed, which is rare."""
        assert self._plan.fallback is not None
        return Program(self._plan.fallback, self._loader, {})


def _location(plan: Plan, name: str) -> tuple[str, int]:
    """Return the buffer that holds a kernel's argument, and the bytes before it there."""
    return ("scratchpad", plan.temporary_offsets[0][name]) if name in plan.temporaries else (name, 0)


class _Params:
    """The bytes of one launch's params, and the slots in them that take an argument."""

    def __init__(self, plan: Plan, launch: KernelLaunch, loader: Loader) -> None:
        offsets, size = launch.offsets
        self._template = bytearray(size)
        self._slots: list[tuple[str, int, int, Callable[[int], bytes]]] = []  # `_location`, offset, encoder
        for name, member in launch.params.items():
            self._template[offsets[name] : offsets[name] + len(member.data)] = member.data
            if member.argument is not None:
                encode = _map_encoder(member.tensor_map, loader) if member.tensor_map else _POINTER.pack
                buffer, skip = _location(plan, member.argument)
                self._slots.append((buffer, skip + member.offset_bytes, offsets[name], encode))

    def filled(self, arguments: Arguments) -> bytes:
        params = self._template.copy()
        for name, skip, offset, encode in self._slots:
            value = arguments[name]
            if isinstance(value, Buffer):
                data = encode(value.address + skip)
            else:  # a Scalar: no address, then the s32 or f32
                data = struct.pack("Qi" if isinstance(value, int) else "Qf", 0, value)
            params[offset : offset + len(data)] = data
        return bytes(params)


def _map_encoder(spec: TensorMap, loader: Loader) -> Callable[[int], bytes]:
    """Return a function from an address to the bytes of a tensor map that points at it."""
    blank = _edited_map(bytes(MAP_BYTES), lambda at: loader.encode_map(spec, at))

    @functools.lru_cache(maxsize=_REMEMBERED_ADDRESSES)
    def pointing_at(address: int) -> bytes:
        return _edited_map(blank, lambda at: loader.point_map(spec, at, address))

    return pointing_at


def _edited_map(data: bytes, edit: Callable[[int], None]) -> bytes:
    """Return a copy of `data` after `edit`, which is given its aligned host address."""
    room = bytearray(MAP_BYTES + _MAP_ALIGNMENT)
    start = ctypes.addressof(ctypes.c_char.from_buffer(room))
    skip = -start % _MAP_ALIGNMENT
    room[skip : skip + MAP_BYTES] = data
    edit(start + skip)
    return bytes(room[skip : skip + MAP_BYTES])
