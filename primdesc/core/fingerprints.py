"""Telling, in about a microsecond, whether a call is like one that has been checked before.

An argument is known by its form, and a launch by its addresses: allocators hand out the same ones again.
"""

import operator
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from primdesc.base.errors import InvalidArgumentError
from primdesc.core.arguments import SCRATCHPAD_ALIGNMENT, Argument
from primdesc.ir.backend import Buffer, Launch, Program
from primdesc.ir.tensor import Ints
from primdesc.memory.memory import Memory

# (form, address, owner). Arguments of equal form pass the same checks, those on the address aside. The form is None
# for a kind of argument that must be checked every time. The owner keeps the address allocated.
Fingerprint: TypeAlias = tuple[Hashable, int, object]

_UNKNOWN: Fingerprint = None, 0, None

_REMEMBERED = 128  # all the layers of a network that are alike share one program


def _number(value: object) -> Fingerprint:
    return repr(value), 0, None  # which tells -0.0 from 0.0, and 1 from 1.0 and True


def _numpy(array: Any) -> Fingerprint:
    return (array.shape, array.strides, array.dtype, array.flags.writeable), array.ctypes.data, array


def _cupy(array: Any) -> Fingerprint:
    data = array.data
    return (data.device_id, array.shape, array.strides, array.dtype), data.ptr, array


def _torch(tensor: Any) -> Fingerprint:
    try:
        storage = tensor.untyped_storage()  # stays, even if the tensor is later pointed at another
        form = tensor.device, tensor.dtype, tensor.shape, tensor.stride(), tensor.is_neg(), not storage.data_ptr()
        return form, tensor.data_ptr(), storage
    except RuntimeError:  # sparse or nested
        return _UNKNOWN


class _Readers(dict[type, Callable[[Any], Fingerprint]]):
    def __missing__(self, kind: type) -> Callable[[Any], Fingerprint]:
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        if torch and kind in (torch.Tensor, torch.nn.Parameter):
            self[kind] = _torch
        elif cupy and issubclass(kind, cupy.ndarray):
            self[kind] = _cupy
        elif issubclass(kind, np.ndarray):
            self[kind] = _numpy
        else:
            self[kind] = _number if issubclass(kind, int | float | np.generic | None) else lambda _: _UNKNOWN
        return self[kind]


# `READERS[type(value)](value)` is the fingerprint of `value`.
READERS = _Readers({Memory: operator.attrgetter("fingerprint")})


class Launches(dict[Ints, Launch]):
    """The launches by their addresses, which come in the order of `names`. It keeps no argument alive.

    A name that is in `numbers`, or that the primitive does not take, has an address that means nothing.
    """

    def __init__(
        self, program: Program, expected: Mapping[str, Argument], names: Sequence[str], numbers: Mapping[str, float]
    ) -> None:
        self._program, self._names, self._numbers = program, names, numbers
        tensors = [(i, name, expected[name]) for i, name in enumerate(names) if name in expected.keys() - numbers]
        self.outputs = [name for _, name, argument in tensors if argument.is_output]
        self._spans = [(i, name, argument.desc.span_bytes) for i, name, argument in tensors]
        self._alignments = [
            (i, SCRATCHPAD_ALIGNMENT if name == "scratchpad" else argument.desc.dtype.itemsize)
            for i, name, argument in tensors
        ]
        self._apart = [
            (i, argument.desc.span_bytes, j, nbytes)
            for i, _, argument in tensors
            if argument.is_output
            for j, _, nbytes in self._spans
            if i != j
        ]

    def add(self, addresses: Ints) -> Launch:
        """Bind the program to these addresses, which the caller has checked."""
        if len(addresses) != len(self._names):
            raise InvalidArgumentError(f"addresses are {addresses}; expected one for each of {', '.join(self._names)}")
        buffers = {name: Buffer(addresses[i], nbytes, None) for i, name, nbytes in self._spans}
        if len(self) >= _REMEMBERED:
            self.clear()
        launch = self[addresses] = self._program.bind({**buffers, **self._numbers})
        return launch

    def add_if_plain(self, addresses: Ints) -> Launch | None:
        """Bind the program if the addresses need no closer look: all are aligned, and no output meets another range."""
        for i, alignment in self._alignments:
            if addresses[i] % alignment:
                return None
        for i, written, j, nbytes in self._apart:
            if -nbytes < addresses[j] - addresses[i] < written:
                return None
        return self.add(addresses)
