"""The little that the functions need of an array library. None is imported before one of its arrays is seen."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import numpy as np

from primdesc.base.dtypes import BY_NUMPY_NAME, DataType, as_dtype
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import show
from primdesc.engine.engine import Engine, Stream
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.exchange import on_gpu, view_of
from primdesc.memory.memory import Memory

Array: TypeAlias = Any

_DLPACK_HOST = (1, 3)  # ordinary and pinned memory


@functools.lru_cache(maxsize=256)
def _stream(index: int | None, handle: int | None) -> Stream:
    return Stream(Engine("cpu") if index is None else Engine("gpu", index), handle)


class Library:
    """NumPy, and the base of the other libraries. `xp` is the library's module."""

    scratchpad = "library"
    address: Callable[[Array], int] = operator.attrgetter("ctypes.data")
    is_plain: Callable[..., bool] = staticmethod(lambda *arrays: True)  # no transform or tracer has to see the call

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def streams(self, engine: Engine) -> Callable[[], Stream]:
        """Return a function that gives the library's current stream on `engine`."""
        return functools.partial(_stream, None, None)

    def allocator(self, desc: MemoryDesc, engine: Engine) -> Callable[[], Array]:
        """Return a function that gives a new array of a dense layout without blocks, shaped in logical order."""
        order = desc.require_layout("the result").tag.order
        shape, dtype = tuple(desc.dims[axis] for axis in order), desc.dtype.numpy
        axes, empty = tuple(map(order.index, range(desc.ndims))), self.xp.empty
        return lambda: empty(shape, dtype).transpose(axes)

    def copy(self, array: Array, dtype: str) -> Array:
        """Return a dense copy in the same axis order, of the type that NumPy calls `dtype`."""
        return array.astype(dtype, order="K")

    def contiguous(self, array: Array) -> Array:
        """Return the array if it is row-major, else a copy that is."""
        return self.xp.ascontiguousarray(array)

    def strides(self, array: Array) -> tuple[int, ...]:
        """Return the array's strides in elements."""
        return tuple(abs(stride) // array.itemsize for stride in array.strides)

    def as_pairs(self, array: Array) -> Array:
        """Return a complex array as a row-major real one, with a last axis that holds the two parts."""
        return self.contiguous(array).view(array.real.dtype).reshape(*array.shape, 2)

    def from_pairs(self, pairs: Array) -> Array:
        """Return the complex array whose two parts lie along the last axis of `pairs`."""
        return self.contiguous(pairs).view(f"complex{16 * pairs.itemsize}")[..., 0]

    def arange(self, count: int, like: Array) -> Array:
        """Return the first `count` integers, on the device of `like`."""
        return self.xp.arange(count)

    def scalar(self, value: float, dtype: str, like: Array) -> Array:
        """Return an array with no axes, of the type that NumPy calls `dtype`, on the device of `like`."""
        return self.xp.full((), value, dtype)

    def is_tracked(self, *arrays: Array) -> bool:
        """Return whether autograd, autocast, a transform or a tracer has to see a call on these arrays."""
        return False

    def will_write(self, out: Array) -> None:
        """Note that a kernel is about to change an array of the caller's."""


class Cupy(Library):
    """CuPy, whose current device may not be that of the arrays."""

    address = operator.attrgetter("data.ptr")

    def streams(self, engine: Engine) -> Callable[[], Stream]:
        index, current = engine.index, self.xp.cuda.get_current_stream
        return lambda: _stream(index, current(index).ptr)

    def allocator(self, desc: MemoryDesc, engine: Engine) -> Callable[[], Array]:
        check(not desc.dtype.is_fp8, f"the result would be {desc.dtype}; expected a type that CuPy has")
        allocate, index, cuda = super().allocator(desc, engine), engine.index, self.xp.cuda

        def on_its_device() -> Array:
            if cuda.runtime.getDevice() == index:
                return allocate()
            with on_gpu(index):
                return allocate()

        return on_its_device

    def copy(self, array: Array, dtype: str) -> Array:
        with on_gpu(array.device.id):
            return super().copy(array, dtype)

    def scalar(self, value: float, dtype: str, like: Array) -> Array:
        with on_gpu(like.device.id):
            return super().scalar(value, dtype, like)


class Torch(Library):
    """PyTorch, whose allocator also supplies the scratchpad."""

    scratchpad = "user"

    def __init__(self, xp: Any) -> None:
        from primdesc.calls.pytorch.gate import is_plain

        self.xp, self.address, self.is_plain = xp, xp.Tensor.data_ptr, is_plain

    def streams(self, engine: Engine) -> Callable[[], Stream]:
        if engine.kind == "cpu":
            return super().streams(engine)
        index, current = engine.index, self.xp._C._cuda_getCurrentRawStream  # as Triton does; it makes no object
        return lambda: _stream(index, current(index))

    def allocator(self, desc: MemoryDesc, engine: Engine) -> Callable[[], Array]:
        torch = self.xp
        device = torch.device("cuda", engine.index) if engine.kind == "gpu" else torch.device("cpu")
        dtype = getattr(torch, desc.dtype.numpy_name)
        return functools.partial(torch.empty_strided, desc.dims, desc.strides, dtype=dtype, device=device)

    def copy(self, array: Array, dtype: str) -> Array:
        return array.to(getattr(self.xp, dtype), copy=True)

    def contiguous(self, array: Array) -> Array:
        return array.contiguous()

    def strides(self, array: Array) -> tuple[int, ...]:
        return tuple(array.stride())

    def as_pairs(self, array: Array) -> Array:
        return self.xp.view_as_real(array.resolve_conj()).contiguous()

    def from_pairs(self, pairs: Array) -> Array:
        return self.xp.view_as_complex(pairs.contiguous())

    def arange(self, count: int, like: Array) -> Array:
        return self.xp.arange(count, device=like.device)

    def scalar(self, value: float, dtype: str, like: Array) -> Array:
        return self.xp.full((), value, dtype=getattr(self.xp, dtype), device=like.device)

    def is_tracked(self, *arrays: Array) -> bool:
        torch, first = self.xp, arrays[0]
        if torch.compiler.is_dynamo_compiling():
            return True
        if torch.is_grad_enabled():
            for array in arrays:
                if array is not None and getattr(array, "requires_grad", False) is True:  # a proxy has no truth
                    return True
        if not self.is_plain(*arrays):  # which a weight of NumPy's is not, though that is no reason
            tensors = [array for array in arrays if isinstance(LIBRARIES[type(array)], Torch)]
            if not self.is_plain(*tensors):
                return True
        return bool(torch.is_autocast_enabled("cuda" if first.is_cuda else "cpu") and first.is_floating_point())

    def will_write(self, out: Array) -> None:
        if out.requires_grad and self.xp.is_grad_enabled():  # it would keep the gradient of its old values
            raise InvalidArgumentError("out requires a gradient; expected a tensor that does not, or torch.no_grad()")
        self.xp.autograd.graph.increment_version(out)


class Jax(Library):
    """JAX, whose arrays are immutable and whose streams are its own. The work is done on NumPy or CuPy views."""

    def copy(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype)

    def contiguous(self, array: Array) -> Array:
        return array

    def strides(self, array: Array) -> tuple[int, ...]:
        return MemoryDesc(array.shape, "u8").strides

    def scalar(self, value: float, dtype: str, like: Array) -> Array:
        held = sys.modules["jax"].dtypes.canonicalize_dtype(dtype)  # JAX may have no types of 64 bits
        return self.xp.full_like(like, value, held, shape=())

    def lend(self, array: Array, name: str) -> Array:
        """Wait for the array's values, and return a NumPy or CuPy view of them."""
        check(
            not isinstance(array, sys.modules["jax"].core.Tracer),
            f"{name} is traced by JAX; expected values: inside jit, grad or vmap, call through jax.pure_callback",
        )
        check(len(array.devices()) == 1, f"{name} is spread over {len(array.devices())} devices; expected one")
        check(isinstance(array.dtype, np.dtype), f"{name} holds {array.dtype}; expected real numbers")
        array.block_until_ready()
        return np.asarray(array) if array.device.platform == "cpu" else _imported(array, name)

    def take(self, result: Array, like: Array) -> Array:
        """Return a finished NumPy or CuPy array as one of JAX's, on the device of `like`."""
        jax = sys.modules["jax"]
        if isinstance(result, np.ndarray):
            return jax.device_put(result, like.device)
        return jax.dlpack.from_dlpack(result) if result.size else self.xp.zeros_like(like, result.dtype, result.shape)


class Symbolic:
    """The base of a value that stands for an array while a function is traced. It brings its own `library`."""

    library: ClassVar[Library]

    @staticmethod
    def record(describe: Callable[[Any], Any], inputs: dict[str, Array], out: Array) -> dict[str, Array]:
        """Return the outputs of a call in place of running it. `describe` makes its descriptor from a `Site`."""
        raise NotImplementedError


class _Libraries(dict[type, Library | None]):
    def __missing__(self, kind: type) -> Library | None:
        torch, cupy, jax = map(sys.modules.get, ("torch", "cupy", "jax"))
        if issubclass(kind, Symbolic):
            self[kind] = kind.library
        elif torch and issubclass(kind, (torch.Tensor, torch.fx.Proxy)):
            self[kind] = Torch(torch)
        elif cupy and issubclass(kind, cupy.ndarray):
            self[kind] = Cupy(cupy)
        elif jax and kind.__module__.startswith(("jax.", "jaxlib.")):
            self[kind] = Jax(jax.numpy)
        else:
            self[kind] = Library(np) if kind is np.ndarray else None
        return self[kind]


LIBRARIES = _Libraries()  # by the type of an array


def known(value: object, name: str) -> tuple[Array, Library]:
    """Return `value` and its library. Lists become NumPy arrays, and arrays of other libraries NumPy or CuPy views."""
    if library := LIBRARIES[type(value)]:
        return value, library
    check(not isinstance(value, Memory), f"{name} is {show(value)}; expected an array: a Memory is for a Primitive")
    check(not isinstance(value, np.ma.MaskedArray), f"{name} is a masked array; expected a plain one: use .filled()")
    array = _imported(value, name)
    check(array.dtype.kind not in "OSUMm", f"{name} is {show(value)}; expected an array of numbers")
    return known(array, name)


def library_of(array: Array) -> Library:
    """Return the library of an array that `known` has given, or of one computed from such arrays."""
    return known(array, "an array")[1]


def _imported(value: Any, name: str) -> Array:
    try:
        kind, index = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (None, 0)
        if kind in _DLPACK_HOST:
            return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)
        if kind is None and not hasattr(value, "__cuda_array_interface__"):
            return np.asarray(value)
        import cupy

        with on_gpu(index if kind else view_of(value, name).gpu or 0):  # on any other, CuPy would copy
            return cupy.from_dlpack(value) if kind else cupy.asarray(value)
    except (BufferError, ImportError, RuntimeError, TypeError, ValueError) as failure:
        raise InvalidArgumentError(f"{name} is {show(value)}; expected an array of numbers: {failure}") from None


@functools.lru_cache(maxsize=128)
def type_name(dtype: object) -> str:
    """Return NumPy's name for an array's type, whichever library it is of, and whatever its byte order."""
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def requested_type(dtype: Any) -> DataType:
    """Return the type that a `dtype=` names: by our name, or as NumPy, PyTorch or JAX does."""
    dtype = getattr(dtype, "dtype", dtype) if isinstance(dtype, type) and not issubclass(dtype, np.generic) else dtype
    return BY_NUMPY_NAME.get(str(dtype).removeprefix("torch.")) or as_dtype(dtype)
