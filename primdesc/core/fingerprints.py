"""Telling, in about a microsecond, whether an argument is like one that has been checked before."""

import sys
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from primdesc.memory.memory import Memory

# (form, address, owner). Arguments of equal form pass the same checks, those on the address aside. The form is None
# for a kind of argument that must be checked every time. The owner keeps the address allocated.
Fingerprint: TypeAlias = tuple[Hashable, int, object]

_UNKNOWN: Fingerprint = None, 0, None


def _memory(memory: Memory) -> Fingerprint:
    return memory.fingerprint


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
READERS = _Readers({Memory: _memory})
