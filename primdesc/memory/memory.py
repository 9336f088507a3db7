"""`Memory`: a descriptor, an engine and the bytes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from primdesc.base.dtypes import Array, DataType
from primdesc.base.errors import InvalidArgumentError, allocating, check
from primdesc.base.values import Immutable, as_instance
from primdesc.engine.engine import Engine, Stream, announce
from primdesc.ir.backend import Buffer, Queue
from primdesc.ir.tensor import Ints
from primdesc.memory import exchange, transfer
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.tags import parse_tag_for


class Memory(Immutable):
    """A tensor on an engine.

    `Memory(desc, engine)` allocates zeros. With `buffer`, a contiguous array of any type, it adopts those bytes
    without a copy; a submemory descriptor takes its parent's `.buffer`. `Memory.wrap` describes an existing array.
    """

    desc: MemoryDesc
    engine: Engine
    writable: bool
    region: transfer.Region
    torch_tensor: Any = None  # the PyTorch tensor whose memory this is, if any
    _bytes: Buffer

    def __init__(self, desc: MemoryDesc, engine: Engine, buffer: Any = None) -> None:
        as_instance(desc, "desc", MemoryDesc)
        as_instance(engine, "engine", Engine)
        check(not desc.is_any, f"desc is {desc}; expected a layout: ask the primitive descriptor which one it chose")
        needed = desc.offset0 * desc.dtype.itemsize + desc.span_bytes if desc.span_bytes else 0
        if buffer is None:
            self._fill(desc, engine, engine.backend.allocate(max(needed, desc.nbytes)), True, "the memory")
            return
        view = exchange.view_of(buffer, "buffer")
        check(view.gpu == gpu_index(engine), f"buffer is on {_engine_of(view)}; expected it on {engine}")
        kind = view.type_name
        check(
            not isinstance(kind, np.dtype) or (kind.isnative and not kind.hasobject),
            f"buffer holds {kind}; expected numbers in this machine's byte order",
        )
        size = _contiguous_bytes(view)
        check(size >= needed, f"buffer has {size} bytes; expected at least {needed} for {desc}")
        self._fill(desc, engine, Buffer(view.address, needed, view.owner), view.writable, "buffer")
        vars(self)["torch_tensor"] = exchange.tensor_behind(buffer)

    @classmethod
    def wrap(cls, array: Any, axes: str | None = None) -> Memory:
        """Share an array's memory. Its shape is in logical order, unless `axes`, such as `"nhwc"`, names its axes."""
        return cls.of(array, "array", axes=axes)

    @classmethod
    def of(
        cls, array: Any, name: str, axes: str | None = None, near: Engine | None = None, queue: Queue | None = None
    ) -> Memory:
        """Share an array's memory as `wrap` does, and call it `name` in messages.

        `near` is the engine to use if the array is on its device, and `queue` the only one that will use the array.
        """
        if isinstance(array, Memory) and axes is None:
            return array
        view = exchange.view_of(array, name, queue)
        if view.dtype == DataType.undef:
            raise InvalidArgumentError(f"{name} holds {view.type_name}; expected one of {', '.join([*DataType][1:])}")
        if axes is not None:
            as_instance(axes, "axes", str)
        strides = view.strides(name)
        try:
            desc = _desc_of_array(view.shape or (1,), strides or (1,), view.dtype, axes)
        except InvalidArgumentError as failure:
            raise InvalidArgumentError(f"{name}: {failure}") from None
        engine = near if near is not None and view.gpu == gpu_index(near) else _engine_of(view)
        memory = cls.__new__(cls)
        memory._fill(desc, engine, Buffer(view.address, desc.span_bytes, view.owner), view.writable, name)
        vars(memory)["torch_tensor"] = exchange.tensor_behind(array)
        return memory

    def _fill(self, desc: MemoryDesc, engine: Engine, data: Buffer, writable: bool, name: str) -> None:
        itemsize = desc.dtype.itemsize
        if data.nbytes and data.address % itemsize:
            raise InvalidArgumentError(f"{name} starts at {data.address:#x}; expected a multiple of {itemsize}")
        elements = Buffer(data.address + desc.offset0 * itemsize, desc.span_bytes, data.owner)
        region = transfer.Region(desc, engine, elements)
        vars(self).update(desc=desc, engine=engine, writable=writable, region=region, _bytes=data)

    @functools.cached_property
    def fingerprint(self) -> tuple[Any, int, object]:
        """The form, address and owner by which `execute` recognises an argument that it has checked before."""
        form = self.desc.dtype, self.desc.layout, self.engine.backend, self.writable
        return form, self.region.buffer.address, self._bytes

    @functools.cached_property
    def buffer(self) -> Any:
        """The flat physical array: NumPy on the CPU, CuPy on a GPU, where fp8 shows as its raw bits."""
        flat = self.engine.backend.flat_array(self._bytes, DataType.u8 if self.desc.is_zero else self.desc.dtype)
        if isinstance(flat, np.ndarray) and not self.writable:
            flat.flags.writeable = False
        if self.torch_tensor is not None:  # for the submemories that are made of it
            exchange.note_alias(flat, self.torch_tensor)
        return flat

    def write(self, array: Any, stream: Stream | None = None) -> None:
        """Copy in an array or a `Memory` in logical order, converting its layout and type.

        With no `stream` it waits for earlier work, and is done when it returns.
        """
        self.check_writable("the memory")
        source = readable(array, "array", near=self.engine, target=self.desc.dtype)
        if self.desc.is_zero and not source.region.buffer.nbytes:
            return
        check(source.desc.dims == self.desc.dims, f"array has shape {source.desc.dims}; expected {self.desc.dims}")
        if self.torch_tensor is not None:
            (stream.will_write if isinstance(stream, Stream) else announce)({"the memory": self.torch_tensor})
        transfer.copy(self.region, source.region, stream)

    def read(self, stream: Stream | None = None) -> Array:
        """Return a NumPy copy in logical order, made after the work on `stream`, or by default after all work."""
        if isinstance(stream, Stream) and stream.is_capturing:
            raise InvalidArgumentError("stream is capturing, so it runs nothing; read after the graph is launched")
        if self.desc.is_zero:
            return np.empty(0, np.uint8)
        with allocating():
            values = np.empty(self.desc.dims, self.desc.dtype.numpy)
        transfer.copy(Memory.of(values, "array", near=self.engine).region, self.region, stream)
        return values

    def check_writable(self, name: str) -> None:
        """Refuse to be the output `name` if the array is read-only or broadcast."""
        if not self.writable:
            raise InvalidArgumentError(f"{name} is a read-only or immutable array; expected one that can be written")
        self.desc.check_no_broadcast(name)

    def __repr__(self) -> str:
        return f"Memory({self.desc}, {self.engine})"

    def __reduce__(self) -> tuple[Any, ...]:
        raise InvalidArgumentError(f"{self} cannot be pickled or copied; store its .desc and what .read() returns")


def readable(array: Any, name: str, near: Engine | None = None, target: DataType | None = None) -> Memory:
    """Return the values of `array` as a `Memory`: shared where they can be, else copied on their own device."""
    try:
        return Memory.of(array, name, near=near)
    except InvalidArgumentError:
        if (gpu := exchange.gpu_of(array)) is None:
            return Memory.of(exchange.plain_copy(array, name, target), name, near=near)
    # The array's library copies on its own current stream, which is in no order with the caller's.
    backend = Engine("gpu", gpu).backend
    backend.synchronize()
    copy = exchange.plain_copy(array, name, target)
    backend.synchronize()
    return Memory.of(copy, name, near=near)


def gpu_index(engine: Engine) -> int | None:
    """Return the GPU whose memory `engine` uses, or None for the host's."""
    return engine.index if engine.kind == "gpu" else None


def _engine_of(view: exchange.ArrayView) -> Engine:
    return Engine("cpu") if view.gpu is None else Engine("gpu", view.gpu)


def _contiguous_bytes(view: exchange.ArrayView) -> int:
    size = view.itemsize
    for dim, stride in zip(reversed(view.shape), reversed(view.stride_bytes), strict=True):
        check(
            dim == 1 or stride == size or 0 in view.shape,
            f"buffer has shape {view.shape} and byte strides {view.stride_bytes}; expected a flat, contiguous array",
        )
        size *= dim
    return size


@functools.lru_cache(maxsize=4096)
def _desc_of_array(shape: Ints, strides: Ints, dtype: DataType, axes: str | None) -> MemoryDesc:
    desc = MemoryDesc(shape, dtype) if 0 in shape else MemoryDesc(shape, dtype, strides=strides)
    if axes is None:
        return desc
    tag = parse_tag_for(axes, len(shape))
    check(not tag.blocks, f"axes is {axes!r}; expected no blocks: for those use Memory(desc, engine, buffer=array)")
    return desc.permute_axes(tag.order)
