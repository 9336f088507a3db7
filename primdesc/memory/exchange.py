"""Finding the bytes of another library's array, and copying it where they cannot be used as they lie.

NumPy, CuPy and PyTorch arrays are read directly, because DLPack costs tens of microseconds a tensor. No library
is imported here on the chance that it is needed: whoever holds its array has imported it already.
"""

import contextlib
import math
import sys
import weakref
from typing import Any, NamedTuple

import numpy as np

from primdesc.base.dtypes import BY_NUMPY_NAME, DataType, from_numpy
from primdesc.base.errors import Error, InvalidArgumentError, allocating, check
from primdesc.base.values import MAX_INT, show
from primdesc.engine import discovery
from primdesc.ir.backend import Queue
from primdesc.ir.tensor import Ints
from primdesc.memory import dlpack

_LAST_DEFAULT_STREAM = 2  # handles up to this one mean another stream on each GPU
_TORCH_TYPES = {f"torch.{name}": dtype for name, dtype in BY_NUMPY_NAME.items()}
_tensors_behind: dict[int, Any] = {}  # by the id of an array that `note_alias` was given


class ArrayView(NamedTuple):
    """The location of an array's elements. `dtype` is `undef` for a type that primdesc does not have."""

    address: int
    shape: Ints
    stride_bytes: Ints
    itemsize: int
    dtype: DataType
    type_name: object
    gpu: int | None
    writable: bool
    owner: object

    def strides(self, name: str) -> Ints:
        """Return the strides in elements. An axis of size 1 may come with any, so one that is unusable becomes 0."""
        strides = []
        for size, step in zip(self.shape, self.stride_bytes, strict=True):
            usable = step >= 0 and step % self.itemsize == 0
            if not usable and size > 1 and 0 not in self.shape:
                raise InvalidArgumentError(
                    f"{name} has byte strides {self.stride_bytes}; expected multiples of {self.itemsize} that are "
                    "not negative: pass a contiguous copy"
                )
            strides.append(step // self.itemsize if usable else 0)
        return tuple(strides)


def view_of(array: Any, name: str, queue: Queue | None = None) -> ArrayView:
    """Locate a NumPy, CuPy, PyTorch or JAX array, or any other that has DLPack or `__cuda_array_interface__`.

    The last two come with work that is pending on them. It is waited for: by `queue` where it can be, else here.
    """
    if isinstance(array, np.ndarray):
        return _numpy_like(array, array.ctypes.data, None, array.flags.writeable)
    if _is_a(array, "cupy", "ndarray"):
        return _numpy_like(array, array.data.ptr, array.device.id, True)
    try:
        return _torch_view(array, name) if _is_a(array, "torch", "Tensor") else _foreign_view(array, name, queue)
    except Error:
        raise
    except (BufferError, ImportError, RuntimeError, TypeError, ValueError) as failure:
        raise InvalidArgumentError(f"{name} is a {type(array).__name__} that cannot be shared: {failure}") from failure


def gpu_of(array: Any) -> int | None:
    """Return the GPU of a CuPy or PyTorch array, and None for all else."""
    if _is_a(array, "torch", "Tensor"):
        return array.device.index if array.is_cuda else None
    return array.device.id if _is_a(array, "cupy", "ndarray") else None


def on_gpu(index: int) -> contextlib.AbstractContextManager[None]:
    """Return a context in which CuPy works on this GPU. CuPy's `Device` would create a context on the one it left."""
    discovery.check_started()
    from primdesc.cuda.runtime.current import on_device

    return on_device(index)


def tensor_behind(array: Any) -> Any:
    """Return the PyTorch tensor that a write to `array` changes, or None."""
    return array if _is_a(array, "torch", "Tensor") else _tensors_behind.get(id(array))


def note_alias(array: Any, tensor: Any) -> None:
    """Remember that a NumPy or CuPy array shows the memory of a PyTorch tensor, for as long as the array lives."""
    _tensors_behind[id(array)] = tensor
    weakref.finalize(array, _tensors_behind.pop, id(array))


@allocating()
def plain_copy(array: Any, name: str, target: DataType | None = None) -> Any:
    """Return a row-major copy in one of our types, of values for `target` that cannot be used where they lie."""
    if _is_a(array, "torch", "Tensor"):
        check(not array.is_complex(), f"{name} holds {array.dtype}; expected real numbers")
        array = array.detach().resolve_neg()
        view_of(array, name)  # a copy is no cure for a tensor whose elements are not there
        array = array.contiguous()
        if str(array.dtype) == "torch.uint64":
            return from_uint64(array, target, name)
        return array if str(array.dtype) in _TORCH_TYPES else array.double()
    try:
        values = array if _is_a(array, "cupy", "ndarray") else np.asarray(array)
    except (TypeError, ValueError) as failure:
        raise InvalidArgumentError(f"{name} is {show(array)}; expected an array of numbers: {failure}") from None
    native = values.dtype.newbyteorder("=") if values.dtype.byteorder in "<>" else values.dtype
    check(from_numpy(native) or native.kind in "biuf", f"{name} holds {values.dtype}; expected real numbers")
    with contextlib.nullcontext() if isinstance(values, np.ndarray) else on_gpu(values.device.id):
        if native.name == "uint64":
            return from_uint64(values.ravel(), target, name).reshape(values.shape)
        return values.astype(native if from_numpy(native) else np.float64, order="C")


def from_uint64(array: Any, target: DataType | None, name: str) -> Any:
    """Return a copy in s64 or f64, which converts to `target` as the values would, though neither holds them all.

    With no target the copy is the result, so values that f64 may change are refused.
    """
    bits = _cast(array, "int64")  # PyTorch computes little on uint64
    if target is not None and target.is_integer:
        return (bits | bits >> 63) & MAX_INT  # a value with the top bit set saturates
    too_long = bits >> 53 != 0
    if target is None:
        check(not too_long.any(), f"{name} holds uint64 values from 2^53 on; expected a type to convert them to")
    elif target != DataType.f64:  # one bit stands for the lowest 11, so that f64 does not round before the target does
        bits = bits + too_long * (((bits | ((bits & 0x7FF) + 0x7FF)) & ~0x7FF) - bits)
    return _cast(_cast(bits, "uint64"), "float64")


def _cast(array: Any, dtype: str) -> Any:
    return array.astype(dtype) if hasattr(array, "astype") else array.to(getattr(sys.modules["torch"], dtype))


def _is_a(array: object, library: str, class_name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(library), class_name, ()))


def _numpy_like(array: Any, address: int, gpu: int | None, writable: bool) -> ArrayView:
    dtype = from_numpy(array.dtype) or DataType.undef
    itemsize = max(array.dtype.itemsize, 1)
    return ArrayView(address, array.shape, array.strides, itemsize, dtype, array.dtype, gpu, writable, array)


def _torch_view(tensor: Any, name: str) -> ArrayView:
    device, torch = tensor.device, sys.modules["torch"]
    if tensor.is_nested:
        raise InvalidArgumentError(f"{name} is a nested tensor; expected one with a shape: pad it, or pass its parts")
    if device.type not in ("cpu", "cuda") or tensor.layout != torch.strided:
        raise InvalidArgumentError(f"{name} is {tensor.layout} on {device}; expected a strided CPU or CUDA tensor")
    if tensor.is_neg():
        raise InvalidArgumentError(f"{name} is a lazily negated tensor; pass tensor.resolve_neg()")
    if not tensor.untyped_storage().data_ptr() and tensor.numel():  # as with a parameter that FSDP has sharded
        raise InvalidArgumentError(f"{name} is a tensor with no storage; expected one whose elements are in memory")
    itemsize = tensor.element_size()
    strides = tuple(stride * itemsize for stride in tensor.stride())
    dtype = _TORCH_TYPES.get(str(tensor.dtype), DataType.undef)
    gpu = device.index if device.type == "cuda" else None
    owner = tensor.detach()  # keeps this storage, even if the tensor is later pointed at another
    return ArrayView(tensor.data_ptr(), tuple(tensor.shape), strides, itemsize, dtype, tensor.dtype, gpu, True, owner)


def _foreign_view(array: Any, name: str, queue: Queue | None) -> ArrayView:
    is_jax = _is_a(array, "jax", "Array")  # immutable, though its DLPack capsule does not say so
    if is_jax:
        array.block_until_ready()
    device, gpu = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (None, 0)
    interface = None if is_jax or device in dlpack.HOST else getattr(array, "__cuda_array_interface__", None)
    if device in dlpack.HOST:
        shared, writable = (np.asarray(array), False) if is_jax else dlpack.from_host(array)  # DLPack would lose bf16
    elif device in dlpack.CUDA:
        with on_gpu(gpu):
            shared, writable = dlpack.from_gpu(array, queue)
    else:
        check(
            interface, f"{name} is {show(array)}; expected a CPU or CUDA array with DLPack or __cuda_array_interface__"
        )
        return _interface_view(array, interface, name, queue)
    read_only = is_jax or (interface is not None and interface["data"][1])
    return view_of(shared, name)._replace(writable=writable and not read_only, owner=(shared, array))


def _interface_view(array: Any, interface: Any, name: str, queue: Queue | None) -> ArrayView:
    """Read `__cuda_array_interface__` itself, as CuPy would copy an array that is not on the current GPU."""
    missing = [key for key in ("data", "shape", "typestr") if key not in interface]
    check(not missing, f"{name} has no {' or '.join(missing)} in its __cuda_array_interface__")
    check(interface.get("mask") is None, f"{name} is a masked array; expected a plain one")
    (address, read_only), kind = interface["data"], np.dtype(interface["typestr"])
    shape, itemsize = tuple(map(int, interface["shape"])), max(kind.itemsize, 1)
    row_major = [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = tuple(map(int, interface.get("strides") or row_major))
    check(len(strides) == len(shape), f"{name} has shape {shape} and strides {strides}; expected one for each axis")

    discovery.check_started()
    from primdesc.cuda.runtime import array_interface

    address = int(address or 0)
    gpu = array_interface.gpu_of(address)
    if gpu is None:
        check(0 in shape, f"{name} starts at {address:#x}; expected an address that CUDA has allocated or registered")
        gpu = array_interface.current_gpu()
    elif (stream := interface.get("stream")) is not None and not _needs_no_wait(stream, queue):
        array_interface.wait_for(stream, gpu)
    return ArrayView(
        address, shape, strides, itemsize, from_numpy(kind) or DataType.undef, kind, gpu, not read_only, array
    )


def _needs_no_wait(stream: int, queue: Queue | None) -> bool:
    """Tell whether the queue is that very stream, or is being captured and so may not wait for other work."""
    if queue is None or queue.native is None:
        return False
    return (stream > _LAST_DEFAULT_STREAM and stream == queue.native.ptr) or queue.is_capturing()
